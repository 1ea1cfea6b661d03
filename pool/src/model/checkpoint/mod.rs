//! A model's files, in the layouts that transformers saves them in.

mod config;
mod template;
#[cfg(test)]
mod tests;
mod tojson;
mod weights;

pub(super) use template::{ChatTemplate, Turn};

use crate::{hub, read_text};
use candle_transformers::models::llama::{Config, Llama};
use serde_json::{Map, Value};
use std::{path::Path, slice};
use tokenizers::Tokenizer;

pub(super) type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub(super) struct Checkpoint {
    pub model: Llama,
    pub config: Config,
    pub tokenizer: Tokenizer,
    pub template: ChatTemplate,
    /// Any of these ends the model's turn.
    pub end_tokens: Vec<u32>,
}

impl Checkpoint {
    /// The weights come last, so that a model that cannot be run is refused before they are downloaded.
    pub fn load(source: &str) -> Result<Self> {
        let model_settings = read_json(&hub::fetch(source, "config.json")?)?;
        let mut config = config::read(&model_settings).map_err(|cause| format!("config.json: {cause}"))?;
        let tokenizer = read_tokenizer(source)?;
        let tokenizer_settings = optional_json(source, "tokenizer_config.json")?;
        let special_tokens = special_tokens(&tokenizer_settings, &optional_json(source, "special_tokens_map.json")?);

        let generation_settings = optional_json(source, "generation_config.json")?;
        let listed = [&generation_settings, &model_settings].map(|settings| token_ids(&settings["eos_token_id"]));
        let mut end_tokens = listed.into_iter().find(|ids| !ids.is_empty()).unwrap_or_default();
        // A model that was tuned for chat may name the end of its turn only in its tokeniser.
        end_tokens.extend(special_tokens.get("eos_token").and_then(|token| tokenizer.token_to_id(token.as_str()?)));

        let template = ChatTemplate::new(&read_template(source, &tokenizer_settings)?, special_tokens)?;
        let model = weights::load(source, &mut config)?;
        Ok(Self { model, config, tokenizer, template, end_tokens })
    }
}

fn read_json(path: &Path) -> Result<Value> {
    let parsed: Map<String, Value> = serde_json::from_str(&read_text(path)?)
        .map_err(|error| format!("{} is not a JSON object: {error}", path.display()))?;
    Ok(parsed.into())
}

/// Null if the model has no such file.
fn optional_json(source: &str, file: &str) -> Result<Value> {
    hub::fetch_optional(source, file)?.map_or(Ok(Value::Null), |path| read_json(&path))
}

fn read_tokenizer(source: &str) -> Result<Tokenizer> {
    let path = hub::fetch(source, "tokenizer.json")?;
    // `from_file` is generic, and would have the whole parser compiled again for this crate.
    let mut tokenizer =
        std::fs::read_to_string(path)?.parse::<Tokenizer>().map_err(|error| format!("tokenizer.json: {error}"))?;
    // One that was saved during training still cuts or pads every text to the length of that run.
    tokenizer.with_padding(None).with_truncation(None)?;
    Ok(tokenizer)
}

/// A setting that is one id, or a list of them.
fn token_ids(setting: &Value) -> Vec<u32> {
    let ids = setting.as_array().map_or(slice::from_ref(setting), Vec::as_slice);
    ids.iter().filter_map(|id| id.as_u64()?.try_into().ok()).collect()
}

/// The text of each, by names such as `bos_token`.
fn special_tokens(settings: &Value, map: &Value) -> Map<String, Value> {
    // As in transformers, the map prevails only in the older layout, whose settings do not list the added tokens.
    let files = if settings["added_tokens_decoder"].is_object() { [map, settings] } else { [settings, map] };
    let objects = files.into_iter().flat_map(|file| [file, &file["extra_special_tokens"]]);
    let text_of = |token: &Value| token.as_str().or(token["content"].as_str()).map(Value::from);
    let mut tokens = Map::new();
    for (name, value) in objects.filter_map(Value::as_object).flatten() {
        let text = match value.as_array() {
            Some(list) if name == "additional_special_tokens" => list.iter().map(text_of).collect(),
            _ => text_of(value).filter(|_| name.ends_with("_token")),
        };
        tokens.extend(text.map(|text| (name.clone(), text)));
    }
    tokens
}

/// From the first place that has one, in the order in which transformers looks.
fn read_template(source: &str, tokenizer_settings: &Value) -> Result<String> {
    if let Some(path) = hub::fetch_optional(source, "chat_template.jinja")? {
        return Ok(read_text(&path)?);
    }
    let setting = match &tokenizer_settings["chat_template"] {
        Value::Null => optional_json(source, "chat_template.json")?["chat_template"].clone(),
        setting => setting.clone(),
    };
    let template = match &setting {
        Value::Null => return Err("it has no chat template: use a model that was tuned for chat".into()),
        Value::Array(named) => named.iter().find(|entry| entry["name"] == "default").map(|entry| &entry["template"]),
        Value::Object(named) => named.get("default"),
        sole => Some(sole),
    };
    Ok(template.and_then(Value::as_str).ok_or("none of its chat templates is named default")?.into())
}
