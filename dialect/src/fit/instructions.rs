//! Turns of instructions, where the upstream accepts them.

use super::{Accepts, Turns};
use crate::{
    fields::{string, type_of},
    history::is_written_in,
};
use atlas_router_core::{Content, Dialect, Json, Message, Parameters, Part, Role};

/// Stands between a tool's result and a user's turn, for a model that refuses one after the other.
const FILLER_REPLY: &str = "Noted.";

pub(super) fn place(turns: &mut Turns, parameters: &Parameters, accepts: Accepts) {
    let is_foreign = parameters.dialect != accepts.dialect;
    let is_in_place = accepts.instructions_in_place(parameters);
    if is_in_place && !is_foreign {
        return;
    }
    remove_spent(turns);
    let leading = Message::leading_instructions(turns);
    let is_one_text =
        |turn: &Message| turn.role == Role::System && matches!(turn.parts.as_slice(), [only] if !only.is_attribution());
    let is_joined = match accepts.dialect {
        // Its `system` takes any number of blocks, each with its own cache marker.
        Dialect::Anthropic => !is_foreign && leading > 1,
        Dialect::Chat | Dialect::Responses => leading > 1 || turns[..leading].iter().any(|turn| !is_one_text(turn)),
    };
    if is_joined {
        join_leading(turns.to_mut(), leading, accepts.dialect);
    }
    if !is_in_place {
        give_later_to_user(turns);
    }
    // OpenAI wants the word "JSON" in `input`, and a system turn would go to `instructions`.
    let wants_json = parameters.response_format.as_ref().is_some_and(|format| type_of(&format.json) == "json_object");
    if wants_json && accepts.dialect == Dialect::Responses && leading > 0 {
        turns.to_mut()[0].edit().role = Role::Developer;
    }
}

/// Takes out those that have only a setting, and those that were meant for one request which has passed.
fn remove_spent(turns: &mut Turns) {
    let last_of_user = turns.iter().rposition(|turn| matches!(turn.role, Role::User | Role::Tool));
    let is_spent = |at: usize, turn: &Message| {
        let is_cleared = || Some(at) < last_of_user && setting(turn, "clear_at") == Some(Json::of("next_user_message"));
        turn.is_instruction() && (turn.parts.iter().all(Part::is_attribution) || is_cleared())
    };
    if turns.iter().enumerate().any(|(at, turn)| is_spent(at, turn)) {
        let kept = turns.iter().enumerate().filter(|(at, turn)| !is_spent(*at, turn));
        *turns = kept.map(|(_, turn)| turn.clone()).collect();
    }
}

fn join_leading(turns: &mut Vec<Message>, count: usize, dialect: Dialect) {
    let without_lost_markers = |mut turn: Message| {
        turn.edit().cache_markers.retain(|(_, marker)| marker.dialect == dialect);
        turn
    };
    let system = Message::joined_instructions(turns.drain(..count).map(without_lost_markers));
    turns.insert(0, system);
}

/// To move them to the start would change that, and lose all that is cached.
fn give_later_to_user(turns: &mut Turns) {
    let leading = Message::leading_instructions(turns);
    if !turns[leading..].iter().any(Message::is_instruction) {
        return;
    }
    let later = turns.to_mut().split_off(leading);
    let placed = turns.to_mut();
    // Nothing may come between a call and its result.
    let mut waiting = Vec::new();
    for turn in later {
        if turn.is_instruction() {
            waiting.push(as_users(&turn));
            continue;
        }
        if turn.role != Role::Tool {
            placed.append(&mut waiting);
        }
        placed.push(turn);
    }
    placed.append(&mut waiting);
}

fn as_users(instruction: &Message) -> Message {
    let mut parts = vec![Part::Text(format!("<system>\n{}\n</system>", instruction.text()).into())];
    parts.extend(instruction.parts.iter().filter(|part| !matches!(part, Part::Text(_))).cloned());
    let marker = instruction.cache_markers.last().map(|(_, marker)| (parts.len(), marker.clone()));
    Content { cache_markers: marker.into_iter().collect(), ..Content::new(Role::User, parts) }.into()
}

pub(super) fn reply_to_results(turns: &mut Turns) {
    let mut replied: Vec<Message> = Vec::new();
    for turn in with_attachments_apart(turns) {
        if turn.role == Role::User && replied.last().is_some_and(|previous| previous.role == Role::Tool) {
            replied.push(Message::new(Role::Assistant, FILLER_REPLY));
        }
        replied.push(turn);
    }
    *turns = replied.into();
}

/// Chat Completions has the pictures of tools' results in a user's turn after them, and that turn needs a reply before it too.
fn with_attachments_apart(turns: &[Message]) -> Vec<Message> {
    let mut apart = Vec::new();
    for run in turns.chunk_by(|a, b| a.role == Role::Tool && b.role == Role::Tool) {
        let mut attachments = Vec::new();
        for mut turn in run.iter().cloned() {
            if turn.role == Role::Tool && turn.attachments() > 0 && !is_written_in(&turn, Dialect::Chat) {
                attachments.extend(turn.edit().parts.extract_if(.., |part| !matches!(part, Part::Text(_))));
            }
            apart.push(turn);
        }
        if !attachments.is_empty() {
            apart.push(Message::with_parts(Role::User, attachments));
        }
    }
    apart
}

pub(super) fn join_users_turns(turns: &mut Turns) {
    // Such a turn had only reasoning, and is not sent.
    let is_empty = |turn: &Message| turn.role == Role::Assistant && turn.parts.is_empty() && turn.tool_calls.is_empty();
    let mut joined: Vec<Message> = Vec::new();
    for turn in turns.iter().filter(|turn| !is_empty(turn)).cloned() {
        match joined.last_mut().filter(|last| last.role == Role::User && turn.role == Role::User) {
            Some(last) => {
                last.append(turn);
                last.edit();
            }
            None => joined.push(turn),
        }
    }
    *turns = joined.into();
}

/// The latest effort that a turn has set for the rest of the conversation.
pub(crate) fn effort_in_turns(turns: &[Message]) -> Option<String> {
    let effort =
        |turn: &Message| setting(turn, "output_config").or_else(|| setting(turn, "reasoning"))?.field("effort");
    let latest = turns.iter().rev().filter(|turn| turn.is_instruction()).find_map(effort)?;
    Some(string(Some(latest)))
}

fn setting(turn: &Message, name: &str) -> Option<Json> {
    turn.original().first()?.json.field(name)
}
