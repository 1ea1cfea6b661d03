//! Ranking tools for a request: words and meaning fused, for the whole request and for each of its steps.

use super::{ServerListing, ToolListing};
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
        let embed = |text: &str| vector(text, embedder.as_deref());
        let tools = servers.iter().flat_map(|server| &server.tools).map(|tool| {
            let text = describe(&tool.name, &tool.description);
            // The name is embedded alone too, or a long description would drown it.
            let both = embed(&text).iter().zip(embed(&spaced(&tool.name))).map(|(a, b)| a + b).collect();
            Passage { words: words(&format!("{text} {}", arguments(tool))), vector: both }
        });
        let summaries = servers.iter().map(|server| {
            let names: Vec<_> = server.tools.iter().map(|tool| spaced(&tool.name)).collect();
            Passage::new(
                &format!("{} {}", describe(&server.name, &server.description), names.join(", ")),
                embedder.as_deref(),
            )
        });
        Self {
            tools: Texts::new(tools.collect()),
            servers: Texts::new(summaries.collect()),
            server_of_tool: servers.iter().enumerate().flat_map(|(at, server)| vec![at; server.tools.len()]).collect(),
            embedder,
        }
    }

    /// A tool scores by the step that it suits best and by the request as a whole. It also gains from the best tool of
    /// its server, since a task tends to need several of one server's.
    pub fn rank(&self, request: &str) -> Vec<usize> {
        let request = &request[..request.floor_char_boundary(MAX_REQUEST_BYTES)];
        let part = |text: String| Passage::new(&text, self.embedder.as_deref());
        let parts: Vec<_> = [request.to_owned()].into_iter().chain(steps(request).take(MAX_STEPS)).map(part).collect();
        let (tools, servers) = (self.tools.scores(&parts), self.servers.scores(&parts));
        let own = |(tool, server): (usize, &usize)| {
            let by_part = |part: usize| tools[part][tool] + SERVER_WEIGHT * servers[part][*server];
            (0..parts.len()).map(by_part).fold(f32::MIN, f32::max) + 0.5 * by_part(0)
        };
        let own: Vec<f32> = self.server_of_tool.iter().enumerate().map(own).collect();
        let mut best = vec![f32::MIN; self.servers.vectors.len()];
        self.server_of_tool.iter().zip(&own).for_each(|(server, score)| best[*server] = score.max(best[*server]));
        let total = |tool: usize| own[tool] + SERVER_WEIGHT * best[self.server_of_tool[tool]];
        let mut order: Vec<usize> = (0..own.len()).collect();
        order.sort_by(|a, b| total(*b).total_cmp(&total(*a)));
        order
    }
}

struct Passage {
    words: Vec<String>,
    /// Empty without an encoder.
    vector: Vec<f32>,
}

impl Passage {
    fn new(text: &str, embedder: Option<&dyn Embedder>) -> Self {
        Self { words: words(text), vector: vector(text, embedder) }
    }
}

fn vector(text: &str, embedder: Option<&dyn Embedder>) -> Vec<f32> {
    embedder.and_then(|embedder| embedder.embed(text)).unwrap_or_default()
}

struct Texts {
    /// For each word, its BM25 weight in each text that has it.
    postings: HashMap<String, Vec<(usize, f32)>>,
    vectors: Vec<Vec<f32>>,
}

impl Texts {
    fn new(texts: Vec<Passage>) -> Self {
        let (bags, vectors): (Vec<_>, Vec<_>) = texts.into_iter().map(|text| (text.words, text.vector)).unzip();
        let mean_length = bags.iter().map(Vec::len).sum::<usize>().max(1) as f32 / bags.len() as f32;
        let mut postings: HashMap<String, Vec<(usize, f32)>> = HashMap::new();
        for (at, bag) in bags.iter().enumerate() {
            let damping = SATURATION * (1.0 - LENGTH_WEIGHT + LENGTH_WEIGHT * bag.len() as f32 / mean_length);
            for same in bag.chunk_by(PartialEq::eq) {
                let count = same.len() as f32;
                postings.entry(same[0].clone()).or_default().push((at, count / (count + damping)));
            }
        }
        for holders in postings.values_mut() {
            let rarity = ((bags.len() as f32 + 1.0) / (holders.len() as f32 + 0.5)).ln();
            holders.iter_mut().for_each(|(_, weight)| *weight *= rarity);
        }
        Self { postings, vectors }
    }

    /// For each part, of each text.
    fn scores(&self, parts: &[Passage]) -> Vec<Vec<f32>> {
        let lexical = rescaled(parts.iter().map(|part| self.lexical(&part.words)).collect());
        let dense = rescaled(parts.iter().map(|part| self.dense(&part.vector)).collect());
        let fused =
            |(lexical, dense): (&Vec<f32>, &Vec<f32>)| lexical.iter().zip(dense).map(|(a, b)| 0.5 * a + b).collect();
        lexical.iter().zip(&dense).map(fused).collect()
    }

    fn lexical(&self, words: &[String]) -> Vec<f32> {
        let mut scores = vec![0.0; self.vectors.len()];
        for (at, weight) in words.chunk_by(PartialEq::eq).filter_map(|same| self.postings.get(&same[0])).flatten() {
            scores[*at] += weight;
        }
        scores
    }

    fn dense(&self, vector: &[f32]) -> Vec<f32> {
        self.vectors.iter().map(|own| own.iter().zip(vector).map(|(a, b)| a * b).sum()).collect()
    }
}

/// Puts each part's mean at 0 and the best score of all at 1. On one scale, a step that suits no tool counts for little.
fn rescaled(mut parts: Vec<Vec<f32>>) -> Vec<Vec<f32>> {
    for scores in &mut parts {
        let mean = scores.iter().sum::<f32>() / scores.len() as f32;
        scores.iter_mut().for_each(|score| *score -= mean);
    }
    let best = parts.iter().flatten().copied().fold(1e-6, f32::max);
    parts.iter_mut().flatten().for_each(|score| *score /= best);
    parts
}

/// Their names and descriptions.
fn arguments(tool: &ToolListing) -> String {
    let all = tool.input_schema["properties"].as_object().into_iter().flatten();
    all.map(|(name, schema)| format!("{} {} ", spaced(name), schema["description"].as_str().unwrap_or_default()))
        .collect()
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
