//! A transformer encoder, run by fastembed on ONNX Runtime.

use super::{
    backend::{BackendError, Embedding, Fetch},
    runtime,
};
use fastembed::{
    EmbeddingModel, InitOptionsUserDefined, ModelInfo, Pooling, TextEmbedding, TokenizerFiles,
    UserDefinedEmbeddingModel,
};
use sha2::{Digest, Sha256};
use std::{
    fs,
    path::Path,
    sync::{Mutex, MutexGuard, PoisonError},
};
use tokenizers::{Encoding, Tokenizer};

/// Bounds the time that one text takes.
const MAX_TOKENS: usize = 128;
/// What is kept of each end of a longer text, which leaves room for the model's opening and closing tokens.
const TOKENS_AN_END: usize = MAX_TOKENS / 2 - 1;
/// Each session holds a copy of the model.
const MAX_SESSIONS: usize = 4;
/// Where a folder may keep its model, in order of preference.
const MODEL_FILES: [&str; 4] = ["model.onnx", "onnx/model.onnx", "model_quantized.onnx", "onnx/model_quantized.onnx"];

pub(super) struct TransformerEncoder {
    /// One thread each, so that texts are embedded side by side.
    sessions: Vec<Mutex<TextEmbedding>>,
    tokenizer: Box<Tokenizer>,
}

impl TransformerEncoder {
    /// With its fingerprint.
    pub fn load(name: &str, fetch: Fetch) -> Result<(Self, String), BackendError> {
        let model = read_model(name, fetch)?;
        let vocabulary = &model.tokenizer_files.tokenizer_file;
        // `from_bytes` is generic, and would have the whole parser compiled again for this crate.
        let mut tokenizer: Tokenizer = str::from_utf8(vocabulary)?.parse()?;
        tokenizer.with_padding(None).with_truncation(None)?;
        let hash = Sha256::new_with_prefix(vocabulary).chain_update(&model.onnx_file);
        let fingerprint = hex::encode(hash.finalize());

        let options = InitOptionsUserDefined::new()
            .with_max_length(MAX_TOKENS)
            .with_intra_threads(1)
            .with_environment(runtime::environment()?);
        let mut sessions = Vec::new();
        for _ in 0..rayon::current_num_threads().min(MAX_SESSIONS) {
            let session = TextEmbedding::try_new_from_user_defined(model.clone(), options.clone())?;
            sessions.push(Mutex::new(session));
        }
        Ok((Self { sessions, tokenizer: Box::new(tokenizer) }, fingerprint))
    }

    /// One text at a time: a quantised model's vectors shift with the other texts of a batch.
    pub fn embed(&self, text: &str) -> Result<Embedding, BackendError> {
        let encoding = self.tokenizer.encode(text, false)?;
        let shortened = both_ends(text, &encoding);
        let input = shortened.as_deref().unwrap_or(text);
        let mut vectors = self.session_for(text).embed([input], None)?;
        let vector = vectors.pop().ok_or("the model gave no vector")?;
        Ok(Embedding { vector, tokens: encoding.get_ids().to_vec() })
    }

    /// An idle session if there is one. Otherwise the lengths of the texts spread the waiting over all.
    fn session_for(&self, text: &str) -> MutexGuard<'_, TextEmbedding> {
        for session in &self.sessions {
            if let Ok(idle) = session.try_lock() {
                return idle;
            }
        }
        let busy = &self.sessions[text.len() % self.sessions.len()];
        busy.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The start and the end of a text that is too long. The library would cut off the end, which is where the question
/// tends to be.
fn both_ends(text: &str, encoding: &Encoding) -> Option<String> {
    let offsets = encoding.get_offsets();
    if offsets.len() <= 2 * TOKENS_AN_END {
        return None;
    }
    let (_, head_end) = offsets[TOKENS_AN_END - 1];
    let (tail_start, _) = offsets[offsets.len() - TOKENS_AN_END];
    let head = text.get(..head_end)?;
    let tail = text.get(tail_start..)?;
    Some(format!("{head} {tail}"))
}

/// A model that fastembed knows, by its own name or the hub's, or else the one in the folder `name`.
fn read_model(name: &str, fetch: Fetch) -> Result<UserDefinedEmbeddingModel, BackendError> {
    let known = TextEmbedding::list_supported_models();
    let by_name = known.iter().find(|info| fastembed_name(info).eq_ignore_ascii_case(name));
    let by_hub_name = known.iter().find(|info| info.model_code.eq_ignore_ascii_case(name));
    if let Some(info) = by_name.or(by_hub_name) {
        return read_known_model(info, fetch);
    }
    for file in MODEL_FILES {
        if Path::new(name).join(file).is_file() {
            return Ok(read_files(name, file, fetch)?.with_pooling(Pooling::Mean));
        }
    }
    let mut names: Vec<String> = known.iter().map(fastembed_name).collect();
    names.sort();
    Err(format!("it is neither a folder with model.onnx nor one of {}", names.join(", ")).into())
}

fn fastembed_name(info: &ModelInfo<EmbeddingModel>) -> String {
    format!("{:?}", info.model)
}

fn read_known_model(info: &ModelInfo<EmbeddingModel>, fetch: Fetch) -> Result<UserDefinedEmbeddingModel, BackendError> {
    let pooling = TextEmbedding::get_default_pooling_method(&info.model).unwrap_or(Pooling::Mean);
    let mut model = read_files(&info.model_code, &info.model_file, fetch)?.with_pooling(pooling);
    model.output_key = info.output_key.clone();
    for path in &info.additional_files {
        let file_name = path.rsplit('/').next().unwrap_or(path);
        let content = read(&info.model_code, path, fetch)?;
        model = model.with_external_initializer(file_name.into(), content);
    }
    Ok(model)
}

fn read_files(source: &str, model_file: &str, fetch: Fetch) -> Result<UserDefinedEmbeddingModel, BackendError> {
    let tokenizer = TokenizerFiles {
        tokenizer_file: read(source, "tokenizer.json", fetch)?,
        config_file: read(source, "config.json", fetch)?,
        special_tokens_map_file: read(source, "special_tokens_map.json", fetch)?,
        tokenizer_config_file: read(source, "tokenizer_config.json", fetch)?,
    };
    Ok(UserDefinedEmbeddingModel::new(read(source, model_file, fetch)?, tokenizer))
}

fn read(source: &str, file: &str, fetch: Fetch) -> Result<Vec<u8>, BackendError> {
    let path = fetch(source, file)?;
    Ok(fs::read(path)?)
}
