//! BERT's tokeniser, with a fast way through ASCII. Other text is normalised and split by the `tokenizers` crate.

use super::LoadError;
use foldhash::HashMap;
use serde::Deserialize;
use tokenizers::{
    NormalizedString, Normalizer, OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer,
    normalizers::BertNormalizer, pre_tokenizers::bert::BertPreTokenizer,
};

const MAX_WORD_CHARS: usize = 100;
/// Pieces up to this long are looked up as one integer.
const PACKED_BYTES: usize = 8;

pub(super) struct WordPiece {
    normalizer: BertNormalizer,
    /// For the piece that starts a word, and for those that follow it.
    pieces: [Pieces; 2],
    unknown: u32,
}

#[derive(Default)]
struct Pieces {
    short: HashMap<u64, u32>,
    long: HashMap<Box<[u8]>, u32>,
    longest: usize,
}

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
    pub fn parse(json: &[u8]) -> Result<Self, LoadError> {
        let File { normalizer, model } =
            serde_json::from_slice(json).map_err(|error| format!("tokenizer.json is not BERT's WordPiece: {error}"))?;
        let mut pieces = [Pieces::default(), Pieces::default()];
        for (token, id) in &model.vocab {
            match token.strip_prefix(&model.continuing_subword_prefix) {
                Some(rest) => pieces[1].insert(rest.as_bytes(), *id),
                None => pieces[0].insert(token.as_bytes(), *id),
            }
        }
        let unknown = *model.vocab.get(&model.unk_token).ok_or("the vocabulary lacks its unknown token")?;
        Ok(Self { normalizer, pieces, unknown })
    }

    pub fn largest_id(&self) -> u32 {
        self.pieces
            .iter()
            .flat_map(|pieces| pieces.short.values().chain(pieces.long.values()))
            .copied()
            .max()
            .unwrap_or(0)
    }

    pub fn tokenize(&self, text: &str) -> Vec<u32> {
        let mut tokens = Vec::with_capacity(text.len() / 3 + 4);
        let folded = if self.normalizer.lowercase { text.to_ascii_lowercase() } else { text.to_owned() };
        let bytes = folded.as_bytes();
        // The stretch since the last white space, and the word within it.
        let (mut stretch, mut stretch_tokens, mut word, mut at) = (0, 0, 0, 0);
        while let Some(&byte) = bytes.get(at) {
            at += 1;
            if byte.is_ascii_alphanumeric() {
                continue;
            }
            if is_space(byte) {
                self.push_word(&bytes[word..at - 1], &mut tokens);
                (stretch, stretch_tokens) = (at, tokens.len());
            } else if byte.is_ascii_punctuation() {
                self.push_word(&bytes[word..at - 1], &mut tokens);
                self.push_word(&[byte], &mut tokens);
            } else {
                at += bytes[at..].iter().take_while(|byte| !is_space(**byte)).count();
                tokens.truncate(stretch_tokens);
                self.push_unicode(&folded[stretch..at], &mut tokens);
            }
            word = at;
        }
        self.push_word(&bytes[word..], &mut tokens);
        tokens
    }

    #[cold]
    fn push_unicode(&self, text: &str, tokens: &mut Vec<u32>) {
        let mut normalised = NormalizedString::from(text);
        let cleaned = self.normalizer.normalize(&mut normalised);
        let mut words = PreTokenizedString::from(normalised);
        if cleaned.and_then(|()| BertPreTokenizer.pre_tokenize(&mut words)).is_err() {
            return tokens.push(self.unknown);
        }
        for (word, ..) in words.get_splits(OffsetReferential::Normalized, OffsetType::None) {
            self.push_word(word.as_bytes(), tokens);
        }
    }

    /// Takes the longest known piece again and again. A word that cannot be spelled is one unknown token.
    #[inline]
    fn push_word(&self, word: &[u8], tokens: &mut Vec<u32>) {
        let before = tokens.len();
        let too_long = word.len() > MAX_WORD_CHARS && String::from_utf8_lossy(word).chars().count() > MAX_WORD_CHARS;
        let mut rest = word;
        while !rest.is_empty() {
            let pieces = &self.pieces[usize::from(rest.len() < word.len())];
            let Some((length, id)) = pieces.longest_prefix(rest).filter(|_| !too_long) else {
                tokens.truncate(before);
                return tokens.push(self.unknown);
            };
            tokens.push(id);
            rest = &rest[length..];
        }
    }
}

fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b'\r')
}

fn pack(piece: &[u8]) -> u64 {
    piece.iter().fold(0, |packed, byte| packed << 8 | u64::from(*byte))
}

impl Pieces {
    fn insert(&mut self, piece: &[u8], id: u32) {
        self.longest = self.longest.max(piece.len());
        if piece.len() <= PACKED_BYTES {
            self.short.insert(pack(piece), id)
        } else {
            self.long.insert(piece.into(), id)
        };
    }

    #[inline]
    fn longest_prefix(&self, word: &[u8]) -> Option<(usize, u32)> {
        for length in (PACKED_BYTES + 1..=word.len().min(self.longest)).rev() {
            if let Some(id) = self.long.get(&word[..length]) {
                return Some((length, *id));
            }
        }
        let most = word.len().min(PACKED_BYTES);
        let packed = pack(&word[..most]);
        (1..=most).rev().find_map(|length| Some((length, *self.short.get(&(packed >> (8 * (most - length))))?)))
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
        (json["added_tokens"], json["padding"], json["truncation"]) = (serde_json::json!([]), ().into(), ().into());
        let json = json.to_string();
        let (fast, plain) =
            (WordPiece::parse(json.as_bytes()).unwrap(), tokenizers::Tokenizer::from_bytes(json).unwrap());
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
            &atlas_router_pool::hub::fetch(super::super::STATIC_SOURCE, "tokenizer.json").unwrap(),
        );
    }
}
