//! One tiny model, saved in each layout.

use super::*;
use candle_core::{DType, Device, Tensor};
use candle_transformers::models::llama::Cache;
use serde_json::json;
use std::{collections::HashMap, fs};

const SIZE: usize = 4;
const EMBEDDINGS: &str = "model.embed_tokens.weight";
const HEAD: &str = "lm_head.weight";

type Weights = HashMap<String, Tensor>;

/// Its embeddings are tied, and both are here.
fn weights() -> Weights {
    let values = |seed: usize, count: usize| (0..count).map(move |at| ((seed * count + at) as f32).sin());
    let tensor =
        |seed, shape: &[usize]| Tensor::from_iter(values(seed, shape.iter().product()), &Device::Cpu)?.reshape(shape);
    let layer = |name: &str| format!("model.layers.0.{name}.weight");
    let matrices = ["self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down"];
    let matrices = matrices.map(|name| layer(&format!("{name}_proj"))).into_iter().chain([EMBEDDINGS.into()]);
    let norms = [layer("input_layernorm"), layer("post_attention_layernorm"), "model.norm.weight".into()];
    let shapes = matrices.map(|name| (name, vec![SIZE, SIZE])).chain(norms.map(|name| (name, vec![SIZE])));
    let mut weights: Weights =
        shapes.zip(0..).map(|((name, shape), seed)| (name, tensor(seed, &shape).unwrap())).collect();
    weights.insert(HEAD.into(), weights[EMBEDDINGS].clone());
    weights
}

struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        let config = json!({"model_type": "llama", "hidden_size": SIZE, "intermediate_size": SIZE, "vocab_size": SIZE,
            "num_hidden_layers": 1, "num_attention_heads": 1, "eos_token_id": 3, "tie_word_embeddings": true});
        folder.write("config.json", config);
        let truncation = json!({"max_length": 1, "strategy": "LongestFirst", "stride": 0});
        let model = json!({"type": "BPE", "vocab": {"a": 0, "b": 1, "^": 2, "~": 3}, "merges": []});
        folder.write("tokenizer.json", json!({"version": "1.0", "truncation": truncation, "model": model}));
        folder.write("tokenizer_config.json", json!({"chat_template": "settings"}));
        folder.save("model.safetensors", &weights());
        folder
    }

    fn write(&self, file: &str, content: impl ToString) {
        fs::write(self.0.path().join(file), content.to_string()).unwrap();
    }

    fn save(&self, file: &str, weights: &Weights) {
        candle_core::safetensors::save(weights, self.0.path().join(file)).unwrap();
    }

    fn load(&self) -> Result<Checkpoint> {
        Checkpoint::load(self.0.path().to_str().unwrap())
    }

    fn error(&self) -> String {
        self.load().err().unwrap().to_string()
    }

    fn prompt(&self) -> String {
        self.load().unwrap().template.render(&[], true).unwrap()
    }

    fn logits(&self) -> Vec<Vec<f32>> {
        let Checkpoint { model, config, .. } = self.load().unwrap();
        let mut cache = Cache::new(true, DType::F32, &config, &Device::Cpu).unwrap();
        model.forward(&Tensor::new(&[[0_u32, 1, 2]], &Device::Cpu).unwrap(), 0, &mut cache).unwrap().to_vec2().unwrap()
    }
}

#[test]
fn the_template_is_found_in_each_place() {
    let folder = Folder::new();
    folder.write("chat_template.json", json!({"chat_template": "processor"}));
    assert_eq!(folder.prompt(), "settings");
    let named = |name| json!({"name": name, "template": name});
    folder.write("tokenizer_config.json", json!({"chat_template": [named("tool_use"), named("default")]}));
    assert_eq!(folder.prompt(), "default");
    folder.write("tokenizer_config.json", json!({"chat_template": [named("tool_use")]}));
    assert!(folder.error().contains("named default"));
    folder.write("tokenizer_config.json", json!({}));
    assert_eq!(folder.prompt(), "processor");
    folder.write("tokenizer_config.json", json!({"chat_template": "settings"}));
    folder.write("chat_template.jinja", "own file\n");
    assert_eq!(folder.prompt(), "own file");
}

#[test]
fn special_tokens_are_found_in_each_place_and_no_prompt_is_cut() {
    let folder = Folder::new();
    assert_eq!(folder.load().unwrap().end_tokens, [3]);
    let template = "{{ bos_token }}{{ eos_token }}{{ pad_token }}";
    folder.write(
        "tokenizer_config.json",
        json!({"chat_template": template, "bos_token": {"content": "^"}, "pad_token": null}),
    );
    folder.write("special_tokens_map.json", json!({"eos_token": {"content": "b"}}));
    folder.write("generation_config.json", json!({"eos_token_id": [0, 2]}));
    assert_eq!(folder.prompt(), "^b");
    let Checkpoint { tokenizer, end_tokens, .. } = folder.load().unwrap();
    assert_eq!(end_tokens, [0, 2, 1]);
    assert_eq!(tokenizer.encode("abab", false).unwrap().len(), 4);
}

#[test]
fn each_layout_of_the_weights_gives_the_same_logits() {
    let folder = Folder::new();
    let expected = folder.logits();
    let without = |left_out: &str| weights().into_iter().filter(|(name, _)| name != left_out).collect::<Weights>();
    let bare = without(HEAD).into_iter().map(|(name, tensor)| (name.replace("model.", ""), tensor)).collect();
    for weights in [without(HEAD), without(EMBEDDINGS), bare] {
        folder.save("model.safetensors", &weights);
        assert_eq!(folder.logits(), expected);
    }

    fs::remove_file(folder.0.path().join("model.safetensors")).unwrap();
    let mut places = Map::new();
    for (at, (name, tensor)) in weights().into_iter().enumerate() {
        folder.save(&format!("{at}.safetensors"), &[(name.clone(), tensor)].into());
        places.insert(name, format!("{at}.safetensors").into());
    }
    folder.write("model.safetensors.index.json", json!({"weight_map": places}));
    assert_eq!(folder.logits(), expected);
    folder.write("model.safetensors.index.json", json!({"weight_map": {HEAD: "../other.safetensors"}}));
    assert!(folder.error().contains("outside the model's folder"));
}

#[test]
#[ignore = "needs PyTorch"]
fn weights_that_pytorch_saved_give_the_same_logits() {
    let folder = Folder::new();
    let expected = folder.logits();
    fs::remove_file(folder.0.path().join("model.safetensors")).unwrap();
    let listed = |(name, tensor): (String, Tensor)| {
        (name, json!([tensor.dims(), tensor.flatten_all().unwrap().to_vec1::<f32>().unwrap()]))
    };
    folder.write("weights.json", weights().into_iter().map(listed).collect::<Value>());
    let save = "import json, torch; weights = json.load(open('weights.json')).items(); \
        torch.save({name: torch.tensor(values).reshape(shape) for name, (shape, values) in weights}, 'pytorch_model.bin')";
    let mut python = std::process::Command::new(atlas_router_fakes::installed("TEST_PYTHON"));
    assert!(python.args(["-c", save]).current_dir(folder.0.path()).status().unwrap().success());
    assert_eq!(folder.logits(), expected);
}

#[test]
fn weights_that_are_not_a_llamas_are_refused_by_name() {
    let folder = Folder::new();
    let (query, bias) = ("model.layers.0.self_attn.q_proj.weight", "model.layers.0.self_attn.q_proj.bias");
    let zeros = |shape: &[usize], kind| Some(Tensor::zeros(shape, kind, &Device::Cpu).unwrap());
    for (name, tensor, cause) in [
        (bias, zeros(&[SIZE], DType::F32), "a Llama model of this config does not"),
        (query, None, "lack"),
        (query, zeros(&[2 * SIZE, SIZE], DType::F32), "has the shape [8, 4]"),
        (query, zeros(&[SIZE, SIZE], DType::U8), "quantised"),
    ] {
        let mut weights = weights();
        weights.remove(name);
        weights.extend(tensor.map(|tensor| (name.into(), tensor)));
        folder.save("model.safetensors", &weights);
        let error = folder.error();
        assert!(error.contains(name) && error.contains(cause), "{error}");
    }
}
