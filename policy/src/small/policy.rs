//! The think step: weigh the replies so far, then score each legal move.

use super::{
    agreement::AgreementModel,
    feature_set,
    features::{self, ACTOR_INPUTS, BELIEF_INPUTS},
    math::{argmax, sigmoid},
    moves::{Move, legal_moves},
    network::Network,
    state::{ObservedReply, State},
};
use crate::Result;
use atlas_router_profiler::{StoredPolicy, TrainingPoint};

#[derive(Clone)]
pub struct Policy {
    /// Corrects the agreement model's log-odds that a reply is right.
    pub(crate) belief: Network<BELIEF_INPUTS>,
    /// Scores a move.
    pub(crate) actor: Network<ACTOR_INPUTS>,
}

/// An episode's state, made ready for the actor.
pub(crate) struct Position {
    /// For each call, the chance that its reply is right.
    pub beliefs: Vec<f32>,
    /// The call whose reply would be the answer.
    pub best_call: Option<usize>,
    /// The legal ones. Never empty.
    pub moves: Vec<Move>,
    /// One row for each move, or none if there is no choice.
    pub actor_inputs: Vec<[f32; ACTOR_INPUTS]>,
}

impl Policy {
    pub fn load(stored: &StoredPolicy) -> Result<Self> {
        feature_set::check(stored.features.as_ref(), &feature_set::current())?;
        let belief = Network::from_weights(&stored.belief)?;
        let actor = Network::from_weights(&stored.actor)?;
        Ok(Self { belief, actor })
    }

    /// As a profile holds it, with the diagnostics of its training.
    pub fn to_stored(&self, training: Vec<TrainingPoint>) -> Result<StoredPolicy> {
        let belief = self.belief.weights()?;
        let actor = self.actor.weights()?;
        Ok(StoredPolicy { belief, actor, training, features: Some(feature_set::current()), unfamiliar: None })
    }

    /// The move that the actor scores highest.
    pub(super) fn next_move(&self, state: &State) -> Result<Move> {
        let position = self.position(state)?;
        let chosen = if position.moves.len() > 1 { self.best_move(state, &position)? } else { 0 };
        Ok(position.moves[chosen])
    }

    /// The number of the move that the actor scores highest, unless a cascade is being played and has a legal one.
    pub fn best_move(&self, state: &State, position: &Position) -> Result<usize> {
        if let Some(number) = state.playing.and_then(|cascade| cascade.legal_move(state, position)) {
            return Ok(number);
        }
        let scores = self.actor.run(&position.actor_inputs)?;
        Ok(argmax(&scores))
    }

    pub(super) fn position(&self, state: &State) -> Result<Position> {
        let mut agreement = AgreementModel::new(state);
        let beliefs = self.beliefs(state, &agreement)?;
        let best_call = best_call(state, &beliefs);
        let confidence = best_call.map_or(0.0, |call| beliefs[call]);
        let moves = legal_moves(state, confidence);
        let mut actor_inputs = Vec::new();
        if moves.len() > 1 {
            agreement.adopt(&beliefs);
            let values = agreement.values(&moves);
            actor_inputs = features::of_moves(state, &moves, &values, &beliefs, best_call);
        }
        Ok(Position { beliefs, best_call, moves, actor_inputs })
    }

    /// For each call, the chance that its reply is right: 0 if it gave no answer.
    fn beliefs(&self, state: &State, agreement: &AgreementModel) -> Result<Vec<f32>> {
        let evidence = features::evidence(state, agreement);
        let inputs: Vec<_> = evidence.iter().map(|reply| reply.inputs).collect();
        let corrections = self.belief.run(&inputs)?;
        let mut beliefs = vec![0.0; state.calls.len()];
        for (reply, correction) in evidence.iter().zip(corrections) {
            beliefs[reply.call] = sigmoid(reply.log_odds + correction);
        }
        Ok(beliefs)
    }
}

/// The call whose reply is trusted most. Of replies that agree, the better pair's text is given.
fn best_call(state: &State, beliefs: &[f32]) -> Option<usize> {
    let rank = |reply: ObservedReply| (beliefs[reply.call], state.candidates[reply.candidate].stats.accuracy);
    let mut best = state.replies().next()?;
    for reply in state.replies() {
        if rank(reply) > rank(best) {
            best = reply;
        }
    }
    Some(best.call)
}

#[cfg(test)]
mod tests {
    use super::*;
    use atlas_router_profiler::FeatureSet;
    use rand::SeedableRng;

    fn stored() -> StoredPolicy {
        let rng = &mut rand_xoshiro::Xoshiro256Plus::seed_from_u64(0);
        let policy = Policy { belief: Network::random(rng).unwrap(), actor: Network::random(rng).unwrap() };
        policy.to_stored(Vec::new()).unwrap()
    }

    #[test]
    fn a_policy_is_stored_with_its_features_and_loads_with_or_without_them() {
        assert_eq!(stored().features, Some(feature_set::current()));
        assert!(Policy::load(&stored()).is_ok());
        assert!(Policy::load(&StoredPolicy { features: None, ..stored() }).is_ok());
    }

    #[test]
    fn a_policy_that_was_trained_on_other_features_is_refused() {
        let changes: [fn(&mut FeatureSet); 3] = [
            |features| features.version += 1,
            |features| features.belief[3] = "another".into(),
            |features| features.actor.swap(0, 1),
        ];
        for change in changes {
            let mut stored = stored();
            change(stored.features.as_mut().unwrap());
            let error = Policy::load(&stored).err().unwrap().to_string();
            assert!(error.contains("features") && error.ends_with("run `train` again"), "{error}");
        }
    }
}
