//! Replies to one question, put together by their answers. Every vote counts these.

use super::Answer;
use crate::Checks;

/// Puts the reply at `position` into the first camp whose members all agree with it, or else into a new one. A reply
/// that has no answer, or has failed a check, joins none. The order of the camps matters, since a bare "5" agrees with
/// both "5 minutes" and "5 seconds".
pub fn join_camp<'a>(
    camps: &mut Vec<Vec<usize>>,
    position: usize,
    checks: Checks,
    answer_at: impl Fn(usize) -> &'a Answer,
) {
    let answer = answer_at(position);
    if *answer == Answer::Missing || checks.any_failed() {
        return;
    }
    match camps.iter_mut().find(|camp| camp.iter().all(|member| answer_at(*member).agrees_with(answer))) {
        Some(camp) => camp.push(position),
        None => camps.push(vec![position]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Check;

    #[test]
    fn only_sound_replies_with_the_same_answer_share_a_camp() {
        let (seven, eight) = (Answer::of("7"), Answer::of("8"));
        let (sound, failed) = (Checks::default(), Checks::default().with(Check::Examples, Some(false)));
        let replies = [
            (&eight, sound),
            (&seven, sound),
            (&Answer::Missing, sound),
            (&seven, failed),
            (&Answer::Open, sound),
            (&Answer::Open, sound),
            (&seven, sound),
        ];
        let mut camps = Vec::new();
        for (position, (_, checks)) in replies.iter().enumerate() {
            join_camp(&mut camps, position, *checks, |at| replies[at].0);
        }
        assert_eq!(camps, [vec![0], vec![1, 6], vec![4], vec![5]]);
    }

    #[test]
    fn a_bare_number_does_not_join_two_answers_that_differ() {
        let answers = ["5", "5 minutes", "5 seconds"].map(Answer::of);
        let mut camps = Vec::new();
        for position in 0..answers.len() {
            join_camp(&mut camps, position, Checks::default(), |at| &answers[at]);
        }
        assert_eq!(camps, [vec![0, 1], vec![2]]);
    }
}
