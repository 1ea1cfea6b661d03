//! Text generation with a Llama-family model in candle.

use crate::hub;
use atlas_router_core::{Chunk, Failure, FailureKind, FinishReason, Message, Prompt, ReportedUsage};
use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::{
    generation::LogitsProcessor,
    models::llama::{Cache, Config, Llama, LlamaConfig, LlamaEosToks},
};
use futures::channel::mpsc::UnboundedSender;
use serde_json::{Value, json};
use std::{
    collections::VecDeque,
    fs,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};
use tokenizers::Tokenizer;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// On a CPU, this many take some tens of seconds.
const DEFAULT_OUTPUT_TOKENS: usize = 256;
/// A long prompt is read in pieces, so that cancellation is seen soon and attention's memory stays small.
const PREFILL_PIECE: usize = 128;
/// One for each built-in tool, and some to spare for callers' system prompts.
const PREAMBLES_KEPT: usize = 4;
/// No vocabulary has longer tokens on average, so a larger prompt is refused without being tokenised.
const MOST_BYTES_PER_TOKEN: usize = 32;

pub(super) struct Job {
    pub prompt: Prompt,
    pub preamble: usize,
    pub billable: Arc<AtomicBool>,
    /// Unbounded so that a slow reader cannot hold up the thread. The model's window bounds what it can hold.
    pub chunks: UnboundedSender<std::result::Result<Chunk, Failure>>,
}

pub(super) struct Generator {
    model: Llama,
    config: Config,
    tokenizer: Tokenizer,
    template: String,
    template_tokens: [Value; 2],
    empty_cache: Cache,
    preambles: VecDeque<(Vec<u32>, Cache)>,
}

impl Generator {
    pub fn load(source: &str) -> Result<Self> {
        let config: LlamaConfig = serde_json::from_slice(&fs::read(hub::fetch(source, "config.json")?)?)?;
        let config = config.into_config(false);
        let chat: Value = serde_json::from_slice(&fs::read(hub::fetch(source, "tokenizer_config.json")?)?)?;
        let template = chat["chat_template"].as_str().ok_or("tokenizer_config.json has no chat_template")?.to_owned();
        let tokenizer = Tokenizer::from_file(hub::fetch(source, "tokenizer.json")?)?;
        let weights = hub::fetch(source, "model.safetensors")?;
        // SAFETY: the file is mapped only while its tensors are copied out, and the hub's cache never rewrites one.
        let weights = unsafe { VarBuilder::from_mmaped_safetensors(&[weights], DType::F32, &Device::Cpu)? };
        Ok(Self {
            model: Llama::load(weights, &config)?,
            empty_cache: Cache::new(true, DType::F32, &config, &Device::Cpu)?,
            template_tokens: [chat["bos_token"].clone(), chat["eos_token"].clone()],
            preambles: VecDeque::new(),
            config,
            tokenizer,
            template,
        })
    }

    pub fn run(&mut self, job: &Job) -> Result<()> {
        let parameters = &job.prompt.parameters;
        let prompt = self.encode(&job.prompt.messages, true)?;
        job.billable.store(true, Relaxed);
        let room = self.config.max_position_embeddings - prompt.len();
        let limit = parameters.max_output_tokens.map_or(DEFAULT_OUTPUT_TOKENS, |limit| limit as usize).min(room);
        let (mut read, mut cache) = self.resume(job, &prompt)?;
        let mut logits = self.read(job, &prompt[read..], read, &mut cache)?;
        read = prompt.len();

        let mut sampler = LogitsProcessor::new(rand::random(), parameters.temperature, None);
        let mut decoder = self.tokenizer.decode_stream(true);
        let mut text = StoppableText { stops: &parameters.stop, held: String::new() };
        for written in 1..=limit {
            let token = sampler.sample(&logits)?;
            let (mut piece, stopped) = text.push(&decoder.step(token)?.unwrap_or_default());
            let finish_reason = if stopped || self.ends_turn(token) {
                Some(FinishReason::Stop)
            } else {
                (written == limit).then_some(FinishReason::Length)
            };
            let is_last = finish_reason.is_some();
            if is_last {
                piece.push_str(&text.held);
            }
            let usage = ReportedUsage {
                input_tokens: Some(prompt.len() as u64),
                output_tokens: Some(written as u64),
                ..ReportedUsage::default()
            };
            job.chunks.unbounded_send(Ok(Chunk {
                text: piece,
                usage: Some(usage),
                finish_reason,
                ..Chunk::default()
            }))?;
            if is_last {
                break;
            }
            logits = self.read(job, &[token], read, &mut cache)?;
            read += 1;
        }
        Ok(())
    }

    fn encode(&self, messages: &[Message], for_reply: bool) -> Result<Vec<u32>> {
        let turn = |message: &Message| {
            let role = if message.is_instruction() { "system" } else { message.role.label() };
            json!({"role": role, "content": self.without_control_tokens(&message.text())})
        };
        let [bos_token, eos_token] = &self.template_tokens;
        let messages: Vec<Value> = messages.iter().map(turn).collect();
        let context = minijinja::context! { messages, add_generation_prompt => for_reply, bos_token, eos_token };
        let text = minijinja::Environment::new().render_str(&self.template, context)?;
        let window = self.config.max_position_embeddings;
        let too_long = |size: String| {
            FailureKind::TooLong
                .because(format!("the prompt has {size}, and the model's window is {window} tokens"))
                .into()
        };
        if text.len() > window * MOST_BYTES_PER_TOKEN {
            return Err(too_long(format!("{} bytes", text.len())));
        }
        let tokens = self.tokenizer.encode_fast(text, false)?.get_ids().to_vec();
        if tokens.len() < window { Ok(tokens) } else { Err(too_long(format!("{} tokens", tokens.len()))) }
    }

    /// Breaks up text that spells a control token, so that a message cannot end its own turn.
    fn without_control_tokens(&self, text: &str) -> String {
        let added = self.tokenizer.get_added_vocabulary().get_added_tokens_decoder();
        added.values().filter(|token| token.special).fold(text.to_owned(), |text, token| {
            let (first, rest) = token.content.split_at(token.content.ceil_char_boundary(1));
            text.replace(&token.content, &format!("{first}\u{200b}{rest}"))
        })
    }

    /// How many tokens of the prompt are its preamble, and the cache after reading them.
    fn resume(&mut self, job: &Job, prompt: &[u32]) -> Result<(usize, Cache)> {
        let preamble = match job.preamble {
            0 => Vec::new(),
            count => self.encode(&job.prompt.messages[..count], false)?,
        };
        let mut cache = self.empty_cache.clone();
        if preamble.is_empty() || preamble.len() == prompt.len() || !prompt.starts_with(&preamble) {
            return Ok((0, cache));
        }
        match self.preambles.iter().find(|(tokens, _)| *tokens == preamble) {
            Some((_, kept)) => cache = kept.clone(),
            None => {
                self.read(job, &preamble, 0, &mut cache)?;
                self.preambles.truncate(PREAMBLES_KEPT - 1);
                self.preambles.push_front((preamble.clone(), cache.clone()));
            }
        }
        Ok((preamble.len(), cache))
    }

    /// Feeds tokens to the model, and returns its logits for the next.
    fn read(&self, job: &Job, tokens: &[u32], mut position: usize, cache: &mut Cache) -> Result<Tensor> {
        let mut logits = None;
        for piece in tokens.chunks(PREFILL_PIECE) {
            if job.chunks.is_closed() {
                return Err("the caller has left".into());
            }
            logits = Some(self.model.forward(&Tensor::new(piece, &Device::Cpu)?.unsqueeze(0)?, position, cache)?);
            position += piece.len();
        }
        Ok(logits.ok_or("the chat template gave an empty prompt")?.squeeze(0)?)
    }

    fn ends_turn(&self, token: u32) -> bool {
        match &self.config.eos_token_id {
            Some(LlamaEosToks::Single(end)) => *end == token,
            Some(LlamaEosToks::Multiple(ends)) => ends.contains(&token),
            None => false,
        }
    }
}

/// Holds back text that may turn out to be the start of a stop sequence.
struct StoppableText<'a> {
    stops: &'a [String],
    held: String,
}

impl StoppableText<'_> {
    /// The text that is now safe to send, and whether a stop sequence has come.
    fn push(&mut self, piece: &str) -> (String, bool) {
        let mut text = std::mem::take(&mut self.held) + piece;
        if let Some(stop) = self.stops.iter().filter_map(|stop| text.find(stop)).min() {
            text.truncate(stop);
            return (text, true);
        }
        let doubtful = text.char_indices().find(|(at, _)| self.stops.iter().any(|stop| stop.starts_with(&text[*at..])));
        self.held = text.split_off(doubtful.map_or(text.len(), |(at, _)| at));
        (text, false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stop_sequence_is_found_across_tokens_and_never_sent() {
        let mut text = StoppableText { stops: &["END".into()], held: String::new() };
        let sent = ["é E", "L", " E", "N", "D more"].map(|piece| text.push(piece));
        let expected = [("é ", false), ("EL", false), (" ", false), ("", false), ("", true)];
        assert_eq!(sent, expected.map(|(text, stopped)| (text.to_owned(), stopped)));
    }
}
