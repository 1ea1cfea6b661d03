//! Kinds of instructions: which app sent a request, as its system prompt and its tools show.

use atlas_router_core::{Prompt, ToolDefinition};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;

/// The bigrams of an agent's long prompt set about a third of them.
const BITS: usize = 1 << 13;
const BLOCK_BITS: usize = u64::BITS as usize;
/// Of each part of the instructions. More would set so many bits that all prompts looked alike.
const READ_BYTES: usize = 1 << 15;
/// From Thai on, scripts may have no spaces, so each letter counts as a word.
const FIRST_UNSPACED_LETTER: char = '\u{e00}';
/// FNV-1a's, so that a stored profile keeps its meaning.
const HASH_START: u64 = 0xcbf2_9ce4_8422_2325;
const HASH_PRIME: u64 = 0x100_0000_01b3;
/// Fewer requests are too few to profile apart. A bigram that fewer have is a name or some such, and is ignored.
const FEWEST_REQUESTS: usize = 10;
/// The same, as a share of a large log.
const LEAST_SHARE: f64 = 0.02;
/// Bounds the time on a log in which all instructions differ.
const MOST_CANDIDATES: usize = 64;

/// Which bigrams of words some instructions have, as a bit for each hash. Numbers are left out, and so dates mostly are.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Wording(Vec<u64>);

impl Wording {
    pub fn of(prompt: &Prompt) -> Self {
        let mut wording = Self::default();
        for turn in prompt.instructions() {
            let text = turn.text();
            wording.add(&text[..text.floor_char_boundary(READ_BYTES)]);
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
        for character in text.chars().chain([' ']) {
            let is_letter = character.is_alphabetic();
            if is_letter {
                word = mix(word, character.into());
            }
            let ends_word = !is_letter || character >= FIRST_UNSPACED_LETTER;
            if ends_word && word != HASH_START {
                let bigram = mix(previous.rotate_left(u32::BITS), word);
                self.set((bigram >> u32::BITS) as usize % BITS);
                previous = std::mem::replace(&mut word, HASH_START);
            }
        }
    }

    fn set(&mut self, bit: usize) {
        self.0.resize(BITS / BLOCK_BITS, 0);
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

    /// How many bigrams only one of the two has.
    fn distance(&self, other: &Self) -> u32 {
        self.count() + other.count() - 2 * self.shared_with(other).count()
    }

    /// They share more than they differ in.
    fn is_like(&self, other: &Self) -> bool {
        self.distance(other) <= self.shared_with(other).count()
    }
}

/// The kinds are numbered from 0. The number after the last is for all other instructions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Kinds {
    /// The bigrams that enough requests had.
    common: Wording,
    /// For each kind, those of them that its most frequent instructions had.
    examples: Vec<Wording>,
}

impl Kinds {
    /// For each tolerance, the kinds that result if instructions that differ by no more bigrams than that are one.
    pub fn candidates(requests: &[&Wording], tolerances: &[u32]) -> Vec<Self> {
        let fewest = fewest_among(requests);
        let mut common = Wording::default();
        let instructed: Vec<_> = requests.iter().filter(|wording| !wording.0.is_empty()).collect();
        for bit in 0..BITS {
            if instructed.iter().filter(|wording| wording.has(bit)).count() >= fewest {
                common.set(bit);
            }
        }
        let mut counts: HashMap<Wording, usize> = HashMap::default();
        for wording in requests {
            *counts.entry(wording.shared_with(&common)).or_default() += 1;
        }
        let mut by_frequency: Vec<_> = counts.iter().map(|(wording, count)| (Reverse(*count), wording)).collect();
        by_frequency.sort();

        let kinds_at = |tolerance: &u32| {
            let mut groups: Vec<(&Wording, usize)> = Vec::new();
            for &(Reverse(count), wording) in &by_frequency {
                match groups
                    .iter()
                    .position(|(example, _)| example.distance(wording) <= *tolerance && example.is_like(wording))
                {
                    Some(group) => groups[group].1 += count,
                    None if groups.len() < MOST_CANDIDATES => groups.push((wording, count)),
                    None => {}
                }
            }
            groups.retain(|(_, count)| *count >= fewest);
            Self { common: common.clone(), examples: groups.into_iter().map(|(example, _)| example.clone()).collect() }
        };
        tolerances.iter().map(kinds_at).collect()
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
    fn instructions_keep_their_kind_when_a_name_or_a_date_changes() {
        let apps = [
            "Solve this problem for NAME, and give the number. It is DATE.",
            "你是NAME的助手，请把这段文字按学科分类。DATE",
        ];
        let sent = |app: &str, name: &str, date: &str| wording(&app.replace("NAME", name).replace("DATE", date));
        let names = ('a'..='z').map(|letter| format!("J{letter}n"));
        let log: Vec<_> = names.flat_map(|name| apps.map(|app| sent(app, &name, "Monday 3 May"))).collect();
        let kinds = Kinds::candidates(&Vec::from_iter(&log), &[0]).remove(0);

        let later = apps.map(|app| kinds.of(&sent(app, "Somebody Else", "Friday 11 June")));
        assert_eq!((kinds.count(), later), (2, [kinds.of(&log[0]), kinds.of(&log[1])]));
        assert_ne!(later[0], later[1]);
        assert_eq!([wording("Talk like a pirate, and give the reason."), wording("")].map(|it| kinds.of(&it)), [2, 2]);
    }
}
