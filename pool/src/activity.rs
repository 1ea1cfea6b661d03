//! Each call of a run to a model or a tool, for a trace. It holds no text.

use crate::{Backend, Meter};
use atlas_router_core::{FailureKind, Usage};
use std::time::SystemTime;

pub struct Activity {
    pub callee: Callee,
    pub started: SystemTime,
    /// `None` if the run was cancelled meanwhile.
    pub ended: Option<SystemTime>,
    /// The label of its kind.
    pub failure: Option<&'static str>,
}

pub enum Callee {
    Model {
        name: String,
        backend: Backend,
        usage: Usage,
        usd: f64,
    },
    /// That of the run's pair.
    Tool,
}

/// What a meter notes if its owner asks for that.
pub struct Activities {
    pub list: Vec<Activity>,
    /// When the last one ended, or the run began.
    since: SystemTime,
}

impl Default for Activities {
    fn default() -> Self {
        Self { list: Vec::new(), since: SystemTime::now() }
    }
}

impl Activities {
    /// Of calls that ran beside the run's own.
    pub(crate) fn add(&mut self, side: Self) {
        self.list.extend(side.list);
        self.since = self.since.max(side.since);
    }
}

impl Meter {
    pub(crate) fn note_model_call(&mut self, name: &str, backend: &Backend) {
        let Some(activities) = &mut self.activities else { return };
        let callee = Callee::Model { name: name.into(), backend: backend.clone(), usage: Usage::default(), usd: 0.0 };
        activities.list.push(Activity { callee, started: SystemTime::now(), ended: None, failure: None });
    }

    /// Of the call that is under way.
    pub(crate) fn note_bill(&mut self, billed: Usage, billed_usd: f64) {
        let last = self.activities.as_mut().and_then(|activities| activities.list.last_mut());
        if let Some(Activity { callee: Callee::Model { usage, usd, .. }, .. }) = last {
            (*usage, *usd) = (billed, billed_usd);
        }
    }

    pub(crate) fn note_model_end(&mut self, failure: Option<FailureKind>) {
        let Some(Activities { list, since }) = &mut self.activities else { return };
        *since = SystemTime::now();
        if let Some(call) = list.last_mut() {
            call.ended = Some(*since);
            call.failure = failure.map(FailureKind::label);
        }
    }

    /// A run does one thing at a time, so the tool has had the time since the last call.
    pub(crate) fn note_tool_end(&mut self, has_failed: bool) {
        let Some(Activities { list, since }) = &mut self.activities else { return };
        let started = std::mem::replace(since, SystemTime::now());
        let failure = has_failed.then_some("tool_error");
        list.push(Activity { callee: Callee::Tool, started, ended: Some(*since), failure });
    }
}
