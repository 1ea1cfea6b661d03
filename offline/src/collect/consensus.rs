//! Grading without a reference, by how the pairs' answers to one query agree.

use super::{grade::accepts, query::as_text};
use atlas_router_core::{
    Checks, Prompt,
    answer::{Answer, join_camp},
};
use atlas_router_profiler::log::{Grader, Outcome};

/// The replies to one query, in the order of its outcomes.
pub(super) struct Ballots {
    replies: Vec<Ballot>,
    /// The replies that may be right, with those that agree put together.
    pub camps: Vec<Vec<usize>>,
}

struct Ballot {
    text: String,
    answer: Answer,
    checks: Checks,
    calls_tools: bool,
}

impl Ballots {
    pub fn of(outcomes: &[Outcome], prompt: &Prompt) -> Self {
        let read = |outcome: &Outcome| {
            let (answer, checks) = outcome.answer_and_checks(prompt);
            let calls_tools = outcome.tool_calls.as_ref().is_some_and(|calls| !calls.is_empty());
            let text = outcome.kept_reply().as_ref().map(as_text).or_else(|| outcome.answer.clone().flatten());
            Ballot { text: text.unwrap_or_default(), answer, checks, calls_tools }
        };
        Self::new(outcomes.iter().map(read).collect())
    }

    fn new(replies: Vec<Ballot>) -> Self {
        let mut camps = Vec::new();
        for (position, reply) in replies.iter().enumerate() {
            join_camp(&mut camps, position, reply.checks, |at| &replies[at].answer);
        }
        Self { replies, camps }
    }

    /// At least two gave an answer, and no answer differs.
    pub fn is_unanimous(&self) -> bool {
        matches!(self.camps.as_slice(), [camp] if camp.len() > 1)
    }

    /// Replies that agree need only one verdict, on the shortest of them.
    pub fn text_of_each_camp(&self) -> Vec<&str> {
        let shortest =
            |camp: &Vec<usize>| camp.iter().map(|member| &*self.replies[*member].text).min_by_key(|text| text.len());
        self.camps.iter().filter_map(shortest).collect()
    }

    /// Each reply's score, from one for each camp. A reply in no camp gets 0.
    pub fn spread(&self, camp_scores: impl IntoIterator<Item = f64>) -> Vec<f64> {
        let mut scores = vec![0.0; self.replies.len()];
        for (camp, score) in self.camps.iter().zip(camp_scores) {
            for member in camp {
                scores[*member] = score;
            }
        }
        scores
    }

    /// Each reply's score, given its model's price. `None` if the replies cannot be compared.
    pub fn vote(&self, prices: &[f64]) -> Option<Vec<f64>> {
        let first_of = |camp: &Vec<usize>| &self.replies[camp[0]];
        if self.camps.iter().all(|camp| first_of(camp).checks.passed_examples()) {
            return Some(self.spread(std::iter::repeat(1.0)));
        }
        // Two calls may do the same in other words, and there are many good next steps.
        if self.camps.len() > 1 && self.camps.iter().any(|camp| first_of(camp).calls_tools) {
            return None;
        }
        let (stating, open): (Vec<_>, Vec<_>) =
            self.camps.iter().partition(|camp| first_of(camp).answer != Answer::Open);
        let voters: usize = stating.iter().map(|camp| camp.len()).sum();
        if self.replies.len() < 2 || voters <= open.len() {
            return None;
        }

        let support = |camp: &Vec<usize>| camp.iter().map(|member| weight(prices[*member], prices)).sum::<usize>();
        let most = stating.iter().map(|camp| support(camp)).max();
        let winners: Vec<&Ballot> =
            stating.into_iter().filter(|camp| Some(support(camp)) == most).map(first_of).collect();
        let score = |camp: &Vec<usize>| {
            let wins = winners.iter().any(|winner| first_of(camp).gives(&winner.answer));
            f64::from(wins) / winners.len() as f64
        };
        Some(self.spread(self.camps.iter().map(score)))
    }
}

impl Ballot {
    /// Prose in which no answer was found may still hold the one that the others state.
    fn gives(&self, answer: &Answer) -> bool {
        match (&self.answer, answer) {
            (Answer::Open, Answer::Value(value)) => {
                accepts(Grader::Contains, &self.text, &Answer::Open, &value.to_string())
            }
            _ => self.answer == *answer,
        }
    }
}

/// The price's rank, from 1 for the cheapest. A plain majority misses a strong model that is right against weaker ones.
pub(crate) fn weight(price: f64, prices: &[f64]) -> usize {
    1 + prices.iter().filter(|other| **other < price).count()
}

#[cfg(test)]
mod tests {
    use super::*;
    use atlas_router_core::Check;

    const ESSAY: &str = "There is much to weigh here.\n\nSome would say 12, for good reasons.\n\nOthers are less sure.";

    fn ballot(text: &str) -> Ballot {
        Ballot { text: text.into(), answer: Answer::in_text(text, ""), checks: Checks::default(), calls_tools: false }
    }

    /// From the cheapest model's reply to that of the most expensive.
    fn vote(replies: Vec<Ballot>) -> Option<Vec<f64>> {
        let prices: Vec<f64> = (0..replies.len()).map(|rank| rank as f64).collect();
        Ballots::new(replies).vote(&prices)
    }

    #[test]
    fn the_answer_with_most_weight_is_right_and_prose_alone_gets_no_grade() {
        for (texts, expected) in [
            (vec!["12", "Answer: 12.0", "13", "12"], Some(vec![1.0, 1.0, 0.0, 1.0])),
            (vec!["11", "12", "13"], Some(vec![0.0, 0.0, 1.0])),
            (vec!["12", "12", "13"], Some(vec![0.5, 0.5, 0.5])),
            (vec!["12", "I don't know.", "I don't know."], Some(vec![1.0, 0.0, 0.0])),
            (vec!["12", "12", ESSAY], Some(vec![1.0, 1.0, 1.0])),
            (vec!["13", "13", ESSAY], Some(vec![1.0, 1.0, 0.0])),
            (vec!["12", ESSAY], None),
            (vec!["12"], None),
        ] {
            assert_eq!(vote(texts.iter().copied().map(ballot).collect()), expected, "{texts:?}");
        }
    }

    #[test]
    fn tool_calls_that_differ_are_left_for_a_judge() {
        let call = |arguments| Ballot { calls_tools: true, ..ballot(arguments) };
        assert_eq!(vote(vec![call("['-la']"), call("['-al']"), call("['-al']")]), None);
        assert_eq!(vote(vec![call("['-la']"), call("['-la']")]), Some(vec![1.0, 1.0]));
    }

    #[test]
    fn programs_are_graded_by_their_examples() {
        let program =
            |passes| Ballot { checks: Checks::default().with(Check::Examples, Some(passes)), ..ballot(ESSAY) };
        assert_eq!(vote(vec![program(true), program(false)]), Some(vec![1.0, 0.0]));
    }
}
