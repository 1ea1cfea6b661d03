//! A warning for grades that are too bad to be true.

use super::query::PendingQuery;
use atlas_router_core::text::shorten;
use atlas_router_profiler::log::{Outcome, Reference};

/// Fewer outcomes may all be wrong by chance.
const FEWEST_OUTCOMES: usize = 5;
/// Even weak models do better than this on queries that are worth routing.
const LEAST_SHARE_RIGHT: f64 = 0.05;
/// Enough of a text to see what is amiss.
const BYTES_SHOWN: usize = 200;

pub(crate) fn warn_if_nearly_all_wrong(queries: &[PendingQuery]) {
    let mut graded: Vec<(&PendingQuery, &Outcome, f64)> = Vec::new();
    for query in queries {
        graded
            .extend(query.record.outcomes.iter().filter_map(|outcome| Some((query, outcome, outcome.correct?.get()))));
    }
    let total: f64 = graded.iter().map(|(.., score)| score).sum();
    if graded.len() < FEWEST_OUTCOMES || total > LEAST_SHARE_RIGHT * graded.len() as f64 {
        return;
    }
    let warning = format!(
        "nearly all of the {} outcomes are graded wrong, so check the references and the grader, and then run `grade`",
        graded.len()
    );
    // A query that a server kept is never shown.
    let wrong = || graded.iter().filter(|(query, _, score)| *score < 1.0 && !query.record.is_kept_traffic());
    let with_reply = wrong().find(|(_, outcome, _)| outcome.reply.is_some());
    let Some((query, outcome, _)) = with_reply.or_else(|| wrong().next()) else { return tracing::warn!("{warning}") };
    let shown = |text: &str| format!("{:?}", shorten(text, BYTES_SHOWN));
    let expected = query.record.reference.as_ref().map(Reference::as_str).or(query.record.tests.as_deref());
    let given = outcome.answer.clone().flatten().or_else(|| outcome.reply.clone());
    tracing::warn!(
        "{warning}. For {}, {} gave {}, where {} was expected",
        shown(&query.prompt.last_user_text()),
        outcome.pair(),
        given.as_deref().map_or("nothing".into(), shown),
        expected.map_or("a better verdict".into(), shown),
    );
}
