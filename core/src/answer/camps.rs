//! Replies to one question, put together by their answers. Every vote counts these.

use super::Answer;
use crate::Checks;

/// The positions of the replies that may be right, with those that agree in one camp. A reply that has no answer or has
/// failed a check is in none. Camps are in the order of their first members.
pub fn camps<'a>(replies: impl IntoIterator<Item = (&'a Answer, Checks)>) -> Vec<Vec<usize>> {
    let mut camps: Vec<(&Answer, Vec<usize>)> = Vec::new();
    for (position, (answer, checks)) in replies.into_iter().enumerate() {
        if *answer == Answer::Missing || checks.any_failed() {
            continue;
        }
        match camps.iter_mut().find(|(first, _)| first.agrees_with(answer)) {
            Some((_, members)) => members.push(position),
            None => camps.push((answer, vec![position])),
        }
    }
    camps.into_iter().map(|(_, members)| members).collect()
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
        assert_eq!(camps(replies), [vec![0], vec![1, 6], vec![4], vec![5]]);
    }
}
