//! A pool on its way to its file.

use super::facts::Facts;
use atlas_router_pool::AUTO;
use std::{collections::BTreeMap, fmt::Write};
use toml::{Table, Value};

const HEADING: &str = "\
# The models that atlas-router may call. Prices are dollars for a million tokens.
# `atlas-router check --pool FILE` tries each one, and says what would fix those that fail.
";

const ALIASES_HEADING: &str = "
# What other names mean, such as those that coding agents ask for. A glob takes no name from a model below.
[aliases]
";
const AGENTS_MODELS: [&str; 2] = ["claude-*", "gpt-*"];
/// Agents ask for these for small jobs, such as titles. Each comes with the word for that size.
const SMALL_MODELS: [(&str, &str); 3] = [("claude-*haiku*", "haiku"), ("gpt-*-mini*", "mini"), ("gpt-*-nano*", "nano")];

#[derive(Default)]
pub struct Draft {
    pub(super) models: Vec<Model>,
    /// Those that the source has, each with the model that it means.
    pub(super) aliases: Vec<(String, String)>,
    /// What could not be carried over, or needs a look.
    pub notes: Vec<String>,
}

pub(super) struct Model {
    pub name: String,
    /// What all its endpoints share, by a pool's keys.
    pub settings: Table,
    /// At least one.
    pub endpoints: Vec<Table>,
    pub facts: Facts,
}

impl Draft {
    pub(super) fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// The models that are ready to use, and those that wait for their prices.
    pub fn names(&self) -> [Vec<&str>; 2] {
        let with = |has_price: bool| self.models.iter().filter(move |model| model.facts.price().is_some() == has_price);
        [true, false].map(|has_price| with(has_price).map(|model| model.name.as_str()).collect())
    }

    /// The most expensive, which is the likeliest to answer as well as callers are used to.
    pub fn default_model(&self) -> Option<&str> {
        let priced = self.models.iter().rev().filter_map(|model| Some((model.facts.price()?, model.name.as_str())));
        priced.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
    }

    /// With those for the names that coding agents ask for.
    fn all_aliases(&self) -> BTreeMap<&str, &str> {
        let priced = || self.models.iter().filter_map(|model| Some((model.facts.price()?, model)));
        let cheapest_of = |word: &str| {
            let of_size = priced().filter(|(_, model)| model.is_of_size(word) && !model.facts.lacks_tools);
            of_size.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, model)| model.name.as_str())
        };
        let mut aliases = BTreeMap::from(AGENTS_MODELS.map(|glob| (glob, AUTO)));
        for (glob, word) in SMALL_MODELS {
            let any_small = || SMALL_MODELS.iter().find_map(|(_, word)| cheapest_of(word));
            aliases.extend(cheapest_of(word).or_else(any_small).map(|model| (glob, model)));
        }
        aliases.extend(self.aliases.iter().map(|(alias, meaning)| (alias.as_str(), meaning.as_str())));
        aliases
    }

    pub fn to_toml(&self) -> String {
        let mut text = format!(
            "{HEADING}\n# Answers `auto` until a profile is published. `learn` measures its savings against this model.\n"
        );
        match self.default_model() {
            Some(name) => text += &format!("default_model = {}\n", Value::from(name)),
            None => text += "# default_model = \"NAME\"\n",
        }
        text += ALIASES_HEADING;
        for (alias, meaning) in self.all_aliases() {
            text += &format!("{} = {}\n", quoted(alias), quoted(meaning));
        }
        for model in &self.models {
            text += "\n";
            text += &match model.facts.price() {
                Some(_) => model.to_toml(),
                None => commented(&format!(
                    "No price is known. Fill in both, and remove the marks from the lines below.\n{}input_price =\noutput_price =",
                    model.to_toml()
                )),
            };
        }
        if !self.notes.is_empty() {
            text += "\n";
            text += &commented(&format!("Not carried over, or in need of a look:\n- {}", self.notes.join("\n- ")));
        }
        text
    }
}

impl Model {
    /// Whether its base model, or else its name at its server, has the word by which its maker tells a size.
    fn is_of_size(&self, word: &str) -> bool {
        let upstream_name = self.endpoints[0].get("upstream_name").and_then(Value::as_str).unwrap_or(&self.name);
        let name = self.facts.base_model.as_deref().unwrap_or(upstream_name);
        name.split(['-', '/', '.', '_']).any(|own| own.eq_ignore_ascii_case(word))
    }

    fn to_toml(&self) -> String {
        let mut text = format!("[models.{}]\n", quoted(&self.name));
        let mut add = |key: &str, value: &Value| writeln!(text, "{key} = {value}").unwrap_or_default();
        if let [endpoint] = self.endpoints.as_slice() {
            for (key, value) in endpoint.iter().filter(|(key, _)| *key != "weight") {
                add(key, value);
            }
        }
        for (key, value) in self.settings.iter().chain(&self.facts.prices) {
            add(key, value);
        }
        if let Some(tokens) = self.facts.context_window {
            add("context_window", &tokens.into());
        }
        if let Some(tokens) = self.facts.max_output_tokens {
            add("max_output_tokens", &tokens.into());
        }
        if self.facts.vision {
            add("vision", &true.into());
        }
        if self.endpoints.len() > 1 {
            let lines: String =
                self.endpoints.iter().map(|endpoint| format!("    {},\n", Value::from(endpoint.clone()))).collect();
            text += &format!("endpoints = [\n{lines}]\n");
        }
        text
    }
}

/// JSON's escapes are TOML's too, and keep a name on one line, as a key must be.
fn quoted(name: &str) -> String {
    serde_json::Value::from(name).to_string()
}

/// A name cannot end a comment, whatever it holds.
fn commented(text: &str) -> String {
    text.lines().map(|line| format!("# {}\n", line.replace(char::is_control, " "))).collect()
}
