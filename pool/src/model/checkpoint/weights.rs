//! A model's weights: safetensors or PyTorch's format, in one file or in shards.

use super::{Result, read_json};
use crate::hub;
use candle_core::{DType, Device, Tensor, pickle::PthTensors, safetensors::MmapedSafetensors};
use candle_nn::VarBuilder;
use candle_transformers::models::llama::{Config, Llama};
use serde_json::Value;
use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::{Path, PathBuf},
};

/// In order of preference. Shards are listed in an index that is named after the file which they replace.
const FILES: [&str; 2] = ["model.safetensors", "pytorch_model.bin"];
const EMBEDDINGS: &str = "model.embed_tokens.weight";
const HEAD: &str = "lm_head.weight";
/// Older checkpoints hold these, which follow from the config.
const DERIVED: &str = "rotary_emb.inv_freq";
/// Any other type is quantised, and means nothing without its scales.
const FLOATS: [DType; 4] = [DType::BF16, DType::F16, DType::F32, DType::F64];

/// Sets whether `config` has tied embeddings, by what the files hold.
pub(super) fn load(source: &str, config: &mut Config) -> Result<Llama> {
    let mut tensors = HashMap::new();
    for path in files(source)? {
        read(&path, &mut tensors).map_err(|error| format!("{}: {error}", path.display()))?;
    }
    // Of two tied tensors, a file may keep either or both.
    if config.tie_word_embeddings
        && !tensors.contains_key(EMBEDDINGS)
        && let Some(head) = tensors.remove(HEAD)
    {
        tensors.insert(EMBEDDINGS.into(), head);
    }
    config.tie_word_embeddings &= !tensors.contains_key(HEAD);
    check(&tensors, config)?;
    Ok(Llama::load(VarBuilder::from_tensors(tensors, DType::F32, &Device::Cpu), config)?)
}

fn files(source: &str) -> Result<Vec<PathBuf>> {
    for file in FILES {
        if let Some(path) = hub::fetch_optional(source, file)? {
            return Ok(vec![path]);
        }
        let Some(index) = hub::fetch_optional(source, &format!("{file}.index.json"))? else { continue };
        let index = read_json(&index)?;
        let places = index["weight_map"].as_object().ok_or("the index of its weights has no weight_map")?;
        let shards: BTreeSet<&str> = places.values().filter_map(Value::as_str).collect();
        return shards.into_iter().map(|shard| Ok(hub::fetch(source, shard)?)).collect();
    }
    // Asking for the usual file gives the reason, such as that the hub is not to be reached.
    Ok(vec![hub::fetch(source, FILES[0])?])
}

/// Each tensor is widened as it is read, so that no more than one is held twice.
fn read(path: &Path, tensors: &mut HashMap<String, Tensor>) -> Result<()> {
    if path.extension().is_some_and(|extension| extension == "safetensors") {
        // SAFETY: the file is mapped only while its tensors are copied out, and the hub's cache never rewrites one.
        let file = unsafe { MmapedSafetensors::new(path)? };
        for (name, _) in file.tensors() {
            add(tensors, &name, &file.load(&name, &Device::Cpu)?)?;
        }
    } else {
        // candle reads the pickle as data, and runs nothing that it names.
        let file = PthTensors::new(path, None)?;
        for name in file.tensor_infos().keys() {
            add(tensors, name, &file.get(name)?.ok_or("a tensor has no data")?)?;
        }
    }
    Ok(())
}

fn add(tensors: &mut HashMap<String, Tensor>, name: &str, tensor: &Tensor) -> Result<()> {
    if !FLOATS.contains(&tensor.dtype()) {
        return Err(format!("{name} is quantised, which cannot run in process").into());
    }
    // A model that was saved without its head has no prefix on its names.
    let name = if name == HEAD || name.starts_with("model.") { name.into() } else { format!("model.{name}") };
    if !name.ends_with(DERIVED) {
        tensors.insert(name, tensor.to_dtype(DType::F32)?.contiguous()?);
    }
    Ok(())
}

/// candle panics at a tensor that a layer lacks, and ignores one that it has no use for, such as a bias.
fn check(tensors: &HashMap<String, Tensor>, config: &Config) -> Result<()> {
    if config.num_hidden_layers > tensors.len() {
        return Err("its weights have fewer layers than config.json gives".into());
    }
    let shapes = shapes(config);
    if let Some(unused) = tensors.keys().filter(|name| !shapes.contains_key(*name)).min() {
        return Err(format!("its weights have {unused}, which a Llama model of this config does not").into());
    }
    for (name, shape) in shapes {
        let found = tensors.get(&name).ok_or_else(|| format!("its weights lack {name}"))?.dims();
        if found != shape {
            return Err(format!("{name} has the shape {found:?}, and config.json gives {shape:?}").into());
        }
    }
    Ok(())
}

fn shapes(config: &Config) -> BTreeMap<String, Vec<usize>> {
    let Config { hidden_size: hidden, intermediate_size: inner, vocab_size: words, .. } = *config;
    let key_value = hidden / config.num_attention_heads * config.num_key_value_heads;
    let of_each_layer = [
        ("input_layernorm", vec![hidden]),
        ("self_attn.q_proj", vec![hidden, hidden]),
        ("self_attn.k_proj", vec![key_value, hidden]),
        ("self_attn.v_proj", vec![key_value, hidden]),
        ("self_attn.o_proj", vec![hidden, hidden]),
        ("post_attention_layernorm", vec![hidden]),
        ("mlp.gate_proj", vec![inner, hidden]),
        ("mlp.up_proj", vec![inner, hidden]),
        ("mlp.down_proj", vec![hidden, inner]),
    ];
    let mut shapes = BTreeMap::new();
    shapes.insert(EMBEDDINGS.into(), vec![words, hidden]);
    shapes.insert("model.norm.weight".into(), vec![hidden]);
    if !config.tie_word_embeddings {
        shapes.insert(HEAD.into(), vec![words, hidden]);
    }
    for layer in 0..config.num_hidden_layers {
        for (name, shape) in &of_each_layer {
            shapes.insert(format!("model.layers.{layer}.{name}.weight"), shape.clone());
        }
    }
    shapes
}
