//! Words whose letter case is their meaning: genotypes such as AaBb, formulas such as CO and Co, and units such as mW.

/// Any other word of two letters that is a whole answer is taken for a symbol.
const SHORT_WORDS: [&str; 2] = ["no", "ok"];

/// Whether two spellings of one text have a symbol in different cases.
pub(super) fn differ_in_case(one: &str, other: &str) -> bool {
    let is_whole_answer = words(one).count() == 1;
    let matters = |word: &str| is_symbol(word) || (is_whole_answer && is_short_symbol(word));
    let differ = |(one, other): (&str, &str)| {
        one != other && one.eq_ignore_ascii_case(other) && (matters(one) || matters(other))
    };
    words(one).zip(words(other)).any(differ)
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}

fn is_symbol(word: &str) -> bool {
    let has_inner_capital = word.chars().skip(1).any(char::is_uppercase) && word.chars().any(char::is_lowercase);
    let is_genotype = word.as_bytes().chunks(2).all(|gene| matches!(gene, [a, b] if a.eq_ignore_ascii_case(b)));
    has_inner_capital || is_genotype
}

fn is_short_symbol(word: &str) -> bool {
    word.len() == 2 && !SHORT_WORDS.iter().any(|short| short.eq_ignore_ascii_case(word))
}
