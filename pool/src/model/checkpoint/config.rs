//! A model's `config.json`. candle ignores the settings that it does not know, so they are checked here.

use candle_transformers::models::llama::{Config, LlamaConfig};
use serde_json::{Value, json};

/// Mistral is Llama within its sliding window.
const ARCHITECTURES: [&str; 2] = ["llama", "mistral"];
/// What transformers assumes for a Mistral model that does not say.
const MISTRAL_WINDOW: u64 = 4096;
/// What transformers assumes for a Llama model that does not say.
const LLAMA_POSITIONS: u64 = 2048;
const LLAMA_EPSILON: f64 = 1e-6;

/// An error names the setting that would be run wrongly.
pub(super) fn read(settings: &Value) -> Result<Config, String> {
    let architecture = architecture(settings)?;
    let mut plain = settings.clone();
    set_rotations(&mut plain)?;
    check_layers(&plain)?;
    plain["max_position_embeddings"] = window(settings, &architecture).into();
    plain["rms_norm_eps"] = settings["rms_norm_eps"].as_f64().unwrap_or(LLAMA_EPSILON).into();
    let config: LlamaConfig = serde_json::from_value(plain).map_err(|error| error.to_string())?;
    let use_flash_attention = false;
    let config = config.into_config(use_flash_attention);
    check_heads(&config, &settings["head_dim"])?;
    Ok(config)
}

fn architecture(settings: &Value) -> Result<String, String> {
    let class = settings["architectures"][0].as_str().map(|class| class.trim_end_matches("ForCausalLM"));
    let name = settings["model_type"].as_str().or(class).unwrap_or("llama").to_lowercase();
    if !ARCHITECTURES.contains(&name.as_str()) {
        return Err(format!(
            "its model_type is {name}, and only llama and mistral run in process: serve it at a base_url"
        ));
    }
    Ok(name)
}

fn unsupported(key: &str, value: &Value) -> String {
    format!("a model whose {key} is {:.80} cannot run in process: serve it at a base_url", value.to_string())
}

/// Each of these settings must be absent, or have the value that candle's layers are built for.
fn check_layers(settings: &Value) -> Result<(), String> {
    let supported = [
        ("hidden_act", vec![json!("silu"), json!("swish")]),
        ("attention_bias", vec![json!(false)]),
        ("mlp_bias", vec![json!(false)]),
        ("rope_interleaved", vec![json!(false)]),
        ("partial_rotary_factor", vec![json!(1), json!(1.0)]),
        ("quantization_config", vec![]),
        ("quantization", vec![]),
    ];
    for (key, values) in supported {
        if !settings[key].is_null() && !values.contains(&settings[key]) {
            return Err(unsupported(key, &settings[key]));
        }
    }
    Ok(())
}

/// Writes the rotary embedding's settings where candle reads them. transformers 5 has them all in `rope_parameters`.
fn set_rotations(settings: &mut Value) -> Result<(), String> {
    let key = if settings["rope_scaling"].is_object() { "rope_scaling" } else { "rope_parameters" };
    let mut rope = settings[key].clone();
    for moved in ["rope_theta", "partial_rotary_factor"] {
        if let Some(value) = rope.get(moved).or(settings["rope_parameters"].get(moved)).cloned() {
            settings[moved] = value;
        }
    }
    settings["rope_scaling"] = match rope["rope_type"].as_str().or(rope["type"].as_str()) {
        Some("default") => Value::Null,
        None if rope["factor"].is_null() => Value::Null,
        Some("llama3") => {
            rope["rope_type"] = "llama3".into();
            rope
        }
        _ => return Err(unsupported(key, &rope)),
    };
    Ok(())
}

/// candle attends to every earlier token, which is right only until a sliding window is full.
fn window(settings: &Value, architecture: &str) -> u64 {
    let positions = settings["max_position_embeddings"].as_u64().unwrap_or(LLAMA_POSITIONS);
    let sliding = settings.get("sliding_window").map_or(Some(MISTRAL_WINDOW), Value::as_u64);
    sliding.filter(|_| architecture == "mistral").map_or(positions, |sliding| sliding.min(positions))
}

fn check_heads(config: &Config, head_dim: &Value) -> Result<(), String> {
    let heads = config.num_attention_heads;
    if heads == 0 || !config.hidden_size.is_multiple_of(heads) {
        return Err(unsupported("num_attention_heads", &heads.into()));
    }
    if !heads.is_multiple_of(config.num_key_value_heads) {
        return Err(unsupported("num_key_value_heads", &config.num_key_value_heads.into()));
    }
    if !head_dim.is_null() && *head_dim != config.hidden_size / heads {
        return Err(unsupported("head_dim", head_dim));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_with(changes: Value) -> Result<Config, String> {
        let mut settings = json!({
            "model_type": "llama", "hidden_size": 8, "intermediate_size": 8, "vocab_size": 8, "num_hidden_layers": 1,
            "num_attention_heads": 2, "max_position_embeddings": 8192, "rope_scaling": null,
        });
        settings.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        read(&settings)
    }

    #[test]
    fn rotations_are_kept_under_each_of_their_names() {
        let plain = read_with(json!({"rope_parameters": {"rope_theta": 100_000, "rope_type": "default"}})).unwrap();
        assert_eq!((plain.rope_theta, plain.rope_scaling.is_none()), (100_000.0, true));
        for (key, kind) in [("rope_parameters", "rope_type"), ("rope_scaling", "rope_type"), ("rope_scaling", "type")] {
            let rope = json!({kind: "llama3", "factor": 32, "low_freq_factor": 1, "high_freq_factor": 4,
                "original_max_position_embeddings": 64});
            assert_eq!(read_with(json!({key: rope})).unwrap().rope_scaling.unwrap().factor, 32.0);
        }
    }

    #[test]
    fn a_sliding_window_bounds_the_prompt() {
        let window = |changes| read_with(changes).unwrap().max_position_embeddings;
        assert_eq!(window(json!({"model_type": "mistral", "sliding_window": 512})), 512);
        assert_eq!(window(json!({"model_type": "mistral", "sliding_window": null})), 8192);
        assert_eq!(window(json!({"model_type": "mistral"})), 4096);
        assert_eq!(window(json!({})), 8192);
    }

    #[test]
    fn what_would_be_run_wrongly_is_refused_by_name() {
        for (key, value, named) in [
            ("model_type", json!("qwen2"), "qwen2"),
            ("hidden_act", json!("gelu"), "hidden_act"),
            ("attention_bias", json!(true), "attention_bias"),
            ("mlp_bias", json!(true), "mlp_bias"),
            ("head_dim", json!(16), "head_dim"),
            ("num_attention_heads", json!(0), "num_attention_heads"),
            ("num_key_value_heads", json!(0), "num_key_value_heads"),
            ("quantization_config", json!({"quant_method": "fp8"}), "quantization_config"),
            ("rope_scaling", json!({"type": "linear", "factor": 4}), "linear"),
            ("rope_parameters", json!({"rope_type": "yarn", "factor": 4}), "yarn"),
            ("rope_parameters", json!({"partial_rotary_factor": 0.5}), "partial_rotary_factor"),
        ] {
            let error = read_with(json!({key: value})).unwrap_err();
            assert!(error.contains(named), "{error}");
        }
    }
}
