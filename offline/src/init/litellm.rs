//! A pool from the config of a LiteLLM proxy.

use super::{
    deployment::Deployment,
    draft::{Draft, Model},
    facts::{Facts, PriceMap, number},
    prices::highest,
    variables::Variables,
};
use anyhow::{Context, ensure};
use atlas_router_pool::{AUTO, read_text};
use serde_json::Value;
use std::path::Path;

/// The sections of a config that are read.
const SECTIONS: [&str; 3] = ["model_list", "credential_list", "include"];
/// The one key of `router_settings` that is read.
const ALIASES: &str = "model_group_alias";
/// LiteLLM shares a name's requests among its deployments by the first of these that they have.
const WEIGHT_KEYS: [&str; 3] = ["weight", "rpm", "tpm"];

pub fn from_litellm(file: &Path, prices: &PriceMap) -> anyhow::Result<Draft> {
    let mut configs = vec![read_config(file)?];
    let included: Vec<String> = list(&configs, "include").filter_map(Value::as_str).map(String::from).collect();
    for name in included {
        configs.push(read_config(&file.with_file_name("").join(name))?);
    }
    let mut by_name: Vec<(String, Vec<&Value>)> = Vec::new();
    for (at, entry) in list(&configs, "model_list").enumerate() {
        let name = &entry["model_name"];
        let name = name.as_str().map(String::from).or(name.as_number().map(ToString::to_string));
        let name =
            name.with_context(|| format!("{}: entry {} of model_list has no model_name", file.display(), at + 1))?;
        match by_name.iter_mut().find(|(known, _)| *known == name) {
            Some((_, entries)) => entries.push(entry),
            None => by_name.push((name, vec![entry])),
        }
    }
    ensure!(!by_name.is_empty(), "{}: it has no model_list", file.display());

    let mut draft = Draft::default();
    let mut variables = Variables::new(&configs);
    for (name, entries) in by_name {
        add_model(&mut draft, name, &entries, &configs, prices, &mut variables);
    }
    add_aliases(&mut draft, &configs);
    for (section, value) in configs.iter().filter_map(Value::as_object).flatten() {
        if !SECTIONS.contains(&section.as_str()) {
            let mut keys: Vec<&str> = value.as_object().into_iter().flatten().map(|(key, _)| key.as_str()).collect();
            if keys == [ALIASES] {
                continue;
            }
            keys.retain(|key| *key != ALIASES);
            let keys = if keys.is_empty() { String::new() } else { format!(": {}", keys.join(", ")) };
            draft.note(format!("{section}: not carried over{keys}"));
        }
    }
    Ok(draft)
}

fn add_aliases(draft: &mut Draft, configs: &[Value]) {
    for (alias, meaning) in configs.iter().filter_map(|config| config["router_settings"][ALIASES].as_object()).flatten()
    {
        let meaning = meaning.as_str().or(meaning["model"].as_str()).unwrap_or_default();
        let [ready, _] = draft.names();
        if ready.contains(&meaning) && alias != AUTO && !alias.trim().is_empty() {
            draft.aliases.push((alias.clone(), meaning.into()));
        } else {
            draft.note(format!("the alias {alias}: left out, since it is reserved or its model is not in the pool"));
        }
    }
}

fn read_config(file: &Path) -> anyhow::Result<Value> {
    let read = || {
        let mut config: serde_norway::Value = serde_norway::from_str(&read_text(file)?)?;
        config.apply_merge()?;
        anyhow::Ok(serde_json::to_value(config)?)
    };
    read().with_context(|| file.display().to_string())
}

fn list<'a>(configs: &'a [Value], section: &'a str) -> impl Iterator<Item = &'a Value> {
    configs.iter().filter_map(move |config| config[section].as_array()).flatten()
}

/// With the values of the credential that they name.
fn params_of(entry: &Value, configs: &[Value]) -> Value {
    let own = &entry["litellm_params"];
    let is_named = |credential: &&Value| credential["credential_name"] == own["litellm_credential_name"];
    let shared = list(configs, "credential_list").find(is_named).map(|credential| &credential["credential_values"]);
    let fields = shared.into_iter().chain([own]).filter_map(Value::as_object).flatten();
    fields.map(|(key, value)| (key.clone(), value.clone())).collect()
}

/// The deployments of one name become its endpoints.
fn add_model(
    draft: &mut Draft,
    name: String,
    entries: &[&Value],
    configs: &[Value],
    prices: &PriceMap,
    variables: &mut Variables,
) {
    let all_params: Vec<Value> = entries.iter().map(|entry| params_of(entry, configs)).collect();
    let weight_in = |params: &Value, key| number(&params[key]).filter(|weight| *weight > 0.0);
    let weight_key =
        WEIGHT_KEYS.into_iter().find(|key| all_params.iter().all(|params| weight_in(params, *key).is_some()));
    let mut deployments: Vec<&Deployment> = Vec::new();
    let mut endpoints = Vec::new();
    let label_of = |at: usize| if entries.len() > 1 { format!("{name} #{}", at + 1) } else { name.clone() };
    let read = |at: usize| {
        let mut params = all_params[at].clone();
        if number(&params["weight"]) == Some(0.0) {
            return Err("its weight is 0".into());
        }
        if params["weight"].is_null() && all_params.iter().any(|other| weight_in(other, "weight").is_some()) {
            return Err("it has no weight beside others that have, so LiteLLM sends it nothing".into());
        }
        if let Some((params, key)) = params.as_object_mut().zip(weight_key) {
            params.remove(key);
        }
        let stem = label_of(at).replace(" #", "_");
        Deployment::read(&params, &entries[at]["model_info"], &stem, prices, variables)
    };
    let all_read: Vec<Result<Deployment, String>> = (0..entries.len()).map(read).collect();
    let priced: Vec<&Deployment> = all_read.iter().flatten().filter(|other| other.facts.price().is_some()).collect();
    for (at, (params, deployment)) in all_params.iter().zip(&all_read).enumerate() {
        let label = label_of(at);
        let deployment = deployment.as_ref().map_err(String::clone);
        match deployment.and_then(|deployment| fitting(deployment, &deployments, &priced)) {
            Ok(deployment) => {
                for note in &deployment.notes {
                    draft.note(format!("{label}: {note}"));
                }
                let mut endpoint = deployment.endpoint.clone();
                if let Some(weight) = weight_in(params, weight_key.unwrap_or("weight")) {
                    endpoint.insert("weight".into(), weight.into());
                }
                endpoints.push(endpoint);
                deployments.push(deployment);
            }
            Err(cause) => draft.note(format!("{label}: left out, since {cause}")),
        }
    }
    let Some(first) = deployments.first() else { return };
    if deployments.iter().any(|other| other.settings != first.settings) {
        draft.note(format!("{name}: its deployments' timeouts or parameters differ, and all have those of the first"));
    }
    // One that was left out as a repeat still says what its endpoint may charge.
    let is_served = |other: &&Deployment| deployments.iter().any(|kept| kept.endpoint == other.endpoint);
    let facts: Vec<&Facts> = all_read.iter().flatten().filter(is_served).map(|other| &other.facts).collect();
    if facts.iter().any(|other| other.prices != first.facts.prices) {
        draft.note(format!("{name}: its deployments' prices differ or are missing, and all have the highest of each"));
    }
    draft.models.push(Model { name, settings: first.settings.clone(), endpoints, facts: shared_facts(&facts) });
}

fn fitting<'a>(
    deployment: &'a Deployment,
    earlier: &[&Deployment],
    priced: &[&Deployment],
) -> Result<&'a Deployment, String> {
    let is_same_model = |other: &&Deployment| other.endpoint["upstream_name"] == deployment.endpoint["upstream_name"];
    if !priced.is_empty() && !priced.iter().any(is_same_model) {
        return Err("it has no price, and is another model than those that have".into());
    }
    if earlier.iter().any(|other| other.settings.get("dialect") != deployment.settings.get("dialect")) {
        return Err("one model's endpoints share a dialect, and it speaks another".into());
    }
    if earlier.iter().any(|other| other.endpoint == deployment.endpoint) {
        return Err("it repeats an earlier one".into());
    }
    Ok(deployment)
}

/// What holds whichever endpoint answers, so that no bill is too low and no prompt too long.
fn shared_facts(all: &[&Facts]) -> Facts {
    Facts {
        prices: highest(all.iter().map(|facts| &facts.prices)),
        context_window: all.iter().filter_map(|facts| facts.context_window).min(),
        max_output_tokens: all.iter().filter_map(|facts| facts.max_output_tokens).min(),
        vision: all.iter().all(|facts| facts.vision),
        lacks_tools: all.iter().any(|facts| facts.lacks_tools),
        base_model: all.iter().find_map(|facts| facts.base_model.clone()),
    }
}
