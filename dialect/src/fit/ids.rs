//! The ids of tool calls: unique in their conversation, and in a form that the upstream accepts.

use super::{Accepts, Turns, digest};
use crate::history::unmarked_id;
use atlas_router_core::{Message, ModelMark, ToolCall};
use std::collections::{HashMap, HashSet, VecDeque};

/// Mistral takes no other length, and every other provider takes this one.
const NEW_ID_CHARS: usize = 9;

/// For the call at `index` in the turn at `turn`.
fn new_id(seed: &str, turn: usize, index: usize) -> String {
    digest(&format!("{seed} {turn} {index}"))[..NEW_ID_CHARS].into()
}

pub(super) fn replace_refused(turns: &mut Turns, own_mark: ModelMark, accepts: Accepts) {
    // An id that the model made itself is right for it in any form, and may hold its reasoning.
    let is_accepted =
        |marked: &str| accepts.call_id(ModelMark::taken_off(marked)) || ModelMark::on(marked) == Some(own_mark);
    let ids = || turns.iter().flat_map(|turn| &turn.tool_calls).map(|call| &call.id);
    let mut used = HashSet::new();
    if ids().all(|id| is_accepted(&id.to_str()) && used.insert(unmarked_id(id))) {
        return;
    }

    used.clear();
    // For each id of the latest calls, what the upstream is sent in its place, until it has been answered.
    let mut unanswered: HashMap<String, VecDeque<String>> = HashMap::new();
    for (at, turn) in turns.to_mut().iter_mut().enumerate() {
        if !turn.tool_calls.is_empty() {
            unanswered.clear();
        }
        let mut sent_ids = Vec::new();
        for (index, call) in turn.tool_calls.iter().enumerate() {
            let id = unmarked_id(&call.id);
            let is_kept = is_accepted(&call.id.to_str()) && used.insert(id.clone());
            let sent = if is_kept { id } else { new_id(&id, at, index) };
            unanswered.entry(call.id.to_string()).or_default().push_back(sent.clone());
            sent_ids.push(sent);
        }
        if let Some(id) = &turn.tool_call_id {
            let sent = unanswered.get_mut(&*id.to_str()).and_then(VecDeque::pop_front);
            sent_ids.push(sent.unwrap_or_else(|| unmarked_id(id)));
        }
        if !turn.call_ids().map(unmarked_id).eq(sent_ids.iter().cloned()) {
            turn.replace_call_ids(sent_ids);
        }
    }
}

/// Some models give no ids, or number their calls from 0 in every reply. Callers pair results with calls by id alone.
pub(super) fn make_unique(calls: &mut [ToolCall], earlier: &[Message]) {
    if calls.is_empty() {
        return;
    }
    let earlier_calls = earlier.iter().flat_map(|turn| &turn.tool_calls);
    let mut used: HashSet<String> = earlier_calls.map(|call| unmarked_id(&call.id)).collect();
    for (index, call) in calls.iter_mut().enumerate() {
        if call.id.is_empty() || !used.insert(call.id.to_string()) {
            call.id = new_id(call.json().as_str(), earlier.len(), index).into();
        }
    }
}
