//! Ranking tools for a request: words and meaning fused, for the whole request and for each of its steps.

use super::ServerListing;
use rust_stemmers::{Algorithm, Stemmer};
use std::{collections::HashMap, sync::Arc};

const MAX_REQUEST_BYTES: usize = 4000;
const MAX_STEPS: usize = 16;
const SERVER_WEIGHT: f32 = 0.5;
/// BM25's usual constants.
const SATURATION: f32 = 1.2;
const LENGTH_WEIGHT: f32 = 0.75;

pub trait Embedder: Send + Sync {
    /// A unit vector, or `None` where the encoder cannot be had. May block.
    fn embed(&self, text: &str) -> Option<Vec<f32>>;
}

pub(super) struct Index {
    embedder: Option<Arc<dyn Embedder>>,
    tools: Texts,
    servers: Texts,
    server_of_tool: Vec<usize>,
}

impl Index {
    pub fn new(servers: &[ServerListing], embedder: Option<Arc<dyn Embedder>>) -> Self {
        let describe =
            |name: &str, about: &Option<String>| format!("{}: {}", spaced(name), about.as_deref().unwrap_or_default());
        let tools = servers.iter().flat_map(|server| &server.tools).map(|tool| describe(&tool.name, &tool.description));
        let summaries = servers.iter().map(|server| {
            let names: Vec<_> = server.tools.iter().map(|tool| spaced(&tool.name)).collect();
            format!("{} {}", describe(&server.name, &server.description), names.join(", "))
        });
        Self {
            tools: Texts::new(tools.collect(), embedder.as_deref()),
            servers: Texts::new(summaries.collect(), embedder.as_deref()),
            server_of_tool: servers.iter().enumerate().flat_map(|(at, server)| vec![at; server.tools.len()]).collect(),
            embedder,
        }
    }

    /// A tool scores by the step that it suits best, and by the request as a whole.
    pub fn rank(&self, request: &str) -> Vec<usize> {
        let request = &request[..request.floor_char_boundary(MAX_REQUEST_BYTES)];
        let whole = self.scores(request);
        let mut best_step = whole.clone();
        for step in steps(request).take(MAX_STEPS) {
            best_step.iter_mut().zip(self.scores(&step)).for_each(|(best, score)| *best = best.max(score));
        }
        let mut order: Vec<usize> = (0..whole.len()).collect();
        let total = |tool: usize| best_step[tool] + 0.5 * whole[tool];
        order.sort_by(|a, b| total(*b).total_cmp(&total(*a)));
        order
    }

    fn scores(&self, text: &str) -> Vec<f32> {
        let (words, vector) = (words(text), self.embedder.as_ref().and_then(|embedder| embedder.embed(text)));
        let [tools, servers] = [&self.tools, &self.servers].map(|texts| texts.scores(&words, vector.as_deref()));
        tools.iter().zip(&self.server_of_tool).map(|(score, server)| score + SERVER_WEIGHT * servers[*server]).collect()
    }
}

struct Texts {
    /// For each word, its BM25 weight in each text that has it.
    postings: HashMap<String, Vec<(usize, f32)>>,
    vectors: Vec<Vec<f32>>,
}

impl Texts {
    fn new(texts: Vec<String>, embedder: Option<&dyn Embedder>) -> Self {
        let bags: Vec<_> = texts.iter().map(|text| words(text)).collect();
        let mean_length = bags.iter().map(Vec::len).sum::<usize>().max(1) as f32 / texts.len() as f32;
        let mut postings: HashMap<String, Vec<(usize, f32)>> = HashMap::new();
        for (at, bag) in bags.iter().enumerate() {
            let damping = SATURATION * (1.0 - LENGTH_WEIGHT + LENGTH_WEIGHT * bag.len() as f32 / mean_length);
            for same in bag.chunk_by(PartialEq::eq) {
                let count = same.len() as f32;
                postings.entry(same[0].clone()).or_default().push((at, count / (count + damping)));
            }
        }
        for holders in postings.values_mut() {
            let rarity = ((texts.len() as f32 + 1.0) / (holders.len() as f32 + 0.5)).ln();
            holders.iter_mut().for_each(|(_, weight)| *weight *= rarity);
        }
        let vectors = texts.iter().map(|text| embedder.and_then(|embedder| embedder.embed(text)).unwrap_or_default());
        Self { postings, vectors: vectors.collect() }
    }

    /// Each kind of score is put on a scale from its mean, 0, to its best, 1, so that the two can be added.
    fn scores(&self, words: &[String], vector: Option<&[f32]>) -> Vec<f32> {
        let mut lexical = vec![0.0; self.vectors.len()];
        for (at, weight) in words.chunk_by(PartialEq::eq).filter_map(|same| self.postings.get(&same[0])).flatten() {
            lexical[*at] += weight;
        }
        let dense = self.vectors.iter().map(|own| own.iter().zip(vector.unwrap_or_default()).map(|(a, b)| a * b).sum());
        rescaled(lexical).zip(rescaled(dense.collect())).map(|(lexical, dense)| 0.5 * lexical + dense).collect()
    }
}

fn rescaled(scores: Vec<f32>) -> impl Iterator<Item = f32> {
    let mean = scores.iter().sum::<f32>() / scores.len() as f32;
    let span = scores.iter().fold(1e-6, |span: f32, score| span.max(score - mean));
    scores.into_iter().map(move |score| (score - mean) / span)
}

/// The clauses of a request, which mostly need a tool each.
fn steps(request: &str) -> impl Iterator<Item = String> {
    let breaks = [". ", "? ", "! ", "; ", ", ", " and ", " then ", "。", "，", "；"];
    let lines = breaks.iter().fold(request.to_owned(), |text, mark| text.replace(mark, "\n"));
    lines.lines().filter(|step| words(step).len() >= 3).map(str::to_owned).collect::<Vec<_>>().into_iter()
}

/// `readFile` and `read_file` as words.
fn spaced(name: &str) -> String {
    let mut text = String::new();
    for c in name.chars() {
        if c.is_uppercase() && text.ends_with(char::is_lowercase) {
            text.push(' ');
        }
        text.push(if matches!(c, '_' | '-' | '.') { ' ' } else { c });
    }
    text
}

/// Stems, sorted. In scripts that have no spaces, each character is a word.
fn words(text: &str) -> Vec<String> {
    let stemmer = Stemmer::create(Algorithm::English);
    let unspaced = |c: &char| *c >= '\u{2e80}' && c.is_alphabetic();
    let text = text.to_lowercase();
    let stems = text.split(|c: char| !c.is_alphanumeric() || unspaced(&c)).filter(|word| !word.is_empty());
    let characters = text.chars().filter(unspaced).map(String::from);
    let mut words: Vec<_> = stems.map(|word| stemmer.stem(word).into_owned()).chain(characters).collect();
    words.sort();
    words
}
