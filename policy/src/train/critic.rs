//! What PPO's critic sees: the state, and how the pairs would do.
//!
//! The actor never sees the latter, but it takes most of the luck out of advantages.

use super::sampler::TrainingEpisode;
use crate::small::{
    Move, Position, State,
    feature_set::{StateFeatures, named_features},
    features::concatenate,
};

pub(super) const CRITIC_INPUTS: usize = StateFeatures::COUNT + HindsightFeatures::COUNT;
/// Routes come most promising first, and this many of the first are also summed up apart from the rest.
const LEADING_ROUTES: usize = 3;

named_features! {
    /// The critic's inputs after the state's. The critic is not stored, so these have no version.
    struct HindsightFeatures {
        /// How right the best reply so far is.
        best_reply_correctness,
        /// How right the next move's reply is, in expectation over the actor's choice.
        expected_correctness,
        /// The price of the next move, in the same expectation.
        expected_price,
        /// The chance that the next move is a route.
        route_probability,
        /// The mean correctness of the legal routes.
        mean_route_correctness,
        /// The same of the first `LEADING_ROUTES`, in which one that is lacking counts as wrong.
        leading_route_correctness,
        /// How right the legal route with the highest accuracy is.
        most_accurate_route_correctness,
    }
}

/// For a position with a choice. `probabilities` are the actor's, one for each move.
pub(super) fn critic_inputs(
    episode: &TrainingEpisode,
    state: &State,
    position: &Position,
    probabilities: &[f32],
) -> [f32; CRITIC_INPUTS] {
    // Every move's row starts with the same features of the state.
    let of_state = &position.actor_inputs[0][..StateFeatures::COUNT];
    concatenate(of_state, &hindsight(episode, state, position, probabilities).to_array())
}

fn hindsight(
    episode: &TrainingEpisode,
    state: &State,
    position: &Position,
    probabilities: &[f32],
) -> HindsightFeatures {
    let correctness = |candidate: usize| episode.correctness(candidate);
    let best_reply_correctness = position.best_call.map_or(0.0, |call| correctness(state.calls[call].candidate));

    let mut expected_correctness = 0.0;
    let mut expected_price = 0.0;
    let mut route_probability = 0.0;
    for (next, probability) in position.moves.iter().zip(probabilities) {
        match *next {
            Move::Route(candidate) => {
                expected_correctness += probability * correctness(candidate);
                expected_price += probability * state.candidates[candidate].price;
                route_probability += probability;
            }
            Move::Answer => expected_correctness += probability * best_reply_correctness,
        }
    }

    let routes = || position.moves.iter().filter_map(Move::candidate);
    let total_correctness: f32 = routes().map(correctness).sum();
    let leading_correctness: f32 = routes().take(LEADING_ROUTES).map(correctness).sum();
    let accuracy = |candidate: &usize| state.candidates[*candidate].stats.accuracy;
    let most_accurate = routes().max_by(|a, b| accuracy(a).total_cmp(&accuracy(b)));
    HindsightFeatures {
        best_reply_correctness,
        expected_correctness,
        expected_price,
        route_probability,
        mean_route_correctness: total_correctness / routes().count() as f32,
        leading_route_correctness: leading_correctness / LEADING_ROUTES as f32,
        most_accurate_route_correctness: most_accurate.map_or(0.0, correctness),
    }
}
