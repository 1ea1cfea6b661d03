//! Text generation with a Llama-family model in candle.

use super::checkpoint::{ChatTemplate, Checkpoint, Result, Turn};
use atlas_router_core::{Chunk, Delta, Failure, FailureKind, FinishReason, Message, Prompt, ReportedUsage};
use candle_core::{DType, Device, Tensor};
use candle_transformers::{
    generation::LogitsProcessor,
    models::llama::{Cache, Llama},
};
use futures::channel::mpsc::UnboundedSender;
use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};
use tokenizers::Tokenizer;

/// On a CPU, this many take some tens of seconds.
pub(crate) const LOCAL_OUTPUT_TOKENS: u32 = 256;
/// A long prompt is read in pieces, so that cancellation is seen soon and attention's memory stays small.
const PREFILL_PIECE: usize = 128;
/// One for each built-in tool, and some to spare for callers' system prompts.
const PREAMBLES_KEPT: usize = 4;
/// No vocabulary has longer tokens on average, so a larger prompt is refused without being tokenised.
const MOST_BYTES_PER_TOKEN: usize = 32;
/// Put inside text that spells a control token, it changes the tokens and not the look.
const ZERO_WIDTH_SPACE: char = '\u{200b}';

pub(super) struct Job {
    pub prompt: Prompt,
    /// How many of its first messages recur in other prompts, and so are worth keeping once read.
    pub preamble: usize,
    /// Set once the prompt is accepted.
    pub billable: Arc<AtomicBool>,
    /// Unbounded so that a slow reader cannot hold up the thread. The model's window bounds what it can hold.
    pub chunks: UnboundedSender<std::result::Result<Chunk, Failure>>,
}

pub(super) struct Generator {
    model: Llama,
    /// In tokens, for a prompt and its reply together.
    window: usize,
    tokenizer: Tokenizer,
    template: ChatTemplate,
    end_tokens: Vec<u32>,
    empty_cache: Cache,
    /// The newest first.
    preambles: VecDeque<ReadPreamble>,
}

/// The model's memory of the tokens that it has read.
#[derive(Clone)]
struct Prefix {
    cache: Cache,
    length: usize,
}

struct ReadPreamble {
    tokens: Vec<u32>,
    prefix: Prefix,
}

impl Generator {
    pub fn load(source: &str) -> Result<Self> {
        let Checkpoint { model, config, tokenizer, template, end_tokens } = Checkpoint::load(source)?;
        Ok(Self {
            model,
            window: config.max_position_embeddings,
            tokenizer,
            template,
            end_tokens,
            empty_cache: Cache::new(true, DType::F32, &config, &Device::Cpu)?,
            preambles: VecDeque::new(),
        })
    }

    pub fn run(&mut self, job: &Job) -> Result<()> {
        let prompt = self.encode(&job.prompt.messages, true)?;
        job.billable.store(true, Relaxed);
        let mut prefix = self.read_preamble(job, &prompt)?;
        let logits = self.read(job, &prompt[prefix.length..], &mut prefix)?;
        self.write_reply(job, prefix, logits)
    }

    /// Sends a chunk for each token. `prefix` holds the whole prompt, and `logits` are for the token after it.
    fn write_reply(&self, job: &Job, mut prefix: Prefix, mut logits: Tensor) -> Result<()> {
        let parameters = &job.prompt.parameters;
        let input_tokens = prefix.length;
        let room = self.window - input_tokens;
        let asked = parameters.max_output_tokens.unwrap_or(LOCAL_OUTPUT_TOKENS) as usize;
        let limit = asked.min(room);

        let mut sampler = LogitsProcessor::new(rand::random(), parameters.temperature, None);
        let mut decoder = self.tokenizer.decode_stream(true);
        let mut text = StoppableText { stops: &parameters.stop, held: String::new() };
        for written in 1..=limit {
            let token = sampler.sample(&logits)?;
            let ends_turn = self.end_tokens.contains(&token);
            // Some tokenisers do not mark an added end token as special, and would spell it out.
            let is_marker = ends_turn && self.tokenizer.get_added_tokens_decoder().contains_key(&token);
            let decoded = if is_marker { String::new() } else { decoder.step(token)?.unwrap_or_default() };
            let (mut piece, stopped) = text.push(&decoded);
            let finish_reason = if stopped || ends_turn {
                Some(FinishReason::Stop)
            } else if written == limit {
                Some(FinishReason::Length)
            } else {
                None
            };
            let is_last = finish_reason.is_some();
            if is_last {
                piece.push_str(&text.held);
            }
            let usage = ReportedUsage {
                input_tokens: Some(input_tokens as u64),
                output_tokens: Some(written as u64),
                ..ReportedUsage::default()
            };
            let mut chunk = Chunk { usage: Some(usage), finish_reason, ..Chunk::default() };
            chunk.write(Delta::Text, piece);
            job.chunks.unbounded_send(Ok(chunk))?;
            if is_last {
                break;
            }
            logits = self.read(job, &[token], &mut prefix)?;
        }
        Ok(())
    }

    /// The tokens of the messages, if they leave room in the model's window.
    fn encode(&self, messages: &[Message], for_reply: bool) -> Result<Vec<u32>> {
        let text = self.render(messages, for_reply)?;
        let window = self.window;
        if text.len() > window * MOST_BYTES_PER_TOKEN {
            return Err(too_long(text.len(), "bytes", window).into());
        }
        let tokens = self.tokenizer.encode_fast(text, false)?.get_ids().to_vec();
        if tokens.len() >= window {
            return Err(too_long(tokens.len(), "tokens", window).into());
        }
        Ok(tokens)
    }

    /// The messages in the model's chat template. With `for_reply`, it ends by opening the model's own turn.
    fn render(&self, messages: &[Message], for_reply: bool) -> Result<String> {
        let mut turns = Vec::new();
        for message in messages {
            let role = if message.is_instruction() { "system" } else { message.role.label() };
            let content = self.without_control_tokens(&message.text());
            turns.push(Turn { role, content });
        }
        Ok(self.template.render(&turns, for_reply)?)
    }

    /// Breaks up text that spells a control token, so that a message cannot end its own turn.
    fn without_control_tokens(&self, text: &str) -> String {
        let added = self.tokenizer.get_added_vocabulary().get_added_tokens_decoder();
        let mut text = text.to_owned();
        for token in added.values().filter(|token| token.special) {
            let (first, rest) = token.content.split_at(token.content.ceil_char_boundary(1));
            text = text.replace(&token.content, &format!("{first}{ZERO_WIDTH_SPACE}{rest}"));
        }
        text
    }

    /// The prompt's preamble, read now or kept from before. It is empty if the prompt has none that can be reused.
    fn read_preamble(&mut self, job: &Job, prompt: &[u32]) -> Result<Prefix> {
        let mut prefix = Prefix { cache: self.empty_cache.clone(), length: 0 };
        if job.preamble == 0 {
            return Ok(prefix);
        }
        // A template may refuse a conversation that has no question yet.
        let tokens = self.encode(&job.prompt.messages[..job.preamble], false).unwrap_or_default();
        if tokens.is_empty() || tokens.len() == prompt.len() || !prompt.starts_with(&tokens) {
            return Ok(prefix);
        }
        if let Some(kept) = self.preambles.iter().find(|kept| kept.tokens == tokens) {
            return Ok(kept.prefix.clone());
        }
        self.read(job, &tokens, &mut prefix)?;
        self.preambles.truncate(PREAMBLES_KEPT - 1);
        self.preambles.push_front(ReadPreamble { tokens, prefix: prefix.clone() });
        Ok(prefix)
    }

    /// Feeds tokens to the model after `prefix`, which grows by them, and returns its logits for the next.
    fn read(&self, job: &Job, tokens: &[u32], prefix: &mut Prefix) -> Result<Tensor> {
        let mut logits = None;
        for piece in tokens.chunks(PREFILL_PIECE) {
            if job.chunks.is_closed() {
                return Err("the caller has left".into());
            }
            let input = Tensor::new(piece, &Device::Cpu)?.unsqueeze(0)?;
            logits = Some(self.model.forward(&input, prefix.length, &mut prefix.cache)?);
            prefix.length += piece.len();
        }
        let logits = logits.ok_or("the chat template gave an empty prompt")?;
        Ok(logits.squeeze(0)?)
    }
}

fn too_long(size: usize, unit: &str, window: usize) -> Failure {
    FailureKind::TooLong.because(format!("the prompt has {size} {unit}, and the model's window is {window} tokens"))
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
        let first_stop = self.stops.iter().filter_map(|stop| text.find(stop)).min();
        if let Some(start) = first_stop {
            text.truncate(start);
            return (text, true);
        }
        if let Some(start) = self.start_of_unfinished_stop(&text) {
            self.held = text.split_off(start);
        }
        (text, false)
    }

    /// The earliest place from which the rest of the text could grow into a stop sequence.
    fn start_of_unfinished_stop(&self, text: &str) -> Option<usize> {
        let mut places = text.char_indices().map(|(at, _)| at);
        places.find(|at| self.stops.iter().any(|stop| stop.starts_with(&text[*at..])))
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
