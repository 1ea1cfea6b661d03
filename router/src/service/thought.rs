//! A strategy's thought, as the caller sees it.

use super::{deployment::Deployment, response::Step};
use atlas_router_core::{FailureKind, text::shorten};
use atlas_router_policy::episode::{Action, Input, Route, Thought, Transcript};

/// A page. A model that reasons may think for a hundred.
const NOTE_BYTES: usize = 4000;

/// `None` if there is nothing to tell, as when the planner is only asked for its turn.
pub(super) fn as_step(thought: &Thought, transcript: &Transcript, deployment: &Deployment) -> Option<Step> {
    let name = |pair: usize| deployment.pair(pair);
    let asking = |route: &Route| match &route.input {
        Input::SubQuery(prompt) => {
            format!("ask {}: {}", name(route.estimate.pair), shorten(&prompt.last_user_text(), NOTE_BYTES))
        }
        Input::Whole | Input::Turn(_) => format!("ask {}", name(route.estimate.pair)),
    };
    let mut notes: Vec<String> = thought.notes.iter().map(|note| shorten(note, NOTE_BYTES)).collect();
    for (exchange, belief) in transcript.exchanges.iter().zip(&thought.beliefs) {
        notes.push(format!("{} {:.0}%", name(exchange.pair()), 100.0 * belief));
    }
    match &thought.action {
        Action::Route(routes) => notes.extend(routes.iter().map(asking)),
        Action::Commit(route) => notes.push(format!("let {} answer", name(route.estimate.pair))),
        Action::Answer | Action::Compose(_) => notes.push("answer".into()),
        Action::Consult(_) | Action::GiveUp => {}
    }
    let leader = thought.best.and_then(|best| transcript.exchanges.get(best));
    (!notes.is_empty()).then(|| Step {
        thought: Some(notes.join(", ")),
        pair: leader.map(|exchange| name(exchange.pair()).clone()),
        belief: thought.best.and_then(|best| thought.beliefs.get(best)).map_or(0.0, |belief| (*belief).into()),
        failure: thought.format_error.as_ref().map(|error| FailureKind::NoAnswer.because(error)),
        is_constrained: thought.is_constrained,
        ..Step::default()
    })
}
