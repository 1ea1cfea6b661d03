//! Whether a user's turn leans on the turns before it, judged by its English words.

use foldhash::HashSet;
use std::sync::LazyLock;

/// Words that say nothing of a subject: those of grammar, of politeness, and of asking for more.
const EMPTY_WORDS: &str = "a about after again all also am an and another answer any anything are as at be because \
    been bit both but by can come confused continue correct could d detail detailed details did didn different \
    differently do does doesn doing don done each elaborate else even every example examples explain explanation far \
    few follow for from further get give go going good got great had has have he hello help her here hey hi him his \
    hmm how i if in instead into is isn it its just keep know last let like little ll longer lost m make many may \
    maybe me mean more much my need next no not now of oh ok okay on once one ones only or other our out over please \
    quite re really repeat result right s same say see she shorter should show simpler simply slowly so some sorry \
    step steps still such sure t tell than thank thanks that the their them then there these they think this those \
    through time to too try understand up us ve very wait walk want was way we well were what when where which who \
    why will with work would wrong yes you your";
/// They stand for something, which must be in an earlier turn unless this one has already named it.
const POINTING_WORDS: &str = "it its that those these this they them their he she him his her same again instead";
/// A turn that starts so carries on from the last.
const CONTINUING_STARTS: [&str; 8] = ["and", "but", "or", "also", "then", "what about", "how about", "what if"];
/// These speak of the conversation itself, wherever they stand.
#[rustfmt::skip]
const MENTIONS: [&str; 20] = [
    "you said", "you just", "you wrote", "you gave", "you got", "you did", "you used", "you mentioned", "you showed",
    "you suggested", "your last", "your previous", "your earlier", "previous answer", "previous question",
    "last answer", "that answer", "that result", "that one", "i asked",
];
/// With fewer words of its own than this, a turn has named no subject.
const WORDS_OF_A_SUBJECT: usize = 2;
/// Text to work on is dense with words of its own, and talk about an answer is not.
const OWN_SHARE_OF_MATERIAL: f64 = 0.4;
/// In another language only its length can tell, and few questions that stand alone are this short.
const SHORT_BYTES: usize = 48;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Turn {
    NewSubject,
    /// It leans on earlier turns, and adds something to them.
    FollowUp,
    /// It only asks for more, as "why?" does.
    Prompting,
}

impl Turn {
    pub fn of(text: &str) -> Self {
        let lower = text.to_lowercase();
        let words = words_of(&lower);
        let own_words = count_own(&words);
        if own_words == 0 {
            return Self::Prompting;
        }
        let is_english = own_words < words.len();
        let is_incomplete = if is_english { own_words < WORDS_OF_A_SUBJECT } else { is_short_and_wordy(text) };
        if is_incomplete || points_back(&lower, &words) { Self::FollowUp } else { Self::NewSubject }
    }
}

fn words_of(text: &str) -> Vec<&str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect()
}

fn count_own(words: &[&str]) -> usize {
    static EMPTY: LazyLock<HashSet<&str>> = LazyLock::new(|| EMPTY_WORDS.split(' ').collect());
    words.iter().filter(|word| !EMPTY.contains(**word)).count()
}

/// A bare sum is short too, and stands alone.
fn is_short_and_wordy(text: &str) -> bool {
    text.len() <= SHORT_BYTES && !text.contains(|c: char| c.is_ascii_digit())
}

fn points_back(text: &str, words: &[&str]) -> bool {
    let spaced = format!(" {} ", words.join(" "));
    let continues = CONTINUING_STARTS.iter().any(|start| spaced.starts_with(&format!(" {start} ")));
    let mentions = MENTIONS.iter().any(|mention| spaced.contains(&format!(" {mention} ")));
    let Some(pointer) = words.iter().position(|word| POINTING_WORDS.split(' ').any(|pointing| pointing == *word))
    else {
        return continues || mentions;
    };
    let has_named_a_subject = count_own(&words[..pointer]) >= WORDS_OF_A_SUBJECT;
    // "Translate this: ..." and "It was 3 in the morning. Ana..." go on to give their own subject.
    let rest = text.split_once([':', '\n']).or_else(|| text.split_once(". ")).map_or("", |(_, rest)| rest);
    let gives_a_subject = matches!(words[pointer], "this" | "these" | "it") && brings_material(rest);
    continues || mentions || !(has_named_a_subject || gives_a_subject)
}

fn brings_material(text: &str) -> bool {
    let words = words_of(text);
    let own_words = count_own(&words);
    own_words >= WORDS_OF_A_SUBJECT && own_words as f64 >= OWN_SHARE_OF_MATERIAL * words.len() as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_of_any_length_is_told_from_a_new_subject() {
        let follow_ups = [
            "why?",
            "¿por qué?",
            "and in euros?",
            "What about Peru?",
            "Now double it.",
            "Can you please go through that one again for me, more slowly?",
            "Rewrite this so that a child of ten could follow every line of the reasoning",
            "My teacher looked over the homework yesterday, and she thinks the method you used skips a stage.",
        ];
        for text in follow_ups {
            assert_ne!(Turn::of(text), Turn::NewSubject, "{text}");
        }
        let new_subjects = [
            "What is 347 times 29?",
            "17 * 23",
            "Capital of Peru?",
            "Thanks! Which city is the capital of Peru?",
            "Ana buys 6 pens and gives 2 of them away. How many does she keep?",
            "Translate this into French: the train leaves at noon",
            "¿Cuál es la montaña más alta de toda América del Sur?",
        ];
        for text in new_subjects {
            assert_eq!(Turn::of(text), Turn::NewSubject, "{text}");
        }
    }
}
