//! The Unigram tokeniser of multilingual models. That of the `tokenizers` crate would take several times the table's memory.

use super::backend::BackendError;
use daachorse::CharwiseDoubleArrayAhoCorasick;
use icu_normalizer::ComposingNormalizerBorrowed;
use serde::Deserialize;
use std::borrow::Cow;

/// Stands before each word.
const WORD_START: char = '▁';
/// The logarithm of the chance of a character that no piece spells. It is below that of any piece.
const UNKNOWN_SCORE: f32 = -30.0;
/// A piece that is this frequent in the tokeniser's corpus counts half as much as a rare one, as in smooth inverse
/// frequency weighting. It did best of 3e-6 to 1e-4 on training questions in five languages.
const HALF_WEIGHT_FREQUENCY: f32 = 1e-5;

pub(super) struct Unigram {
    pieces: CharwiseDoubleArrayAhoCorasick<u32>,
    /// The logarithm of each piece's frequency.
    scores: Vec<f32>,
    pub unknown: u32,
}

/// What is needed of `tokenizer.json`.
#[derive(Deserialize)]
struct File<'a> {
    #[serde(borrow)]
    model: Model<'a>,
}

#[derive(Deserialize)]
struct Model<'a> {
    unk_id: u32,
    #[serde(borrow)]
    vocab: Vec<Piece<'a>>,
}

#[derive(Deserialize)]
struct Piece<'a>(#[serde(borrow)] Cow<'a, str>, f32);

/// The likeliest way to spell the text up to some byte.
#[derive(Clone, Copy)]
struct Spelling {
    score: f32,
    last_piece: u32,
    /// Where that piece starts.
    start: usize,
}

impl Unigram {
    pub fn parse(json: &[u8]) -> Result<Self, BackendError> {
        let File { model } =
            serde_json::from_slice(json).map_err(|error| format!("tokenizer.json is not Unigram: {error}"))?;
        if model.unk_id as usize >= model.vocab.len() {
            return Err("the vocabulary lacks its unknown token".into());
        }
        // Special tokens have a score of 0, and a query that spells one is text like any other.
        let spelled = model.vocab.iter().zip(0..).filter(|(Piece(_, score), _)| *score < 0.0);
        let pieces = CharwiseDoubleArrayAhoCorasick::with_values(spelled.map(|(Piece(text, _), id)| (text, id)))
            .map_err(|error| format!("the vocabulary cannot be used: {error}"))?;
        let scores = model.vocab.iter().map(|Piece(_, score)| *score).collect();
        Ok(Self { pieces, scores, unknown: model.unk_id })
    }

    pub fn largest_id(&self) -> u32 {
        self.scores.len() as u32 - 1
    }

    /// From next to 0, for a piece that every text has, to 1.
    pub fn weight(&self, id: usize) -> f32 {
        self.scores.get(id).map_or(0.0, |score| HALF_WEIGHT_FREQUENCY / (HALF_WEIGHT_FREQUENCY + score.exp()))
    }

    /// Viterbi's search for the likeliest pieces.
    pub fn tokenize(&self, text: &str) -> Vec<u32> {
        let text = normalised(text);
        let mut best = vec![Spelling { score: 0.0, last_piece: self.unknown, start: 0 }; text.len() + 1];
        let mut matches = self.pieces.find_overlapping_iter(&text).peekable();
        for (start, character) in text.char_indices() {
            let end = start + character.len_utf8();
            best[end] = Spelling { score: best[start].score + UNKNOWN_SCORE, last_piece: self.unknown, start };
            while let Some(piece) = matches.next_if(|piece| piece.end() == end) {
                let score = best[piece.start()].score + self.scores[piece.value() as usize];
                if score > best[end].score {
                    best[end] = Spelling { score, last_piece: piece.value(), start: piece.start() };
                }
            }
        }
        let mut tokens = Vec::new();
        let mut end = text.len();
        while end > 0 {
            tokens.push(best[end].last_piece);
            end = best[end].start;
        }
        tokens.reverse();
        tokens
    }
}

/// NFKC, which is nearly all that such models' own tables of characters do, and a mark before each word.
fn normalised(text: &str) -> String {
    let composed = ComposingNormalizerBorrowed::new_nfkc().normalize(text);
    // Persian and other scripts part words with characters that have no width.
    let is_space = |c: char| c.is_whitespace() || matches!(c, '\u{200b}'..='\u{200f}' | '\u{feff}');
    let mut marked = String::with_capacity(2 * composed.len());
    for word in composed.split(is_space).filter(|word| !word.is_empty()) {
        marked.push(WORD_START);
        marked.push_str(word);
    }
    marked
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::encoder::name::MULTILINGUAL_SOURCE;
    use serde_json::json;

    #[test]
    fn the_likeliest_spelling_wins_over_the_longest_piece() {
        let vocab = json!([["<unk>", 0], ["▁", -1], ["▁abc", -5], ["▁a", -2], ["bcd", -2], ["d", -5], ["é", -9]]);
        let unigram = Unigram::parse(json!({"model": {"unk_id": 0, "vocab": vocab}}).to_string().as_bytes()).unwrap();
        assert_eq!(unigram.tokenize(" ａbcd\ne\u{301}字"), [3, 4, 1, 6, 0]);
        assert!(unigram.tokenize(" ").is_empty() && unigram.weight(1) < unigram.weight(6));
    }

    #[test]
    #[ignore = "downloads a vocabulary"]
    fn tokens_match_the_plain_tokeniser_on_the_real_vocabulary() {
        let file = atlas_router_pool::hub::fetch(MULTILINGUAL_SOURCE, "tokenizer.json").unwrap();
        let own = Unigram::parse(&std::fs::read(&file).unwrap()).unwrap();
        let plain = tokenizers::Tokenizer::from_file(file).unwrap();
        let texts = [
            "How many  pens are left, if Ana gives 2 of her 16 away?\nShow the steps.",
            "¿Cuál es la montaña más alta de América del Sur?",
            "Сколько будет семнадцать умножить на три?",
            "ما هي عاصمة بيرو؟ می\u{200c}خواهم",
            "请把这段文字翻译成法语，然后总结一下。東京の天気はどうですか？",
            "भारत की सबसे लंबी नदी कौन सी है?",
            "ภูเขาที่สูงที่สุดในโลกคืออะไร 서울의 인구는 얼마입니까? Thủ đô của Việt Nam",
        ];
        for text in texts {
            assert_eq!(own.tokenize(text), plain.encode_fast(text, false).unwrap().get_ids(), "{text}");
        }
    }
}
