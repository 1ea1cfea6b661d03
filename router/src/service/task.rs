//! Which task and which conversation a request belongs to. Every replica works out the same from the request alone.

use super::{choice::Choice, response::Routed};
use crate::tenant::{Task, TaskChoice};
use atlas_router_core::{Message, ModelMark, Part, Prompt, Role};
use atlas_router_policy::Path;
use atlas_router_profiler::tasks::toolset;
use jiff::Timestamp;
use sha2::{Digest, Sha256};
use uuid::Uuid;

/// A key takes the bits of a UUID that follow its variant, so that the id of a step can name its task.
const KEY_BITS: u32 = 62;
const KEY_MASK: u64 = (1 << KEY_BITS) - 1;
/// It is set in a task's key, and clear in the id of a request that has no task.
const HAS_TASK: u64 = 1;
/// A call's id that ends in so many letters and digits is random. Some servers only number their calls, as in
/// `call_0` or `functions.shell:0`.
const RANDOM_ID_LENGTH: usize = 16;
/// Of each end of a text. With its length, that tells it from others, and a long prompt takes no longer.
const END_BYTES: usize = 512;

pub struct Belonging {
    conversation: i64,
    has_session: bool,
    /// `None` for a task's first step, since a task is known by its first tool call.
    task: Option<i64>,
    step_id: Uuid,
    /// It is, or may become, a tool loop.
    pub is_agent: bool,
    pub is_stuck: bool,
}

impl Belonging {
    pub fn of(prompt: &Prompt, tenant: &str, is_agent: bool) -> Self {
        let session = prompt.parameters.session.as_deref();
        let opening = || {
            let mut hasher = hasher_for(tenant, "opening");
            let turns = prompt.messages.iter().take_while(|turn| turn.role != Role::Assistant);
            turns.filter(|turn| turn.role == Role::User).for_each(|turn| add_turn(&mut hasher, turn));
            key(hasher)
        };
        let conversation = session.map_or_else(opening, |name| session_key(tenant, name));
        let first_call = prompt.task_so_far().first().and_then(|turn| turn.tool_calls.first());
        let task = first_call.map(|call| task_key(tenant, conversation, prompt, &call.id.to_str()));
        Self {
            conversation,
            has_session: session.is_some(),
            task,
            step_id: step_id(task),
            is_agent: is_agent || first_call.is_some(),
            is_stuck: prompt.is_stuck(),
        }
    }

    pub fn opens_task(&self) -> bool {
        self.task.is_none()
    }

    /// Whether the conversation is among this share of all. Those of a smaller share are also in a larger one.
    pub fn is_among(&self, share: f64) -> bool {
        (self.conversation as f64) < share * (1u64 << KEY_BITS) as f64
    }

    /// Ends in the tenant's name, so that any replica can tell who may grade it.
    pub fn request_id(&self, tenant: &str, is_step: bool) -> String {
        let uuid =
            if is_step { self.step_id } else { Uuid::from_u128(Uuid::now_v7().as_u128() & !u128::from(HAS_TASK)) };
        [&*uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer()), tenant].join(".")
    }
}

fn step_id(task: Option<i64>) -> Uuid {
    let (high, low) = Uuid::now_v7().as_u64_pair();
    Uuid::from_u64_pair(high, task.map_or(low | HAS_TASK, |task| low & !KEY_MASK | task as u64))
}

/// The key or the alias of the task that a request's id names.
pub(super) fn task_in(id: Uuid) -> Option<i64> {
    let low = id.as_u64_pair().1;
    (low & HAS_TASK != 0).then_some((low & KEY_MASK) as i64)
}

pub fn session_key(tenant: &str, session: &str) -> i64 {
    key(hasher_for(tenant, "session").chain_update(session))
}

fn task_key(tenant: &str, conversation: i64, prompt: &Prompt, first_call_id: &str) -> i64 {
    let mut hasher = hasher_for(tenant, "task").chain_update(first_call_id);
    let ending = ModelMark::taken_off(first_call_id).bytes().rev().take_while(u8::is_ascii_alphanumeric);
    // A client may rewrite earlier turns as it goes, so those count only where they must.
    if ending.count() < RANDOM_ID_LENGTH {
        hasher.update(conversation.to_le_bytes());
        prompt.before_task().iter().filter(|turn| turn.role == Role::User).for_each(|turn| add_turn(&mut hasher, turn));
    }
    key(hasher)
}

/// No tenant's name has a space.
fn hasher_for(tenant: &str, kind: &str) -> Sha256 {
    [tenant, " ", kind, " "].into_iter().fold(Sha256::new(), Sha256::chain_update)
}

fn add_turn(hasher: &mut Sha256, turn: &Message) {
    for part in &turn.parts {
        let bytes = match part {
            Part::Text(text) | Part::Image(text) => text.as_written().as_bytes(),
            Part::Unknown(_) => continue,
        };
        hasher.update((bytes.len() as u64).to_le_bytes());
        let (start, rest) = bytes.split_at(bytes.len().min(END_BYTES));
        hasher.update(start);
        hasher.update(&rest[rest.len().saturating_sub(END_BYTES)..]);
    }
}

fn key(hasher: Sha256) -> i64 {
    let digest: [u8; 32] = hasher.finalize().into();
    (u64::from_le_bytes(std::array::from_fn(|at| digest[at])) & KEY_MASK | HAS_TASK) as i64
}

impl Choice<'_> {
    /// The request as a part of its task, until it has an answer. Its payer adds the cost.
    pub(super) fn unanswered_step(&self) -> Option<Task> {
        let id = task_in(self.request.belonging.step_id).filter(|_| self.is_step)?;
        let Belonging { conversation, has_session, is_agent, .. } = self.request.belonging;
        let choice = TaskChoice {
            control_share: self.control_share,
            is_control: self.decision.path == Path::Control,
            ..TaskChoice::default()
        };
        let began = Timestamp::now().as_millisecond();
        Some(Task { id, conversation, has_session, began, last_began: began, is_agent, choice, ..Task::default() })
    }

    pub(super) fn note_answer(&self, step: &mut Task, tenant: &str, routed: &Routed, is_kept: bool) {
        let model = &routed.routing.pair().model;
        let first_call = routed.reply.tool_calls.first();
        step.steps = 1;
        step.is_stuck = self.is_moved;
        step.is_finished = first_call.is_none();
        if is_kept && step.is_agent && step.is_finished {
            step.last_step.clone_from(&routed.routing.id);
        }
        if !self.request.belonging.opens_task() {
            return;
        }
        step.openings = 1;
        step.choice.model.clone_from(model);
        step.choice.named = self.deployment.named_besides_default(&self.request.options.model).into();
        step.choice.probability = self.probability_of(routed.routing.pair).unwrap_or(0.0);
        step.choice.is_by_text = self.is_by_text();
        if !self.request.prompt.parameters.tools.is_empty() {
            step.choice.toolset = toolset(&self.request.prompt, tenant);
        }
        if let Some(call) = first_call {
            let marked_id = ModelMark::of(model).added_to(&call.id.to_str());
            step.choice.alias = step.id;
            step.id = task_key(tenant, step.conversation, &self.request.prompt, &marked_id);
        }
    }
}
