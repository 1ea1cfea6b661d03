//! What one replica has served of a tenant's tasks, on its way to the database. None of it is text.

use crate::metrics;
use parking_lot::Mutex;
use std::collections::{BTreeMap, btree_map::Entry};

/// About 30 MB. While the database is down or behind, tasks past this are not recorded.
const MAX_WAITING: usize = 100_000;

/// Some steps of a task.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Task {
    pub id: i64,
    pub conversation: i64,
    pub has_session: bool,
    /// Milliseconds since 1970.
    pub began: i64,
    /// The same, of its latest step.
    pub last_began: i64,
    /// Those that were answered.
    pub steps: i64,
    pub usd: f64,
    pub is_agent: bool,
    /// It was moved to another model.
    pub is_stuck: bool,
    pub is_finished: bool,
    /// The id of the request that finished it, if that is kept.
    pub last_step: String,
    /// How many of the steps were a first one. More than one means that tasks could not be told apart.
    pub openings: i64,
    pub choice: TaskChoice,
}

/// How a task came by its model. The first step has the say in this.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TaskChoice {
    /// What the id of the first step has in the place of the task's. 0 if that is the same.
    pub alias: i64,
    pub model: String,
    /// The pool's model that the request named, unless that is the default one.
    pub named: String,
    pub toolset: u64,
    /// That this model would get it. 0 if the caller, a policy or a failover led to the model.
    pub probability: f64,
    pub is_by_text: bool,
    /// The chance that it had of being in the control group.
    pub control_share: f64,
    pub is_control: bool,
}

impl Task {
    /// The database joins the steps of different replicas in the same way.
    fn add(&mut self, other: Self) {
        self.began = self.began.min(other.began);
        self.last_began = self.last_began.max(other.last_began);
        self.steps += other.steps;
        self.usd += other.usd;
        self.is_agent |= other.is_agent;
        self.is_stuck |= other.is_stuck;
        self.is_finished |= other.is_finished;
        self.openings += other.openings;
        if !other.last_step.is_empty() {
            self.last_step = other.last_step;
        }
        if other.openings > 0 {
            self.choice = other.choice;
        }
    }
}

#[derive(Default)]
pub struct TaskOutbox(Mutex<BTreeMap<i64, Task>>);

impl TaskOutbox {
    pub fn add(&self, task: Task) {
        let mut waiting = self.0.lock();
        let is_full = waiting.len() >= MAX_WAITING;
        match waiting.entry(task.id) {
            Entry::Occupied(mut earlier) => earlier.get_mut().add(task),
            Entry::Vacant(_) if is_full => metrics::step_not_recorded(),
            Entry::Vacant(place) => drop(place.insert(task)),
        }
    }

    /// In the order of their ids, so that replicas lock rows in one order.
    pub fn take(&self) -> Vec<Task> {
        let waiting = std::mem::take(&mut *self.0.lock());
        waiting.into_values().collect()
    }
}
