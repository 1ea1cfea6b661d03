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
#[rustfmt::skip]
const CONTINUING_STARTS: [&str; 12] = [
    "and", "but", "or", "also", "then", "what about", "how about", "what if", "now in", "now with", "now using", "now for",
];
/// A turn that starts so has a subject, even of one word.
#[rustfmt::skip]
const ASKING_STARTS: [&str; 10] = [
    "what is", "what are", "what was", "who is", "who was", "where is", "how does", "how do", "explain", "tell me about",
];
/// These refer to an earlier turn, unless this one brings a problem or a text of its own.
#[rustfmt::skip]
const REFERENCES: [&str; 15] = [
    "the above", "the answer", "the result", "the previous", "your answer", "your reply", "your response", "your code",
    "your solution", "make the", "change the", "shorten the", "rewrite the", "fix the", "expand the",
];
/// A short sentence with one of these closes the last subject, and does not lean on it.
const CLOSING_WORDS: &str = "thanks thank great lovely nice perfect cool awesome helpful topic unrelated";
const MOST_CLOSING_WORDS: usize = 6;
/// After these, "that" joins two clauses.
const VERBS_OF_A_CLAIM: &str = "show prove suppose assume given true";
/// English has these beside its longer empty words. The other short ones are words in other languages too.
const SHORT_ENGLISH_WORDS: &str = "is it of to if my";
/// These speak of the conversation itself, wherever they stand.
#[rustfmt::skip]
const MENTIONS: [&str; 20] = [
    "you said", "you just", "you wrote", "you gave", "you got", "you did", "you used", "you mentioned", "you showed",
    "you suggested", "your last", "your previous", "your earlier", "previous answer", "previous question",
    "last answer", "that answer", "that result", "that one", "i asked",
];
/// With fewer words of its own than this, a turn has named no subject.
const WORDS_OF_A_SUBJECT: usize = 2;
/// The shortest word problems have about this many numbers, and words of their own.
const NUMBERS_OF_A_PROBLEM: usize = 2;
const WORDS_OF_A_PROBLEM: usize = 8;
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
        let lower = after_closing_words(&lower);
        let words = words_of(lower);
        let own_words = count_own(&words);
        if own_words == 0 {
            return Self::Prompting;
        }
        let is_incomplete = if words.iter().any(|word| is_plain_english(word)) {
            own_words < WORDS_OF_A_SUBJECT && !asks_what_it_is(&words)
        } else {
            is_short_and_wordy(lower)
        };
        if is_incomplete || points_back(lower, &words) { Self::FollowUp } else { Self::NewSubject }
    }
}

/// What follows "Thanks, that was great!" and the like.
fn after_closing_words(mut text: &str) -> &str {
    while let Some((sentence, rest)) = text.split_once(['.', '!']) {
        let words = words_of(sentence);
        if words.len() > MOST_CLOSING_WORDS || !words.iter().any(|word| is_in(CLOSING_WORDS, word)) {
            break;
        }
        text = rest;
    }
    text
}

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

fn has_phrase(words: &[&str], phrase: &str) -> bool {
    (0..words.len()).any(|at| starts_with(&words[at..], phrase))
}

fn starts_with(words: &[&str], phrase: &str) -> bool {
    let mut words = words.iter();
    phrase.split(' ').all(|wanted| words.next() == Some(&wanted))
}

fn is_plain_english(word: &str) -> bool {
    is_in(SHORT_ENGLISH_WORDS, word) || word.len() > 2 && count_own(&[word]) == 0
}

fn words_of(text: &str) -> Vec<&str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect()
}

fn count_own(words: &[&str]) -> usize {
    static EMPTY: LazyLock<HashSet<&str>> = LazyLock::new(|| EMPTY_WORDS.split(' ').collect());
    words.iter().filter(|word| !EMPTY.contains(**word)).count()
}

/// "What is Atlantis?" has a subject in one word, and "What is the remainder?" has none.
fn asks_what_it_is(words: &[&str]) -> bool {
    let question = words.strip_prefix(&["can", "you"]).unwrap_or(words);
    ASKING_STARTS.iter().any(|start| starts_with(question, start)) && !words.contains(&"the")
}

/// A problem that brings its own figures needs no earlier turn, whatever "he" or "it" it starts with.
fn is_a_problem(words: &[&str]) -> bool {
    let numbers = words.iter().filter(|word| word.starts_with(|c: char| c.is_ascii_digit())).count();
    numbers >= NUMBERS_OF_A_PROBLEM && count_own(words) >= WORDS_OF_A_PROBLEM
}

/// A bare sum is short too, and stands alone.
fn is_short_and_wordy(text: &str) -> bool {
    text.len() <= SHORT_BYTES && !text.contains(|c: char| c.is_ascii_digit())
}

fn points_back(text: &str, words: &[&str]) -> bool {
    let has_any = |phrases: &[&str]| phrases.iter().any(|phrase| has_phrase(words, phrase));
    if CONTINUING_STARTS.iter().any(|start| starts_with(words, start)) || has_any(&MENTIONS) {
        return true;
    }
    if is_a_problem(words) {
        return false;
    }
    // "Translate this: ..." and "It was 3 in the morning. Ana..." go on to give their own subject.
    let rest = text.split_once([':', '\n']).or_else(|| text.split_once(". ")).map_or("", |(_, rest)| rest);
    if has_any(&REFERENCES) || words.last() == Some(&"above") {
        return !brings_material(rest);
    }
    let Some(pointer) = (0..words.len()).find(|at| is_pointer(words, *at)) else { return false };
    let has_named_a_subject = count_own(&words[..pointer]) >= WORDS_OF_A_SUBJECT;
    let gives_a_subject = matches!(words[pointer], "this" | "these" | "it") && brings_material(rest);
    !(has_named_a_subject || gives_a_subject)
}

fn is_pointer(words: &[&str], at: usize) -> bool {
    match &words[at.saturating_sub(1)..] {
        // As in "Is it safe to...", where it stands for nothing.
        ["is", "it", _, "to", ..] => false,
        [verb, "that", ..] if is_in(VERBS_OF_A_CLAIM, verb) => false,
        _ => is_in(POINTING_WORDS, words[at]),
    }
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
            "¿Por qué no funciona?",
            "Summarise the above in three bullet points",
            "Write Python code for the calculation above",
            "Can you convert the answer to hexadecimal?",
            "Now in Python with type hints",
            "Make the second stanza rhyme",
            "Thanks! Now double it.",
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
            "That was lovely. New topic. What is 14 times 40?",
            "Is it safe to eat raw eggs?",
            "Show that every prime above two is odd",
            "Can you tell me about photosynthesis?",
            "17 * 23",
            "What is Atlantis?",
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
