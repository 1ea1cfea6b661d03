//! Small functions of chances and scores.

/// `logit` raises a chance to this, so that log-odds stay finite.
const LEAST_CHANCE: f32 = 0.002;
/// It lowers a chance to this, for the same reason.
const MOST_CHANCE: f32 = 0.998;

pub(crate) fn sigmoid(log_odds: f32) -> f32 {
    1.0 / (1.0 + (-log_odds).exp())
}

pub(crate) fn logit(chance: f32) -> f32 {
    let chance = chance.clamp(LEAST_CHANCE, MOST_CHANCE);
    (chance / (1.0 - chance)).ln()
}

/// The position of the highest score: the first of equals, and 0 if there are none.
pub(crate) fn argmax(scores: &[f32]) -> usize {
    let mut best = 0;
    for (at, score) in scores.iter().enumerate() {
        if score.total_cmp(&scores[best]).is_gt() {
            best = at;
        }
    }
    best
}

pub(crate) fn softmax(scores: &[f32]) -> Vec<f32> {
    // Taking the highest score from each keeps `exp` from overflowing.
    let highest = scores[argmax(scores)];
    let total: f32 = scores.iter().map(|score| (score - highest).exp()).sum();
    scores.iter().map(|score| (score - highest).exp() / total).collect()
}
