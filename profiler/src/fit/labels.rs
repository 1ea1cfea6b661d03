//! Says what each cluster is about, in words that give no query away.

use foldhash::{HashMap, HashSet};
use std::{cmp::Reverse, collections::BTreeSet};

/// This many words show a subject, and are too few to make up a query.
const MOST_WORDS: usize = 5;
/// A word that fewer distinct queries have may be one person's.
const FEWEST_QUERIES: usize = 10;
/// A word that less of a cluster has does not describe it.
const LEAST_SHARE: f64 = 0.1;
/// A word must be this many times as common in its cluster as elsewhere, which leaves out what all queries share.
const LEAST_LIFT: f64 = 2.0;
/// A shorter word says little. A longer one may be a key, or a sentence in a script that has no spaces.
const WORD_BYTES: std::ops::RangeInclusive<usize> = 3..=18;

/// How many distinct queries there are, and how many of them have each word.
#[derive(Clone, Default)]
struct Counts {
    queries: usize,
    words: HashMap<String, usize>,
}

/// For each cluster, a few words in alphabetical order. Each query comes with its cluster.
pub(super) fn shared_words<'a>(queries: impl Iterator<Item = (&'a str, usize)>, clusters: usize) -> Vec<Vec<String>> {
    let mut seen = HashSet::default();
    let mut overall = Counts::default();
    let mut by_cluster = vec![Counts::default(); clusters];
    for (text, cluster) in queries {
        let terms = terms_of(text);
        if seen.insert(terms.join(" ")) {
            let words: BTreeSet<String> = terms.into_iter().filter(|term| is_word(term)).collect();
            overall.add(&words);
            by_cluster[cluster].add(&words);
        }
    }
    by_cluster.iter().map(|cluster| cluster.label(&overall)).collect()
}

/// Queries that differ only in case, spacing or punctuation have the same terms.
fn terms_of(text: &str) -> Vec<String> {
    let bare = text.split_whitespace().map(|term| term.trim_matches(|c: char| !c.is_alphanumeric()));
    bare.filter(|term| !term.is_empty()).map(str::to_lowercase).collect()
}

/// Numbers, addresses and identifiers are not words.
fn is_word(term: &str) -> bool {
    WORD_BYTES.contains(&term.len()) && term.chars().all(char::is_alphabetic)
}

impl Counts {
    fn add(&mut self, words: &BTreeSet<String>) {
        self.queries += 1;
        for word in words {
            *self.words.entry(word.clone()).or_default() += 1;
        }
    }

    fn label(&self, overall: &Self) -> Vec<String> {
        let other_queries = overall.queries - self.queries;
        if other_queries < FEWEST_QUERIES {
            return Vec::new();
        }
        let mut candidates = Vec::new();
        for (word, &count) in &self.words {
            let share = count as f64 / self.queries as f64;
            let share_elsewhere = (overall.words[word] - count) as f64 / other_queries as f64;
            if count >= FEWEST_QUERIES && share >= LEAST_SHARE && share >= LEAST_LIFT * share_elsewhere {
                candidates.push((Reverse(count), word));
            }
        }
        candidates.sort();
        let mut words: Vec<String> = candidates.into_iter().take(MOST_WORDS).map(|(_, word)| word.clone()).collect();
        words.sort();
        words
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(clusters: &[Vec<String>]) -> Vec<Vec<String>> {
        let queries = clusters.iter().enumerate().flat_map(|(at, texts)| texts.iter().map(move |text| (&**text, at)));
        shared_words(queries, clusters.len())
    }

    #[test]
    fn a_label_has_only_words_that_many_queries_of_that_cluster_share() {
        let sums: Vec<String> = (0..20).map(|n| format!("Confidential: Total {n} and 4711, for a@b.org")).collect();
        let mut cities: Vec<String> = (0..20).map(|n| format!("Confidential: Which city has code {n}?")).collect();
        cities.extend((0..9).map(|n| format!("Is Alice in room {n}?")));
        cities.extend((0..30).map(|n| format!("Dismiss Bob{}", "!".repeat(n))));
        let expected = [vec!["and", "for", "total"], vec!["city", "code", "has", "which"]];
        assert_eq!(labels(&[sums.clone(), cities]), expected);
        assert_eq!(labels(&[sums]), [Vec::<String>::new()]);
    }

    #[test]
    fn a_sentence_without_spaces_is_no_word() {
        let cluster = |text: &str| (0..20).map(|n| format!("{text} {n}")).collect();
        assert_eq!(labels(&[cluster("我们下周收购那家公司"), cluster("weather")]), [vec![], vec!["weather"]]);
    }
}
