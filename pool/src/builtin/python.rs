//! The machine's CPython as a tool.

use crate::tool::{Context, Manual, Run, Tool, run_with_programs, takes_no_settings};
use atlas_router_core::{Failure, FailureKind, Reply};
use futures::FutureExt;
use std::sync::Arc;

const MANUAL: Manual = Manual {
    name: "python",
    description: "Runs a Python program with the standard library and no network, and returns what it prints.",
    parameter: "code",
    instruction: "Reply with one line of Python that prints the answer, and nothing else.",
    examples: &[
        ("What is 82 times 415?", "print(82 * 415)"),
        ("Write the word 'garden' backwards.", "print('garden'[::-1])"),
        ("Ana has 6 bags of 14 beads and loses 9. How many are left?", "print(6 * 14 - 9)"),
        ("How many letters are in the word 'umbrella'?", "print(len('umbrella'))"),
    ],
};

struct Python;

pub(super) fn build(settings: toml::Table, _folder: &std::path::Path) -> Result<Arc<dyn Tool>, String> {
    takes_no_settings(&settings)?;
    Ok(Arc::new(Python))
}

#[async_trait::async_trait]
impl Tool for Python {
    async fn run(&self, run: Run<'_>) -> Result<Reply, Failure> {
        let Context { sandbox, caller, .. } = run.context;
        sandbox.prepare().await?;
        let evaluate = move |program: String| async move { sandbox.evaluate(&program, caller).await };
        run_with_programs(run, &MANUAL, &|program| evaluate(program).boxed()).await
    }

    async fn prepare(&self, context: Context<'_>) -> Result<(), Failure> {
        context.sandbox.prepare().await
    }

    async fn try_out(&self, Context { sandbox, caller, .. }: Context<'_>) -> Result<String, Failure> {
        sandbox.prepare().await?;
        let output = sandbox.evaluate("import sys; print('Python', sys.version.split()[0])", caller).await?;
        output.map_err(|error| FailureKind::ToolDown.because(error))
    }
}
