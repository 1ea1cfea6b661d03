//! BERT's tokeniser, with a fast way through ASCII. Other text is normalised and split by the `tokenizers` crate.

use super::backend::BackendError;
use foldhash::HashMap;
use serde::Deserialize;
use tokenizers::{
    NormalizedString, Normalizer, OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer,
    normalizers::BertNormalizer, pre_tokenizers::bert::BertPreTokenizer,
};

/// As in BERT, a longer word is one unknown token.
const MAX_WORD_CHARS: usize = 100;
/// Pieces up to this long are looked up as one integer.
const PACKED_BYTES: usize = size_of::<u64>();
/// A low guess, so that the list of tokens seldom has to grow.
const BYTES_A_TOKEN: usize = 3;
/// Room for a text so short that the guess gives next to none.
const SPARE_TOKENS: usize = 4;

pub(super) struct WordPiece {
    normalizer: BertNormalizer,
    /// The pieces that start a word.
    starts: Pieces,
    /// The pieces that follow another, without their prefix.
    continuations: Pieces,
    pub unknown: u32,
}

/// The id of each piece.
#[derive(Default)]
struct Pieces {
    /// By the piece's bytes, packed.
    short: HashMap<u64, u32>,
    long: HashMap<Box<[u8]>, u32>,
    /// In bytes.
    longest: usize,
}

/// What is needed of `tokenizer.json`.
#[derive(Deserialize)]
struct File {
    normalizer: BertNormalizer,
    model: Model,
}

#[derive(Deserialize)]
struct Model {
    unk_token: String,
    continuing_subword_prefix: String,
    vocab: std::collections::HashMap<String, u32>,
}

impl WordPiece {
    pub fn parse(json: &[u8]) -> Result<Self, BackendError> {
        let File { normalizer, model } =
            serde_json::from_slice(json).map_err(|error| format!("tokenizer.json is not BERT's WordPiece: {error}"))?;
        let mut starts = Pieces::default();
        let mut continuations = Pieces::default();
        for (token, id) in &model.vocab {
            match token.strip_prefix(&model.continuing_subword_prefix) {
                Some(rest) => continuations.insert(rest.as_bytes(), *id),
                None => starts.insert(token.as_bytes(), *id),
            }
        }
        let unknown = *model.vocab.get(&model.unk_token).ok_or("the vocabulary lacks its unknown token")?;
        Ok(Self { normalizer, starts, continuations, unknown })
    }

    pub fn largest_id(&self) -> u32 {
        self.starts.ids().chain(self.continuations.ids()).max().unwrap_or(0)
    }

    pub fn tokenize(&self, text: &str) -> Vec<u32> {
        let mut tokens = Vec::with_capacity(text.len() / BYTES_A_TOKEN + SPARE_TOKENS);
        let folded = if self.normalizer.lowercase { text.to_ascii_lowercase() } else { text.to_owned() };
        let bytes = folded.as_bytes();
        // A stretch runs from one white space to the next. Punctuation splits it into words.
        let mut stretch_start = 0;
        let mut tokens_before_stretch = 0;
        let mut word_start = 0;
        let mut at = 0;
        while let Some(&byte) = bytes.get(at) {
            at += 1;
            if byte.is_ascii_alphanumeric() {
                continue;
            }
            if is_space(byte) {
                self.push_word(&bytes[word_start..at - 1], &mut tokens);
                stretch_start = at;
                tokens_before_stretch = tokens.len();
            } else if byte.is_ascii_punctuation() {
                self.push_word(&bytes[word_start..at - 1], &mut tokens);
                self.push_word(&[byte], &mut tokens);
            } else {
                // Normalising may join or split the words around this byte, so the whole stretch goes the slow way.
                at += bytes[at..].iter().take_while(|byte| !is_space(**byte)).count();
                tokens.truncate(tokens_before_stretch);
                self.push_unicode(&folded[stretch_start..at], &mut tokens);
            }
            word_start = at;
        }
        self.push_word(&bytes[word_start..], &mut tokens);
        tokens
    }

    #[cold]
    fn push_unicode(&self, text: &str, tokens: &mut Vec<u32>) {
        let mut normalised = NormalizedString::from(text);
        if self.normalizer.normalize(&mut normalised).is_err() {
            tokens.push(self.unknown);
            return;
        }
        let mut words = PreTokenizedString::from(normalised);
        if BertPreTokenizer.pre_tokenize(&mut words).is_err() {
            tokens.push(self.unknown);
            return;
        }
        for (word, ..) in words.get_splits(OffsetReferential::Normalized, OffsetType::None) {
            self.push_word(word.as_bytes(), tokens);
        }
    }

    /// Takes the longest known piece again and again. A word that cannot be spelled is one unknown token.
    #[inline]
    fn push_word(&self, word: &[u8], tokens: &mut Vec<u32>) {
        // Bytes are quicker to count than characters, and never fewer.
        if word.len() > MAX_WORD_CHARS && String::from_utf8_lossy(word).chars().count() > MAX_WORD_CHARS {
            tokens.push(self.unknown);
            return;
        }
        let tokens_before_word = tokens.len();
        let mut pieces = &self.starts;
        let mut rest = word;
        while !rest.is_empty() {
            let Some((length, id)) = pieces.longest_prefix(rest) else {
                tokens.truncate(tokens_before_word);
                tokens.push(self.unknown);
                return;
            };
            tokens.push(id);
            rest = &rest[length..];
            pieces = &self.continuations;
        }
    }
}

fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b'\r')
}

/// The last byte goes lowest, so that shifting to the right gives the packed form of a prefix.
fn pack(piece: &[u8]) -> u64 {
    let mut packed = 0;
    for byte in piece {
        packed = packed << u8::BITS | u64::from(*byte);
    }
    packed
}

impl Pieces {
    fn insert(&mut self, piece: &[u8], id: u32) {
        self.longest = self.longest.max(piece.len());
        if piece.len() <= PACKED_BYTES {
            self.short.insert(pack(piece), id);
        } else {
            self.long.insert(piece.into(), id);
        }
    }

    fn ids(&self) -> impl Iterator<Item = u32> {
        self.short.values().chain(self.long.values()).copied()
    }

    /// The length and the id of the longest piece that `word` starts with.
    #[inline]
    fn longest_prefix(&self, word: &[u8]) -> Option<(usize, u32)> {
        for length in (PACKED_BYTES + 1..=word.len().min(self.longest)).rev() {
            if let Some(id) = self.long.get(&word[..length]) {
                return Some((length, *id));
            }
        }
        let mut length = word.len().min(PACKED_BYTES);
        let mut packed = pack(&word[..length]);
        while length > 0 {
            if let Some(id) = self.short.get(&packed) {
                return Some((length, *id));
            }
            packed >>= u8::BITS;
            length -= 1;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use atlas_router_fakes::{seeded, write_encoder};
    use proptest::test_runner::TestRunner;
    use std::path::Path;

    fn assert_matches_the_plain_tokeniser(file: &Path) {
        let mut json: serde_json::Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
        // A query that spells "[SEP]" is text like any other.
        json["added_tokens"] = serde_json::json!([]);
        json["padding"] = serde_json::Value::Null;
        json["truncation"] = serde_json::Value::Null;
        let json = json.to_string();
        let fast = WordPiece::parse(json.as_bytes()).unwrap();
        let plain = tokenizers::Tokenizer::from_bytes(json).unwrap();
        let text = "(?s)(.|[ -~]{1,5}|[ \t\n\u{b}\u{0}\u{a0}\u{301}]|Translate|Unable|[a-z]{98,103}|[É中文İß😀]){0,20}";
        let same = |text: String| {
            assert_eq!(fast.tokenize(&text), plain.encode_fast(text.as_str(), false).unwrap().get_ids(), "{text:?}");
            Ok(())
        };
        TestRunner::new(seeded()).run(&text, same).unwrap();
    }

    #[test]
    fn tokens_match_the_plain_tokeniser() {
        let folder = tempfile::tempdir().unwrap();
        write_encoder(folder.path());
        assert_matches_the_plain_tokeniser(&folder.path().join("tokenizer.json"));
    }

    #[test]
    #[ignore = "downloads a vocabulary"]
    fn tokens_match_on_the_real_vocabulary() {
        assert_matches_the_plain_tokeniser(
            &atlas_router_pool::hub::fetch(crate::encoder::name::STATIC_SOURCE, "tokenizer.json").unwrap(),
        );
    }
}
