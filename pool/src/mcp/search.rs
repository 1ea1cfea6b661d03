//! Ranking tools for a request: words and meaning fused, for the whole request and for each of its steps.

use super::{ServerListing, ToolListing};
use crate::{Embedder, full_text::TextIndex};
use std::sync::Arc;

/// Bounds the work that one request can cause.
const MAX_REQUEST_BYTES: usize = 4000;
/// Each step is embedded and scored against every tool.
const MAX_STEPS: usize = 16;
/// A shorter clause says too little to be a step of its own.
const FEWEST_WORDS_A_STEP: usize = 3;
/// What ends a clause, in English and in Chinese or Japanese punctuation.
const STEP_BREAKS: [&str; 10] = [". ", "? ", "! ", "; ", ", ", " and ", " then ", "。", "，", "；"];
/// The CJK blocks begin here, and their scripts put no spaces between words.
const FIRST_UNSPACED: char = '\u{2e80}';

/// How much a tool's server counts, beside the tool itself.
const SERVER_WEIGHT: f32 = 0.5;
/// How much the request as a whole counts, beside the part of it that a tool suits best.
const WHOLE_REQUEST_WEIGHT: f32 = 0.5;
/// How much shared words count, beside closeness of meaning.
const LEXICAL_WEIGHT: f32 = 0.5;
/// Avoids dividing by zero where every text scores the same.
const LEAST_SCALE: f32 = 1e-6;

pub(super) struct Index {
    embedder: Option<Arc<dyn Embedder>>,
    tools: Corpus,
    servers: Corpus,
    server_of_tool: Vec<usize>,
}

impl Index {
    pub fn new(servers: &[ServerListing], embedder: Option<Arc<dyn Embedder>>) -> Self {
        let mut tool_passages = Vec::new();
        let mut server_passages = Vec::new();
        let mut server_of_tool = Vec::new();
        for (at, server) in servers.iter().enumerate() {
            for tool in &server.tools {
                tool_passages.push(Passage::of_tool(tool, embedder.as_deref()));
                server_of_tool.push(at);
            }
            server_passages.push(Passage::of_server(server, embedder.as_deref()));
        }
        Self { embedder, tools: Corpus::new(tool_passages), servers: Corpus::new(server_passages), server_of_tool }
    }

    /// The tools' positions, best first. A tool gains from the best tool of its server, since a task tends to need
    /// several of one server's.
    pub fn rank(&self, request: &str) -> Vec<usize> {
        let own_scores = self.own_scores(request);
        let mut best_of_server = vec![f32::MIN; self.servers.len()];
        for (score, &server) in own_scores.iter().zip(&self.server_of_tool) {
            best_of_server[server] = score.max(best_of_server[server]);
        }
        let mut totals = Vec::with_capacity(own_scores.len());
        for (score, &server) in own_scores.iter().zip(&self.server_of_tool) {
            totals.push(score + SERVER_WEIGHT * best_of_server[server]);
        }
        let mut order: Vec<usize> = (0..totals.len()).collect();
        order.sort_by(|a, b| totals[*b].total_cmp(&totals[*a]));
        order
    }

    /// A tool scores by the part of the request that it suits best, and by the request as a whole.
    fn own_scores(&self, request: &str) -> Vec<f32> {
        let parts = self.parts(request);
        let tool_scores = self.tools.scores(&parts);
        let server_scores = self.servers.scores(&parts);
        let mut scores = Vec::with_capacity(self.tools.len());
        for (tool, &server) in self.server_of_tool.iter().enumerate() {
            let for_part = |part: usize| tool_scores[part][tool] + SERVER_WEIGHT * server_scores[part][server];
            let for_best_part = (0..parts.len()).map(for_part).fold(f32::MIN, f32::max);
            let for_whole_request = for_part(0);
            scores.push(for_best_part + WHOLE_REQUEST_WEIGHT * for_whole_request);
        }
        scores
    }

    /// The whole request, and then each of its steps.
    fn parts(&self, request: &str) -> Vec<Passage> {
        let request = &request[..request.floor_char_boundary(MAX_REQUEST_BYTES)];
        let embedder = self.embedder.as_deref();
        let mut parts = vec![Passage::new(request, embedder)];
        for step in steps(request) {
            parts.push(Passage::new(&step, embedder));
        }
        parts
    }
}

/// A text in the two forms by which it is matched.
struct Passage {
    /// With spaces between all its words.
    words: String,
    /// Empty without an encoder.
    vector: Vec<f32>,
}

impl Passage {
    fn new(text: &str, embedder: Option<&dyn Embedder>) -> Self {
        Self { words: words(text), vector: embed(text, embedder) }
    }

    fn of_tool(tool: &ToolListing, embedder: Option<&dyn Embedder>) -> Self {
        let text = describe(&tool.name, tool.description.as_deref());
        let of_text = embed(&text, embedder);
        // The name is embedded alone too, or a long description would drown it.
        let of_name = embed(&spaced(&tool.name), embedder);
        Self {
            words: words(&format!("{text} {}", describe_arguments(tool))),
            vector: of_text.iter().zip(of_name).map(|(a, b)| a + b).collect(),
        }
    }

    fn of_server(server: &ServerListing, embedder: Option<&dyn Embedder>) -> Self {
        let text = describe(&server.name, server.description.as_deref());
        let tool_names: Vec<_> = server.tools.iter().map(|tool| spaced(&tool.name)).collect();
        Self::new(&format!("{text} {}", tool_names.join(", ")), embedder)
    }
}

fn embed(text: &str, embedder: Option<&dyn Embedder>) -> Vec<f32> {
    embedder.and_then(|embedder| embedder.embed(text)).unwrap_or_default()
}

/// Passages to search among.
struct Corpus {
    /// If SQLite fails, the passages are ranked by their meaning alone.
    index: Option<TextIndex>,
    vectors: Vec<Vec<f32>>,
}

impl Corpus {
    fn new(passages: Vec<Passage>) -> Self {
        let texts: Vec<&str> = passages.iter().map(|passage| passage.words.as_str()).collect();
        let index = TextIndex::new(&texts).inspect_err(warn_of_failure).ok();
        Self { index, vectors: passages.into_iter().map(|passage| passage.vector).collect() }
    }

    fn len(&self) -> usize {
        self.vectors.len()
    }

    /// For each part of a request, the score of each passage.
    fn scores(&self, parts: &[Passage]) -> Vec<Vec<f32>> {
        let lexical = rescaled(parts.iter().map(|part| self.lexical_scores(&part.words)).collect());
        let dense = rescaled(parts.iter().map(|part| self.dense_scores(&part.vector)).collect());
        let mut fused = Vec::with_capacity(parts.len());
        for (lexical, dense) in lexical.iter().zip(&dense) {
            let of_part = lexical.iter().zip(dense).map(|(lexical, dense)| LEXICAL_WEIGHT * lexical + dense);
            fused.push(of_part.collect());
        }
        fused
    }

    fn lexical_scores(&self, words: &str) -> Vec<f32> {
        let scores = self.index.as_ref().and_then(|index| index.scores(words).inspect_err(warn_of_failure).ok());
        scores.unwrap_or_else(|| vec![0.0; self.len()])
    }

    fn dense_scores(&self, vector: &[f32]) -> Vec<f32> {
        self.vectors.iter().map(|own| dot(own, vector)).collect()
    }
}

/// SQLite's own message may quote the request.
fn warn_of_failure(_: &sqlx::Error) {
    tracing::warn!("the tools could not be searched by their words");
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Puts each part's mean at 0 and the best score of all at 1. On one scale, a step that suits no tool counts for little.
fn rescaled(mut parts: Vec<Vec<f32>>) -> Vec<Vec<f32>> {
    let mut best = LEAST_SCALE;
    for scores in &mut parts {
        let mean = scores.iter().sum::<f32>() / scores.len() as f32;
        for score in scores {
            *score -= mean;
            best = best.max(*score);
        }
    }
    for score in parts.iter_mut().flatten() {
        *score /= best;
    }
    parts
}

fn describe(name: &str, description: Option<&str>) -> String {
    format!("{}: {}", spaced(name), description.unwrap_or_default())
}

/// Their names and descriptions.
fn describe_arguments(tool: &ToolListing) -> String {
    let mut text = String::new();
    if let Some(properties) = tool.input_schema["properties"].as_object() {
        for (name, schema) in properties {
            let description = schema["description"].as_str().unwrap_or_default();
            text += &format!("{} {description} ", spaced(name));
        }
    }
    text
}

/// The first clauses of a request, which mostly need a tool each.
fn steps(request: &str) -> Vec<String> {
    let mut text = request.to_owned();
    for mark in STEP_BREAKS {
        text = text.replace(mark, "\n");
    }
    let steps = text.lines().filter(|clause| words(clause).split_whitespace().count() >= FEWEST_WORDS_A_STEP);
    steps.take(MAX_STEPS).map(str::to_owned).collect()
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

/// The text without its signs. In scripts that have no spaces, each character is a word.
fn words(text: &str) -> String {
    let mut words = String::new();
    for c in text.chars() {
        if is_unspaced(c) {
            words.extend([' ', c, ' ']);
        } else {
            words.push(if c.is_alphanumeric() { c } else { ' ' });
        }
    }
    words
}

fn is_unspaced(c: char) -> bool {
    c >= FIRST_UNSPACED && c.is_alphabetic()
}
