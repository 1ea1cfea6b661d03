//! The names and order of the networks' inputs, and the check that a stored policy was trained on the same.
//!
//! Stored weights depend on these lists, and on how `features` works each input out. A change to either needs a new
//! `VERSION`.

use crate::{Error, Result};
use atlas_router_profiler::FeatureSet;

/// Of the features that this release works out.
const VERSION: u32 = 1;
/// What a stored policy that does not name its features was trained on.
const UNNAMED_VERSION: u32 = 1;

/// Declares a struct of `f32` fields. Their order is that of its `NAMES`, and that of a network's inputs.
macro_rules! named_features {
    ($(#[$doc:meta])* struct $name:ident { $($(#[$field_doc:meta])* $field:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default)]
        pub(crate) struct $name {
            $($(#[$field_doc])* pub $field: f32,)*
        }

        impl $name {
            pub const NAMES: &[&str] = &[$(stringify!($field)),*];
            pub const COUNT: usize = Self::NAMES.len();

            pub fn to_array(self) -> [f32; Self::COUNT] {
                [$(self.$field),*]
            }
        }
    };
}
pub(crate) use named_features;

named_features! {
    /// The belief network's inputs. A reply's voters are itself and those that agree; its rivals answered otherwise.
    struct ReplyFeatures {
        /// The agreement model's log-odds that the reply is right, which the network only corrects.
        log_odds,
        /// Those log-odds times `distrust`.
        distrusted_log_odds,
        /// The share of the prior that does not come from the query's own clusters.
        distrust,
        /// The accuracy of the most accurate voter.
        best_voter_accuracy,
        /// The accuracy of the most accurate rival, or 0.
        best_rival_accuracy,
        /// How many voters there are.
        voters,
        /// How many different models they use.
        voter_models,
        /// The share of voters that have a tool.
        voters_with_tool,
        /// Whether some voters have a tool and some have none.
        voters_differ_in_tool_use,
        /// How many rivals there are.
        rivals,
        /// How many replies gave no answer.
        silent_replies,
        /// Whether the reply is open-ended.
        is_open,
        /// How much more often than usual an answer of this shape is right.
        shape_lift,
        /// The voters' mean logarithm of length over expected length.
        voter_verbosity,
        /// The rivals' sum of the same.
        rival_verbosity,
        /// The logarithm of the request's length over a usual one's.
        query_length,
    }
}

named_features! {
    /// The first of the actor's inputs, which are the same for every move.
    struct StateFeatures {
        /// Whether no call has been made.
        no_calls,
        /// Whether one call has been made.
        one_call,
        /// Whether the next call is the last that is allowed.
        one_call_left,
        /// The reward for a right answer.
        worth,
        /// The share of the prior that does not come from the query's own clusters.
        distrust,
        /// The belief in the best reply, or 0.
        confidence,
        /// The highest belief below that, or 0.
        runner_up_belief,
        /// How many calls are trusted just as much as the best reply, itself included.
        replies_tied_for_best,
        /// How many replies gave no answer.
        silent_replies,
        /// The accuracy of the most accurate candidate.
        best_accuracy,
        /// The value of the best move, at the look ahead's full depth.
        best_value,
        /// The logarithm of the request's length over a usual one's.
        query_length,
    }
}

named_features! {
    /// The rest of the actor's inputs. For the move that answers, all but the regrets are 0.
    struct MoveFeatures {
        /// The move's value less the best move's, looking one route ahead.
        regret_at_depth_1,
        /// The same, looking two routes ahead.
        regret_at_depth_2,
        /// The same, looking three routes ahead.
        regret_at_depth_3,
        /// Whether the move asks a candidate.
        is_route,
        /// The candidate's accuracy.
        accuracy,
        /// Its accuracy less the most accurate candidate's.
        accuracy_gap,
        /// The chance that it gives no answer.
        silent_chance,
        /// The chance that its reply is open-ended.
        open_chance,
        /// Its cost in units of reward.
        price,
        /// The logarithm of that, which tells cheap candidates apart.
        log_price,
        /// Whether it has a tool.
        has_tool,
        /// The prior's distrust if it has a tool, or else 0.
        distrusted_tool,
        /// Whether its model has replied already.
        model_has_replied,
        /// How many replies came with the same tool, or likewise with none.
        replies_with_same_tool,
        /// Whether one of those gave no answer.
        same_tool_was_silent,
        /// The chance that it repeats the best reply's answer if both are wrong.
        same_wrong_as_best,
    }
}

/// The features of this release, as a stored policy names them.
pub(super) fn current() -> FeatureSet {
    let owned = |names: &[&str]| names.iter().map(|name| name.to_string()).collect();
    let actor_names = [StateFeatures::NAMES, MoveFeatures::NAMES].concat();
    FeatureSet { version: VERSION, belief: owned(ReplyFeatures::NAMES), actor: owned(&actor_names) }
}

/// Weights that were trained on other features may well have the right size, and would then choose badly in silence.
pub(super) fn check(stored: Option<&FeatureSet>, current: &FeatureSet) -> Result<()> {
    let is_same = match stored {
        Some(stored) => stored == current,
        None => current.version == UNNAMED_VERSION,
    };
    if is_same {
        return Ok(());
    }
    let stored_version = stored.map_or(UNNAMED_VERSION, |stored| stored.version);
    Err(Error::Refused(format!(
        "the policy was trained on features (version {stored_version}) that differ from this release's (version {}): \
         run `train` again",
        current.version
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Released policies rely on these lists without naming them.
    #[test]
    fn the_features_do_not_change_within_a_version() {
        let features = current();
        assert_eq!(features.version, 1);
        assert_eq!(
            features.belief.join(" "),
            "log_odds distrusted_log_odds distrust best_voter_accuracy best_rival_accuracy voters voter_models \
             voters_with_tool voters_differ_in_tool_use rivals silent_replies is_open shape_lift voter_verbosity \
             rival_verbosity query_length"
        );
        assert_eq!(
            features.actor.join(" "),
            "no_calls one_call one_call_left worth distrust confidence runner_up_belief replies_tied_for_best \
             silent_replies best_accuracy best_value query_length regret_at_depth_1 regret_at_depth_2 \
             regret_at_depth_3 is_route accuracy accuracy_gap silent_chance open_chance price log_price has_tool \
             distrusted_tool model_has_replied replies_with_same_tool same_tool_was_silent same_wrong_as_best"
        );
    }

    #[test]
    fn a_policy_that_names_no_features_has_those_of_version_1() {
        assert!(check(None, &FeatureSet { version: 1, ..current() }).is_ok());
        assert!(check(None, &FeatureSet { version: 2, ..current() }).is_err());
    }
}
