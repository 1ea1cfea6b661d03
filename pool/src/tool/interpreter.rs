//! One sandboxed Python process. Dropping it kills the process and removes its scratch folder.

use super::{Output, Python, sandbox};
use atlas_router_core::{Failure, FailureKind};
use serde::Deserialize;
use serde_json::{Value, json};
use std::{path::Path, process::Stdio, time::Duration};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdin, ChildStdout, Command},
    time::{Instant, sleep},
};

/// For each program, not counting the time that it waits for tools.
pub(super) const TIME_LIMIT: Duration = Duration::from_secs(10);
pub(super) const MAX_SCRATCH_BYTES: u64 = 16 << 20;
const MAX_LINE_BYTES: u64 = 8 << 20;

pub(crate) struct Interpreter {
    process: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    scratch: tempfile::TempDir,
    time_left: Duration,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Event {
    /// The program waits for `Interpreter::resume`.
    Call {
        name: String,
        arguments: Value,
    },
    Printed(String),
    Failed(String),
    /// The program broke a limit, and the interpreter is gone.
    #[serde(skip)]
    Stopped(String),
}

impl Interpreter {
    pub fn start(python: &Python) -> Result<Self, Failure> {
        Self::spawn(python)
            .map_err(|error| FailureKind::ToolDown.because(format!("cannot start sandboxed Python: {error}")))
    }

    fn spawn(python: &Python) -> Result<Self, Box<dyn std::error::Error>> {
        let scratch = tempfile::tempdir()?;
        let mut command = Command::new(&python.executable);
        command.args(["-I", "-S", "-B", "-X", "utf8", "-c", include_str!("driver.py")]);
        command.env_clear().current_dir(&scratch).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        sandbox::confine(&mut command, python, scratch.path())?;
        let mut process = command.spawn()?;
        let (input, output) = process.stdin.take().zip(process.stdout.take()).ok_or("the process has no pipes")?;
        Ok(Self { process, input, output: BufReader::new(output), scratch, time_left: TIME_LIMIT })
    }

    /// Starts a program in which `functions` are defined as calls back to the router.
    pub async fn run(&mut self, code: &str, functions: &[&str]) -> Event {
        self.time_left = TIME_LIMIT;
        self.exchange(json!({"code": code, "functions": functions})).await
    }

    pub async fn resume(&mut self, result: Output) -> Event {
        self.exchange(json!(result)).await
    }

    async fn exchange(&mut self, message: Value) -> Event {
        let started = Instant::now();
        let talk = async {
            self.input.write_all(format!("{message}\n").as_bytes()).await.ok()?;
            let mut line = Vec::new();
            (&mut self.output).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await.ok()?;
            serde_json::from_slice(&line).ok()
        };
        let reason = tokio::select! {
            event = talk => match event {
                Some(event) => {
                    self.time_left = self.time_left.saturating_sub(started.elapsed());
                    return event;
                }
                None => "the interpreter stopped, or its output could not be read".to_owned(),
            },
            () = sleep(self.time_left) => format!("the program ran past the limit of {TIME_LIMIT:?}"),
            () = overfull(self.scratch.path()) => format!("the program's files are over the limit of {MAX_SCRATCH_BYTES} bytes"),
        };
        drop(self.process.kill().await);
        Event::Stopped(reason)
    }
}

/// Ends when the folder holds too much. The kernel limits each file's size, but not their number.
async fn overfull(folder: &Path) {
    const BLOCK: u64 = 4096;
    loop {
        sleep(Duration::from_millis(50)).await;
        let files = std::fs::read_dir(folder).into_iter().flatten().flatten();
        if files.map(|file| file.metadata().map_or(0, |data| data.len()).max(BLOCK)).sum::<u64>() > MAX_SCRATCH_BYTES {
            return;
        }
    }
}
