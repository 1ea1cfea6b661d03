//! Whether a prompt fits a context window. Some servers cut one that does not, and say nothing.

use crate::{
    Dialect, Json, Message, Part, Prompt, Text,
    conversation::{ATTACHMENT_TOKENS, is_media},
};
use std::cell::OnceCell;

/// About what a chat template puts around each message.
pub const TOKENS_PER_MESSAGE: u64 = 4;
/// Files that are given by their address may fill a window unseen. No common window is larger.
pub const LARGEST_WINDOW: u64 = 1 << 20;
/// gpt-4o-mini counts a large picture as nearly this many.
const MOST_IMAGE_TOKENS: u64 = 50_000;
/// No other hosted model counts more, and that one charges very little for each.
const LARGE_IMAGE_TOKENS: u64 = 10_000;
/// No tokeniser packs text much tighter than this, so a prompt that is longer still is not worth counting.
const MOST_BYTES_PER_TOKEN: u64 = 12;
/// A word of up to this many letters is usually one token, and a longer one has a token for every few more.
const LETTERS_IN_A_FIRST_TOKEN: u64 = 6;
const LETTERS_IN_A_LATER_TOKEN: u64 = 3;
/// Text that is not made of words, such as a hash or a gene, has a token for about this many letters.
const LETTERS_IN_A_TOKEN_OF_NOISE: u64 = 2;
/// A longer run of letters is no word.
const LONGEST_WORD: u64 = 16;
/// Tokenisers have tokens for indentation of at least this depth.
const SPACES_IN_A_TOKEN: u64 = 8;

/// A prompt's size. It is counted with care only for a window whose edge is near, and only once.
pub struct PromptSize<'a> {
    prompt: &'a Prompt,
    text_bytes: u64,
    /// Of the template, the attachments and any unknown fields beside them.
    other_tokens: u64,
    text_tokens: OnceCell<u64>,
}

impl<'a> PromptSize<'a> {
    pub fn of(prompt: &'a Prompt) -> Self {
        let text_bytes = texts(prompt).map(|text| text.as_written().len() as u64).sum();
        let attachments: usize = prompt.messages.iter().map(|message| message.attachments()).sum();
        let read_in_parts = prompt.messages.iter().filter(|turn| read_whole(turn).is_none());
        let unread_tokens: u64 = read_in_parts.map(Message::unread_tokens).sum();
        let template_tokens = TOKENS_PER_MESSAGE * prompt.messages.len() as u64;
        let other_tokens = template_tokens + ATTACHMENT_TOKENS * attachments as u64 + unread_tokens;
        Self { prompt, text_bytes, other_tokens, text_tokens: OnceCell::new() }
    }

    /// How many of `wanted` more tokens fit in `window` after the prompt.
    pub fn room(&self, window: u64, wanted: u64) -> u64 {
        // A token holds at least a byte.
        if self.text_bytes + self.other_tokens + wanted <= window {
            return wanted;
        }
        wanted.min(window.saturating_sub(self.tokens_for(window)))
    }

    /// The most tokens that any model can make of the prompt. It takes no careful count.
    pub fn most_tokens(&self) -> u64 {
        self.text_bytes + self.other_tokens + self.unseen_tokens(MOST_IMAGE_TOKENS)
    }

    /// The careful count, with each picture as a large one and each file as a whole window.
    pub fn likely_most_tokens(&self) -> u64 {
        self.tokens_for(u64::MAX) + self.unseen_tokens(LARGE_IMAGE_TOKENS)
    }

    fn unseen_tokens(&self, image_tokens: u64) -> u64 {
        let parts = self.prompt.messages.iter().flat_map(|message| &message.parts);
        let tokens = parts.map(|part| match part {
            Part::Text(_) => 0,
            Part::Image(_) => image_tokens,
            Part::Unknown(unknown) if is_media(&unknown.json) => LARGEST_WINDOW,
            Part::Unknown(unknown) => unknown.json.as_str().len() as u64,
        });
        tokens.sum()
    }

    /// The prompt's tokens, as exactly as a comparison with `window` needs them.
    pub fn tokens_for(&self, window: u64) -> u64 {
        let least = self.text_bytes / MOST_BYTES_PER_TOKEN;
        if least > window {
            return least + self.other_tokens;
        }
        let count = || texts(self.prompt).map(|text| careful_tokens(&text.to_str())).sum();
        self.text_tokens.get_or_init(count) + self.other_tokens
    }
}

/// All the text that a model reads.
fn texts(prompt: &Prompt) -> impl Iterator<Item = Text> {
    let turns = prompt.messages.iter().flat_map(texts_of_turn);
    let format = prompt.parameters.response_format.iter().map(|format| format.json.clone());
    let schemas = prompt.parameters.tools.iter().map(|tool| tool.json()).chain(format);
    turns.chain(schemas.map(|schema| schema.into_source()))
}

/// The turn as it was written, if it has text outside its parts and nothing that is not text.
fn read_whole(message: &Message) -> Option<&Json> {
    let is_all_text = || !message.has_media() && message.reasoning.iter().all(|own| own.dialect == Dialect::Chat);
    message.chat_original().filter(|_| message.unread_tokens() > 0 && is_all_text())
}

fn texts_of_turn(message: &Message) -> Vec<Text> {
    if let Some(original) = read_whole(message) {
        return vec![original.clone().into_source()];
    }
    let parts = message.parts.iter().filter_map(|part| match part {
        Part::Text(text) => Some(text.clone()),
        Part::Image(_) | Part::Unknown(_) => None,
    });
    let calls = message.tool_calls.iter().flat_map(|call| [call.name.clone(), call.arguments.clone()]);
    parts.chain(calls).collect()
}

/// An estimate that errs high, for tokenisers that give each digit and most signs a token of their own.
pub fn careful_tokens(text: &str) -> u64 {
    let bytes = text.as_bytes();
    let run_from = |at: usize, belongs: fn(&u8) -> bool| bytes[at..].iter().take_while(|byte| belongs(byte)).count();
    let mut tokens = 0;
    let mut at = 0;
    while let Some(first) = bytes.get(at) {
        let (length, cost) = match first {
            b'a'..=b'z' | b'A'..=b'Z' => {
                let capitals = run_from(at, u8::is_ascii_uppercase);
                let length = capitals + run_from(at + capitals, u8::is_ascii_lowercase);
                let is_inside_a_word = at > 0 && bytes[at - 1].is_ascii_alphanumeric();
                // Few English words end so, and a tokeniser that was made for English cuts other words finely.
                let is_foreign = length > 3 && matches!(bytes[at + length - 1], b'a' | b'i' | b'o' | b'u');
                (length, tokens_of_letters(length as u64, capitals > 1 || is_inside_a_word || is_foreign))
            }
            b' ' => {
                let length = run_from(at, |byte| *byte == b' ');
                // The last space joins the token that follows, unless that is a digit.
                let stands_alone = bytes.get(at + length).is_some_and(u8::is_ascii_digit);
                (length, (length as u64 - 1).div_ceil(SPACES_IN_A_TOKEN) + u64::from(stands_alone))
            }
            0x00..=0x7f => (1, 1),
            // The first byte of a character gives its length. Rare scripts take a token for nearly every byte.
            0x80..=0xdf => (2, 1),
            0xe0..=0xef => (3, 2),
            0xf0.. => (4, 3),
        };
        at += length;
        tokens += cost;
    }
    tokens
}

fn tokens_of_letters(letters: u64, is_unusual: bool) -> u64 {
    if is_unusual || letters > LONGEST_WORD {
        return letters.div_ceil(LETTERS_IN_A_TOKEN_OF_NOISE);
    }
    1 + letters.saturating_sub(LETTERS_IN_A_FIRST_TOKEN).div_ceil(LETTERS_IN_A_LATER_TOKEN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_leave_less_room_than_prose_of_the_same_length() {
        let room = |text: &str| PromptSize::of(&Prompt::from_query(text.repeat(100))).room(1000, 700);
        assert_eq!([room("the "), room("the big cat "), room("1024,3.5,77\n")], [700, 696, 0]);
    }
}
