//! A transformer encoder, run by fastembed on ONNX Runtime.

use super::{Embedding, Fetch, LoadError, runtime};
use fastembed::{InitOptionsUserDefined, Pooling, TextEmbedding, TokenizerFiles, UserDefinedEmbeddingModel};
use sha2::{Digest, Sha256};
use std::{
    fs,
    path::Path,
    sync::{Mutex, PoisonError},
};
use tokenizers::Tokenizer;

const MAX_TOKENS: usize = 128;
const MAX_SESSIONS: usize = 4;

pub(super) struct TransformerEncoder {
    /// One thread each, so that texts are embedded side by side.
    sessions: Vec<Mutex<TextEmbedding>>,
    tokenizer: Box<Tokenizer>,
}

impl TransformerEncoder {
    pub fn load(name: &str, fetch: Fetch) -> Result<(Self, String), LoadError> {
        let model = read_model(name, fetch)?;
        let mut tokenizer = Tokenizer::from_bytes(&model.tokenizer_files.tokenizer_file)?;
        tokenizer.with_padding(None).with_truncation(None)?;
        let hash = Sha256::new_with_prefix(&model.tokenizer_files.tokenizer_file).chain_update(&model.onnx_file);
        let options = InitOptionsUserDefined::new().with_max_length(MAX_TOKENS).with_intra_threads(1);
        let options = options.with_environment(runtime::environment()?);
        let session = |_| TextEmbedding::try_new_from_user_defined(model.clone(), options.clone()).map(Mutex::new);
        let sessions = (0..rayon::current_num_threads().min(MAX_SESSIONS)).map(session).collect::<Result<_, _>>()?;
        Ok((Self { sessions, tokenizer: Box::new(tokenizer) }, hex::encode(hash.finalize())))
    }

    /// One text at a time: a quantised model's vectors shift with the other texts of a batch.
    pub fn embed(&self, text: &str) -> Result<Embedding, LoadError> {
        let encoding = self.tokenizer.encode(text, false)?;
        let (offsets, half) = (encoding.get_offsets(), MAX_TOKENS / 2 - 1);
        // The library would cut off the end, which is where the question tends to be.
        let both_ends = (offsets.len() > 2 * half).then(|| {
            Some(format!("{} {}", text.get(..offsets[half - 1].1)?, text.get(offsets[offsets.len() - half].0..)?))
        });
        let idle = self.sessions.iter().find_map(|session| session.try_lock().ok());
        let any = &self.sessions[text.len() % self.sessions.len()];
        let mut session = idle.unwrap_or_else(|| any.lock().unwrap_or_else(PoisonError::into_inner));
        let vector = session.embed([both_ends.flatten().as_deref().unwrap_or(text)], None)?.pop();
        Ok(Embedding { vector: vector.ok_or("the model gave no vector")?, tokens: encoding.get_ids().to_vec() })
    }
}

fn read_model(name: &str, fetch: Fetch) -> Result<UserDefinedEmbeddingModel, LoadError> {
    let known = TextEmbedding::list_supported_models();
    let by_name = known.iter().find(|info| format!("{:?}", info.model).eq_ignore_ascii_case(name));
    let info = by_name.or_else(|| known.iter().find(|info| info.model_code.eq_ignore_ascii_case(name)));
    let in_folder = ["model.onnx", "onnx/model.onnx", "model_quantized.onnx", "onnx/model_quantized.onnx"];
    let (source, file) = match (info, in_folder.iter().find(|file| Path::new(name).join(file).is_file())) {
        (Some(info), _) => (info.model_code.as_str(), info.model_file.as_str()),
        (None, Some(file)) => (name, *file),
        (None, None) => {
            let names: Vec<_> = known.iter().map(|info| format!("{:?}", info.model)).collect();
            return Err(format!("it is neither a folder with model.onnx nor one of {}", names.join(", ")).into());
        }
    };
    let read = |file: &str| Ok::<_, LoadError>(fs::read(fetch(source, file)?)?);
    let tokenizer = TokenizerFiles {
        tokenizer_file: read("tokenizer.json")?,
        config_file: read("config.json")?,
        special_tokens_map_file: read("special_tokens_map.json")?,
        tokenizer_config_file: read("tokenizer_config.json")?,
    };
    let pooling = info.and_then(|info| TextEmbedding::get_default_pooling_method(&info.model)).unwrap_or(Pooling::Mean);
    let mut model = UserDefinedEmbeddingModel::new(read(file)?, tokenizer).with_pooling(pooling);
    model.output_key = info.and_then(|info| info.output_key.clone());
    for extra in info.into_iter().flat_map(|info| &info.additional_files) {
        model = model.with_external_initializer(extra.rsplit('/').next().unwrap_or(extra).into(), read(extra)?);
    }
    Ok(model)
}
