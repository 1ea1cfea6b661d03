//! Lends the pool's sandbox to the reading of logs.

use atlas_router_core::Checks;
use atlas_router_pool::{Checker, SoleCaller};
use atlas_router_profiler::log::ExampleRunner;
use std::{io, sync::Arc};
use tokio::runtime::{Builder, Runtime};

/// Logs are read on threads that no runtime drives, so it has one of its own.
pub struct SandboxedExamples {
    checker: Arc<Checker>,
    /// Until it is dropped.
    runtime: Option<Runtime>,
}

impl SandboxedExamples {
    /// `None` unless examples are `wanted`.
    pub fn start_if(wanted: bool) -> io::Result<Option<Self>> {
        let start = || Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = wanted.then(start).transpose()?;
        Ok(runtime.map(|runtime| Self { checker: Arc::default(), runtime: Some(runtime) }))
    }
}

impl ExampleRunner for SandboxedExamples {
    fn has_examples(&self, question: &str) -> bool {
        Checker::has_examples(question)
    }

    fn run(&self, question: &str, reply: &str) -> Result<Checks, String> {
        let (checker, question, reply) = (self.checker.clone(), question.to_owned(), reply.to_owned());
        let run = async move { checker.run_examples(&question, &reply, &SoleCaller::default()).await };
        let task = self.runtime.as_ref().ok_or("the sandbox has ended")?.spawn(run);
        let checks = futures::executor::block_on(task).map_err(|error| error.to_string())?;
        checks.map_err(|failure| format!("the pool has `examples = true`, and {failure}"))
    }
}

/// A runtime that is simply dropped panics if its owner is a task of another.
impl Drop for SandboxedExamples {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
