//! The environment variables that a LiteLLM config reads, and new ones for the secrets that it spells out.

use super::provider::Provider;
use serde_json::Value;
use std::{collections::HashSet, env};

/// How a config refers to an environment variable.
pub(super) const FROM_ENVIRONMENT: &str = "os.environ/";
/// The router reads these itself.
const OWN: [&str; 5] = ["ATLAS_API_KEY", "ATLAS_ADMIN_KEY", "BRAVE_API_KEY", "TAVILY_API_KEY", "HF_TOKEN"];

pub(super) struct Variables<'a> {
    configs: &'a [Value],
    /// Those that have a meaning. To give one a second would send one server another's key.
    taken: HashSet<String>,
}

impl<'a> Variables<'a> {
    pub fn new(configs: &'a [Value]) -> Self {
        let mut taken: HashSet<String> = Provider::key_variables().chain(OWN).map(String::from).collect();
        for config in configs {
            let defined = config["environment_variables"].as_object().into_iter().flatten();
            taken.extend(defined.map(|(name, _)| name.clone()));
            add_referenced(config, &mut taken);
        }
        Self { configs, taken }
    }

    /// What LiteLLM would find in a variable. A config's own `environment_variables` come before those of this process.
    pub fn value(&self, name: &str) -> Option<String> {
        let own = self.configs.iter().find_map(|config| config["environment_variables"][name].as_str());
        own.map(String::from).or_else(|| env::var(name).ok()).filter(|value| !value.is_empty())
    }

    /// A variable for `secret` alone, named after `words`.
    pub fn name_for(&mut self, words: &str, secret: &Value) -> String {
        let mut stem = words.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        if stem.starts_with(|c: char| c.is_ascii_digit()) {
            stem.insert(0, '_');
        }
        // One that holds this very secret was set after an earlier run, and keeps its name.
        let secret = secret.as_str().map_or_else(|| secret.to_string(), String::from);
        let holds_another = |name: &str| self.value(name).is_some_and(|value| value.trim() != secret.trim());
        let mut name = stem.clone();
        let mut number = 1;
        while self.taken.contains(&name) || holds_another(&name) {
            number += 1;
            name = format!("{stem}_{number}");
        }
        self.taken.insert(name.clone());
        name
    }
}

fn add_referenced(value: &Value, names: &mut HashSet<String>) {
    match value {
        Value::String(text) => names.extend(text.strip_prefix(FROM_ENVIRONMENT).map(|name| name.trim().to_owned())),
        Value::Array(items) => items.iter().for_each(|item| add_referenced(item, names)),
        Value::Object(fields) => fields.values().for_each(|field| add_referenced(field, names)),
        _ => {}
    }
}
