//! A trainer's model, in the place of one of the pool's.

use super::TraineeRole;
use crate::service::calls::Substitute;
use atlas_router_core::{Failure, FailureKind, Message, Prompt, Reply, text::shorten};
use atlas_router_policy::episode::{Call, Input};
use atlas_router_pool::StandIn;
use parking_lot::Mutex;

/// Enough for a judge to see what was asked, and what came of it.
const TRACED_TURN_BYTES: usize = 2000;

/// The other end of a group's episodes.
#[async_trait::async_trait]
pub trait Trainer: Sync {
    /// What its model writes next in an episode. `None` if it has left.
    async fn turn(&self, episode: usize, messages: &[Message]) -> Option<String>;

    async fn end(&self, episode: usize);
}

pub(super) struct Trainee<'a> {
    trainer: &'a dyn Trainer,
    role: TraineeRole,
    episode: usize,
    /// How many messages it was first shown, and all that it was shown last.
    shown: Mutex<Option<(usize, Vec<Message>)>>,
}

impl<'a> Trainee<'a> {
    pub fn new(trainer: &'a dyn Trainer, role: TraineeRole, episode: usize) -> Self {
        Self { trainer, role, episode, shown: Mutex::default() }
    }

    pub fn has_played(&self) -> bool {
        self.shown.lock().is_some()
    }

    /// Its actions, and what came of each.
    pub fn trace(&self) -> Vec<String> {
        let shown = self.shown.lock();
        let turns = shown.iter().flat_map(|(opening, messages)| messages.iter().skip(*opening));
        turns.map(|turn| shorten(&turn.text(), TRACED_TURN_BYTES)).collect()
    }
}

impl Substitute for Trainee<'_> {
    /// A planner writes its own turns, and the pairs that it asks answer for themselves.
    fn for_call(&self, call: &Call) -> Option<&dyn StandIn> {
        let is_planners_turn = matches!(call.route.input, Input::Turn(_));
        (is_planners_turn || self.role != TraineeRole::Planner).then_some(self)
    }
}

#[async_trait::async_trait]
impl StandIn for Trainee<'_> {
    async fn reply(&self, prompt: &Prompt) -> Result<Reply, Failure> {
        self.shown.lock().get_or_insert((prompt.messages.len(), Vec::new())).1 = prompt.messages.clone();
        let text = self.trainer.turn(self.episode, &prompt.messages).await;
        text.map(Reply::from_text).ok_or_else(|| FailureKind::NotReady.because("the trainer has left"))
    }
}
