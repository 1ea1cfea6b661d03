//! A static encoder in the layout of a BERT model's folder, with a small vocabulary and random vectors.

use safetensors::{Dtype, tensor::TensorView};
use serde_json::{Value, json};
use std::{fs, path::Path};

const WIDTH: usize = 48;
const WORDS: &str = "what is the of times plus capital city country write a poem about sum and in reverse word translate \
    into french you are helpful assistant euros price how many file time read which planet un ##able ##ing ##ed 中 文 é";

pub fn write_encoder(folder: &Path) {
    let characters = ('!'..='~').filter(|c| !c.is_ascii_uppercase());
    let pieces = characters.flat_map(|c| [c.to_string(), format!("##{c}")]);
    let mut tokens: Vec<String> = WORDS.split_whitespace().chain(["[UNK]"]).map(Into::into).chain(pieces).collect();
    tokens.sort();
    tokens.dedup();
    let vocabulary: Value = tokens.iter().enumerate().map(|(id, token)| (token.clone(), json!(id))).collect();
    let tokenizer = json!({
        "version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "BertPreTokenizer"},
        "normalizer": {"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true,
            "strip_accents": null, "lowercase": true},
        "model": {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100, "vocab": vocabulary},
    });
    let mut state = 1_u64;
    let weights = (0..tokens.len() * WIDTH).flat_map(|_| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        ((state >> 40) as f32 / (1 << 24) as f32 - 0.5).to_le_bytes()
    });
    let weights: Vec<u8> = weights.collect();
    let table = TensorView::new(Dtype::F32, vec![tokens.len(), WIDTH], &weights).unwrap();
    fs::create_dir_all(folder).unwrap();
    fs::write(folder.join("tokenizer.json"), tokenizer.to_string()).unwrap();
    let file = safetensors::serialize([("embeddings.word_embeddings.weight", table)], None).unwrap();
    fs::write(folder.join("model.safetensors"), file).unwrap();
}
