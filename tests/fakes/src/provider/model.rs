//! The reasoning model behind every dialect. It always thinks, and then does what the user's last turn asks.
//!
//! | The request | The reply |
//! |---|---|
//! | Offers a tool and names cities | Calls it for each city: at once, or in turn after "then". Reports the results |
//! | "Read the file NAME", with a coding agent's shell | Prints the file with that, and reports what it holds |
//! | Has a schema | An object that fits it |
//! | "Refuse", "Cite" | A refusal, or a text with a citation |
//! | "Ramble", "Break", "Stall" | Runs out of tokens; in a stream, fails midway, or never gets past its thought |
//! | "Too long" | A 400 |
//! | "silently" | Its thought comes only in sealed form |
//! | Anything else | Recites the conversation |
//!
//! It reads 100 tokens, of which 30 come from the cache and 20 go to it. It writes 25, of which 15 are thought.

use super::{
    Dialect,
    rules::{Checked, require},
};
use serde_json::{Value, json};
use std::{
    collections::HashSet,
    hash::{DefaultHasher, Hash, Hasher},
};

/// It has what JSON must escape, and space at its end.
pub const THOUGHT: &str = "Hmm, a \"tricky\" one… \n";
pub const REFUSAL: &str = "I cannot help with that.";
/// The part of a cited answer that the source bears out.
pub const CITED: &str = "Oslo is mild.";
pub const SOURCE_URL: &str = "https://example.com/climate";
pub const SOURCE_TITLE: &str = "Climate";
/// It comes before `CITED`, and has fewer characters than bytes.
pub const UNCITED: &str = "Tromsø is cold. ";
/// The first word of an answer that does not end well.
pub const HALF: &str = "Halfway";
const CITIES: [&str; 2] = ["Oslo", "Tromsø"];

/// One model in one dialect. Ids and seals derive from it, so that it knows its own and keeps no state.
#[derive(Clone)]
pub struct Author {
    pub dialect: Dialect,
    pub model: String,
}

impl Author {
    fn hash(&self, of: impl Hash) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.dialect, &self.model, of).hash(&mut hasher);
        hasher.finish()
    }

    /// Like a real signature, it is base64.
    pub fn seal(&self, text: &str) -> String {
        format!("E+{:016x}/Q==", self.hash(text))
    }

    pub fn id(&self, prefix: &str, number: usize) -> String {
        format!("{prefix}_{:016x}{number:04}", self.hash(prefix))
    }

    pub fn has_made(&self, id: &str) -> bool {
        let prefix = id.split('_').next().unwrap();
        let number = id.get(id.len().saturating_sub(4)..).and_then(|digits| digits.parse().ok());
        number.is_some_and(|number| id == self.id(prefix, number))
    }
}

pub struct Call {
    pub id: String,
    pub name: String,
    pub arguments: Value,
}

/// A request as far as it has been read. Its methods keep the rules on the order of turns.
pub struct Reading {
    pub author: Author,
    pub tools: Vec<String>,
    /// Those of `tools` that take free text, which a call has under `input`.
    pub text_tools: Vec<String>,
    pub schema: Option<Value>,
    /// What was said, as `role: text`. An image is its URL.
    lines: Vec<String>,
    question: String,
    call_ids: HashSet<String>,
    /// Since the question: each call, whether its thought came with it, and its result.
    steps: Vec<(Call, bool, Option<String>)>,
}

impl Reading {
    pub fn new(dialect: Dialect, model: &str) -> Self {
        let author = Author { dialect, model: model.into() };
        Self {
            author,
            tools: Vec::new(),
            text_tools: Vec::new(),
            schema: None,
            lines: Vec::new(),
            question: String::new(),
            call_ids: HashSet::new(),
            steps: Vec::new(),
        }
    }

    pub fn said(&mut self, role: &str, text: &str) -> Checked {
        if role != "assistant" {
            self.require_results()?;
        }
        if role == "user" && !text.starts_with("<system>") {
            self.question = text.into();
            self.steps.clear();
        }
        self.lines.push(format!("{role}: {text}"));
        Ok(())
    }

    /// A finished turn may hold another model's calls, but no provider has ever made an id with the router's mark.
    pub fn called(&mut self, call: Call, has_thought: bool) -> Checked {
        require(!call.id.contains("_at"), "a call's id is not of the provider's making")?;
        require(self.call_ids.insert(call.id.clone()), "the ids of calls must be unique")?;
        self.steps.push((call, has_thought, None));
        Ok(())
    }

    pub fn returned(&mut self, id: &str, result: String) -> Checked {
        let step = self.steps.iter_mut().find(|(call, _, result)| call.id == id && result.is_none());
        let (call, _, slot) = step.ok_or(format!("the result for {id} has no call"))?;
        self.lines.push(format!("{}({}): {result}", call.name, call.arguments["city"].as_str().unwrap_or_default()));
        *slot = Some(result);
        Ok(())
    }

    pub fn require_results(&self) -> Checked {
        require(self.steps.iter().all(|(.., result)| result.is_some()), "a call has no result")
    }

    /// What it shows of its thought on the present question.
    pub fn thought(&self) -> &'static str {
        if self.question.contains("silently") { "" } else { THOUGHT }
    }

    pub fn reply(self) -> Checked<Reply> {
        self.require_results()?;
        require(
            HashSet::<&String>::from_iter(&self.tools).len() == self.tools.len(),
            "the names of tools must be unique",
        )?;
        require(!self.question.is_empty(), "the user has said nothing")?;
        require(!self.question.starts_with("Too long"), "prompt is too long for the maximum context length")?;
        for (call, has_thought, _) in &self.steps {
            require(self.author.has_made(&call.id), "a call's id is not of the provider's making")?;
            require(*has_thought, "a call came back without its reasoning")?;
        }
        let first_word = self.question.split([' ', '.']).next().unwrap();
        let ending = match first_word {
            "Ramble" => Ending::OutOfTokens,
            "Break" => Ending::Broken,
            "Stall" => Ending::Stalled,
            _ => Ending::Finished,
        };
        let said = match first_word {
            "Refuse" => Said::Refusal,
            "Cite" => Said::Cited,
            _ if ending != Ending::Finished => Said::Text(format!("{HALF} there")),
            _ => self.answer(),
        };
        Ok(Reply {
            thought: self.thought(),
            number: self.lines.len(),
            author: self.author,
            text_tools: self.text_tools,
            said,
            ending,
        })
    }

    fn call(&self, before: usize, name: &str, arguments: Value) -> Call {
        let prefix = self.author.dialect.pick(["call", "call", "toolu"]);
        Call { id: self.author.id(prefix, self.lines.len() + before), name: name.into(), arguments }
    }

    /// `None` unless it is asked to, and has a shell that it knows.
    fn read_file(&self) -> Option<Said> {
        let (_, rest) = self.question.rsplit_once("Read the file ")?;
        let command = format!("cat {}", rest.split_whitespace().next()?);
        let shell = self.tools.iter().find(|name| ["exec", "exec_command", "bash"].contains(&&*name.to_lowercase()))?;
        if let Some((.., Some(result))) = self.steps.last() {
            return Some(Said::Text(format!("The file holds: {result}")));
        }
        let arguments = match shell.as_str() {
            "exec" => json!({"input": format!("text(await tools.exec_command({}))", json!({"cmd": command}))}),
            "exec_command" => json!({"cmd": command}),
            _ => json!({"command": command, "description": "Prints a file"}),
        };
        Some(Said::Calls(vec![self.call(0, shell, arguments)]))
    }

    fn answer(&self) -> Said {
        if let Some(said) = self.read_file() {
            return said;
        }
        let cities = CITIES.iter().filter(|city| self.question.contains(*city)).skip(self.steps.len());
        let at_once = if self.question.contains("then") { 1 } else { CITIES.len() };
        let mut calls = Vec::new();
        for (name, city) in self.tools.iter().take(1).cycle().zip(cities).take(at_once) {
            calls.push(self.call(calls.len(), name, json!({"city": city})));
        }
        if !calls.is_empty() {
            return Said::Calls(calls);
        }
        if let Some(schema) = &self.schema {
            let names = schema["properties"].as_object().into_iter().flatten().map(|(name, _)| name);
            return Said::Text(names.map(|name| (name, CITIES[0])).collect::<Value>().to_string());
        }
        let skipped = if self.steps.is_empty() { 0 } else { self.lines.len() - self.steps.len() };
        Said::Text(self.lines[skipped..].join(" | "))
    }
}

pub struct Reply {
    pub author: Author,
    /// Sets its ids apart from those of the conversation's other replies.
    pub number: usize,
    pub thought: &'static str,
    pub text_tools: Vec<String>,
    pub said: Said,
    pub ending: Ending,
}

impl Reply {
    pub fn id(&self, prefix: &str) -> String {
        self.author.id(prefix, self.number)
    }

    pub fn seal(&self) -> String {
        self.author.seal(self.thought)
    }
}

pub enum Said {
    Text(String),
    Cited,
    Refusal,
    Calls(Vec<Call>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Finished,
    OutOfTokens,
    Broken,
    Stalled,
}

/// In OpenAI's terms, which count characters.
pub fn url_citation() -> Value {
    let start = UNCITED.chars().count();
    json!({"url": SOURCE_URL, "title": SOURCE_TITLE, "start_index": start, "end_index": start + CITED.len()})
}
