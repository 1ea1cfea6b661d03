//! Kinds of instructions: which app sent a request, as its system prompt and its tools show.

use atlas_router_core::{Prompt, ToolDefinition};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use std::{cmp::Reverse, ops::Range};

/// The bits for bigrams of words. Those of an agent's long prompt set about a third of them.
const BIGRAMS: Range<usize> = 0..8192;
/// The bits for whole sentences.
const SENTENCES: Range<usize> = BIGRAMS.end..BIGRAMS.end + 4096;
/// The ways to compare instructions, coarsest first: by which bits, and by how many of them two of one kind may differ.
/// Sentences tell an app's own text from what it has retrieved. Bigrams find it where a name changes each sentence.
const COMPARISONS: [(Range<usize>, u32); 5] =
    [(SENTENCES, 8), (SENTENCES, 0), (BIGRAMS, 32), (BIGRAMS, 8), (BIGRAMS, 0)];
const SENTENCE_ENDS: [char; 8] = ['.', '?', '!', ':', '\n', '。', '？', '：'];
const BLOCK_BITS: usize = u64::BITS as usize;
/// Of each end of each turn of instructions. More would set so many bits that all prompts looked alike.
const READ_BYTES: usize = 1 << 14;
/// From Thai on, scripts may have no spaces, so each letter counts as a word.
const FIRST_UNSPACED_LETTER: char = '\u{e00}';
/// FNV-1a's, so that a stored profile keeps its meaning.
const HASH_START: u64 = 0xcbf2_9ce4_8422_2325;
const HASH_PRIME: u64 = 0x100_0000_01b3;
/// Fewer requests are too few to profile apart. What fewer have is a name or some such, and is ignored.
const FEWEST_REQUESTS: usize = 10;
/// The same, as a share of a large log.
const LEAST_SHARE: f64 = 0.01;
/// Bounds the time on a log in which all instructions differ.
const MOST_CANDIDATES: usize = 100;

/// Which bigrams and sentences some instructions have, as a bit for each hash. Numbers are left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Wording(Vec<u64>);

impl Wording {
    pub fn of(prompt: &Prompt) -> Self {
        let mut wording = Self::default();
        for turn in prompt.instructions() {
            let text = turn.text();
            if text.len() <= 2 * READ_BYTES {
                wording.add(&text);
            } else {
                wording.add(&text[..text.floor_char_boundary(READ_BYTES)]);
                wording.add(&text[text.ceil_char_boundary(text.len() - READ_BYTES)..]);
            }
        }
        for name in prompt.parameters.tools.iter().filter_map(ToolDefinition::name) {
            wording.add(&name.to_str());
        }
        wording
    }

    fn add(&mut self, text: &str) {
        let mix = |hash: u64, value: u64| (hash ^ value).wrapping_mul(HASH_PRIME);
        let mut previous = HASH_START;
        let mut word = HASH_START;
        let mut sentence = HASH_START;
        for character in text.chars().chain(['.']) {
            let is_letter = character.is_alphabetic();
            if is_letter {
                word = mix(word, character.into());
            }
            let ends_word = !is_letter || character >= FIRST_UNSPACED_LETTER;
            if ends_word && word != HASH_START {
                self.set_among(BIGRAMS, mix(previous.rotate_left(u32::BITS), word));
                sentence = mix(sentence.rotate_left(u32::BITS), word);
                previous = std::mem::replace(&mut word, HASH_START);
            }
            if !is_letter && sentence != HASH_START && SENTENCE_ENDS.contains(&character) {
                self.set_among(SENTENCES, std::mem::replace(&mut sentence, HASH_START));
            }
        }
    }

    fn set_among(&mut self, bits: Range<usize>, hash: u64) {
        self.set(bits.start + (hash >> u32::BITS) as usize % bits.len());
    }

    fn set(&mut self, bit: usize) {
        self.0.resize(SENTENCES.end / BLOCK_BITS, 0);
        self.0[bit / BLOCK_BITS] |= 1 << (bit % BLOCK_BITS);
    }

    fn has(&self, bit: usize) -> bool {
        self.0.get(bit / BLOCK_BITS).is_some_and(|block| block >> (bit % BLOCK_BITS) & 1 == 1)
    }

    fn count(&self) -> u32 {
        self.0.iter().map(|block| block.count_ones()).sum()
    }

    fn shared_with(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(own, other)| own & other).collect())
    }

    /// How many bits only one of the two has.
    fn distance(&self, other: &Self) -> u32 {
        self.count() + other.count() - 2 * self.count_shared(other)
    }

    fn count_shared(&self, other: &Self) -> u32 {
        self.0.iter().zip(&other.0).map(|(own, other)| (own & other).count_ones()).sum()
    }

    /// They share more than they differ in.
    fn is_like(&self, other: &Self) -> bool {
        self.distance(other) <= self.count_shared(other)
    }
}

/// The kinds are numbered from 0. The number after the last is for all other instructions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Kinds {
    /// The bits that enough requests had.
    common: Wording,
    /// For each kind, those of them that its most frequent instructions had.
    examples: Vec<Wording>,
}

impl Kinds {
    /// Those that each way of comparing instructions finds.
    pub fn candidates(requests: &[&Wording]) -> impl Iterator<Item = Self> {
        let has_any = requests.iter().any(|wording| !wording.0.is_empty());
        let comparisons = COMPARISONS.into_iter().filter(move |_| has_any);
        comparisons.map(|(bits, tolerance)| Self::find(requests, bits, tolerance))
    }

    fn find(requests: &[&Wording], bits: Range<usize>, tolerance: u32) -> Self {
        let fewest = fewest_among(requests);
        let mut common = Wording::default();
        for bit in bits {
            if requests.iter().filter(|wording| wording.has(bit)).count() >= fewest {
                common.set(bit);
            }
        }
        let mut counts: HashMap<Wording, usize> = HashMap::default();
        for wording in requests {
            *counts.entry(wording.shared_with(&common)).or_default() += 1;
        }
        let mut by_frequency: Vec<_> = counts.into_iter().map(|(wording, count)| (Reverse(count), wording)).collect();
        by_frequency.sort();

        let mut groups: Vec<(Wording, usize)> = Vec::new();
        for (Reverse(count), wording) in by_frequency {
            let is_near = |example: &Wording| example.distance(&wording) <= tolerance && example.is_like(&wording);
            match groups.iter().position(|(example, _)| is_near(example)) {
                Some(group) => groups[group].1 += count,
                None if groups.len() < MOST_CANDIDATES => groups.push((wording, count)),
                None => {}
            }
        }
        groups.retain(|(_, count)| *count >= fewest);
        Self { common, examples: groups.into_iter().map(|(example, _)| example).collect() }
    }

    /// Without the one for other instructions.
    pub fn count(&self) -> usize {
        self.examples.len()
    }

    /// The kind whose clusters each request helps to make. A few of no kind make none of their own.
    pub fn for_fitting(&self, requests: &[&Wording]) -> Vec<usize> {
        let kinds: Vec<usize> = requests.iter().map(|wording| self.of(wording)).collect();
        let others = kinds.iter().filter(|kind| **kind == self.count()).count();
        let last = if others < fewest_among(requests) { self.count().saturating_sub(1) } else { self.count() };
        kinds.into_iter().map(|kind| kind.min(last)).collect()
    }

    /// The nearest kind, if the instructions are like it.
    pub fn of(&self, instructions: &Wording) -> usize {
        let wording = instructions.shared_with(&self.common);
        let nearest = self.examples.iter().enumerate().min_by_key(|(_, example)| example.distance(&wording));
        let alike = nearest.filter(|(_, example)| example.is_like(&wording));
        alike.map_or(self.count(), |(kind, _)| kind)
    }
}

fn fewest_among(requests: &[&Wording]) -> usize {
    FEWEST_REQUESTS.max((LEAST_SHARE * requests.len() as f64) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wording(text: &str) -> Wording {
        let mut wording = Wording::default();
        wording.add(text);
        wording
    }

    #[test]
    fn a_text_has_the_same_bits_in_every_release() {
        let wording = wording("Be 2 brief.");
        assert_eq!(Vec::from_iter((0..SENTENCES.end).filter(|bit| wording.has(*bit))), [668, 7335, 8771]);
    }

    #[test]
    fn instructions_keep_their_kind_when_a_name_or_a_date_changes() {
        let apps = [
            "Solve this problem for NAME, and give the number. It is DATE.",
            "你是NAME的助手，请把这段文字按学科分类。DATE",
        ];
        let sent = |app: &str, name: &str, date: &str| wording(&app.replace("NAME", name).replace("DATE", date));
        let names = ('a'..='z').map(|letter| format!("J{letter}n"));
        let log: Vec<_> = names.flat_map(|name| apps.map(|app| sent(app, &name, "Monday 3 May"))).collect();
        let kinds = Kinds::find(&Vec::from_iter(&log), BIGRAMS, 0);

        let later = apps.map(|app| kinds.of(&sent(app, "Somebody Else", "Friday 11 June")));
        assert_eq!((kinds.count(), later), (2, [kinds.of(&log[0]), kinds.of(&log[1])]));
        assert_ne!(later[0], later[1]);
        assert_eq!([wording("Talk like a pirate, and give the reason."), wording("")].map(|it| kinds.of(&it)), [2, 2]);
    }

    #[test]
    fn text_that_an_app_has_retrieved_hides_no_kind() {
        let words = ["how", "many", "of", "the", "pens", "are", "left", "red", "sold", "now"];
        let passage = |n: usize| {
            (n * 7919 + 10_000)
                .to_string()
                .bytes()
                .map(|digit| words[usize::from(digit - b'0')])
                .collect::<Vec<_>>()
                .join(" ")
        };
        let sent = |app: &str, n: usize| wording(&format!("{app} Context: {}. {}.", passage(n), passage(n + 500)));
        let log: Vec<_> = (0..200).map(|n| sent(["Solve it. Be exact.", "File it. Be brief."][n % 2], n)).collect();
        let kinds = Kinds::candidates(&Vec::from_iter(&log)).next().unwrap();
        assert_eq!(kinds.count(), 2);
        assert!(log.iter().enumerate().all(|(n, wording)| kinds.of(wording) == kinds.of(&log[n % 2])));
    }
}
