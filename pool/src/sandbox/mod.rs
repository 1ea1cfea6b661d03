//! Python that can compute and do nothing else, a few programs at a time.

#[cfg_attr(not(target_os = "linux"), path = "no_confine.rs")]
mod confine;
mod installation;
mod interpreter;
mod limits;
mod scratch;
#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests;

pub(crate) use interpreter::Event;
pub(crate) use limits::TIME_LIMIT;

use crate::{Caller, limits::Turn, resources::Resources};
use atlas_router_core::{Failure, FailureKind};
use installation::Installation;
use interpreter::Interpreter;
use std::{sync::Arc, time::Duration};
use tokio::sync::OnceCell;

pub(crate) struct Sandbox {
    resources: Arc<Resources>,
    /// Looked for when it is first needed, and again after a reload.
    installation: OnceCell<Installation>,
}

impl Sandbox {
    pub fn new(resources: Arc<Resources>) -> Self {
        Self { resources, installation: OnceCell::new() }
    }

    pub async fn prepare(&self) -> Result<(), Failure> {
        self.installation().await.map(drop)
    }

    /// What one program prints, or what went wrong with it.
    pub async fn evaluate(&self, program: &str, caller: &dyn Caller) -> Result<Result<String, String>, Failure> {
        self.evaluate_within(TIME_LIMIT, program, caller).await
    }

    pub async fn evaluate_within(
        &self,
        limit: Duration,
        program: &str,
        caller: &dyn Caller,
    ) -> Result<Result<String, String>, Failure> {
        let installation = self.installation().await?;
        let _turn = self.resources.processor.wait(caller).await;
        run_once(installation, program, limit).await
    }

    /// An interpreter that keeps its variables from one program to the next.
    pub async fn open<'a>(&'a self, caller: &'a dyn Caller) -> Result<Notebook<'a>, Failure> {
        let installation = self.installation().await?;
        let place = self.resources.interpreters.wait(caller).await;
        let _turn = self.resources.processor.wait(caller).await;
        Ok(Notebook {
            interpreter: Interpreter::start(installation)?,
            resources: &self.resources,
            caller,
            _place: place,
        })
    }

    async fn installation(&self) -> Result<&Installation, Failure> {
        let off = |cause: String| {
            let needs = "it needs python3 on the PATH, and Linux 5.13 or later with Landlock and seccomp";
            FailureKind::NotReady.because(format!("Python is off: {needs} ({cause})"))
        };
        let find_and_prove = async || {
            let installation = Installation::find().await?;
            run_once(&installation, "1", TIME_LIMIT).await.map_err(|failure| failure.reason)??;
            Ok(installation)
        };
        self.installation.get_or_try_init(find_and_prove).await.map_err(off)
    }
}

async fn run_once(
    installation: &Installation,
    program: &str,
    limit: Duration,
) -> Result<Result<String, String>, Failure> {
    Ok(match Interpreter::start(installation)?.with_time_limit(limit).run(program, &[]).await {
        Event::Printed(text) if !text.trim().is_empty() => Ok(text.trim_end().to_owned()),
        Event::Printed(_) | Event::Call { .. } => Err("the program printed nothing".into()),
        Event::Failed(error) | Event::Stopped(error) => Err(error),
    })
}

/// A long-lived interpreter, which waits its turn for the processor each time that it runs.
pub(crate) struct Notebook<'a> {
    interpreter: Interpreter,
    resources: &'a Resources,
    caller: &'a dyn Caller,
    _place: Turn,
}

impl Notebook<'_> {
    /// Starts a program in which `functions` are defined as calls back to the router.
    pub async fn run(&mut self, code: &str, functions: &[&str]) -> Event {
        let _turn = self.resources.processor.wait(self.caller).await;
        self.interpreter.run(code, functions).await
    }

    /// Gives the program the result of its call.
    pub async fn resume(&mut self, result: Result<String, String>) -> Event {
        let _turn = self.resources.processor.wait(self.caller).await;
        self.interpreter.resume(result).await
    }
}
