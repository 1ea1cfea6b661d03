//! One sandboxed Python process. Dropping it kills the process and removes its scratch folder.
//!
//! The program shares the process with the driver, and can say anything in its name. So nothing that it says is trusted.

use super::{
    confine::confine,
    installation::Installation,
    limits::{MAX_OUTPUT_BYTES, MAX_SCRATCH_BYTES, MAX_SCRATCH_FILES, TIME_LIMIT},
    scratch::Gauge,
};
use atlas_router_core::{Failure, FailureKind, Json, text::shorten};
use serde_json::{Value, json};
use std::{process::Stdio, time::Duration};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdin, ChildStdout, Command},
    time::{Instant, sleep},
};

/// Room for the arguments of a tool call.
const MAX_LINE_BYTES: u64 = 8 << 20;
/// Enough for a model to see what to fix.
const MAX_ERROR_BYTES: usize = 2200;

pub(super) struct Interpreter {
    process: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    gauge: Gauge,
    _scratch: tempfile::TempDir,
    /// For each program.
    time_limit: Duration,
    time_left: Duration,
}

#[derive(Debug)]
pub(crate) enum Event {
    /// The program waits for the result of this call.
    Call {
        name: String,
        arguments: Json,
    },
    Printed(String),
    Failed(String),
    /// The program broke a limit, and the interpreter is gone.
    Stopped(String),
}

impl Interpreter {
    pub fn start(python: &Installation) -> Result<Self, Failure> {
        Self::spawn(python)
            .map_err(|error| FailureKind::ToolDown.because(format!("cannot start sandboxed Python: {error}")))
    }

    fn spawn(python: &Installation) -> Result<Self, Box<dyn std::error::Error>> {
        let scratch = tempfile::tempdir()?;
        let mut command = Command::new(&python.executable);
        command.args(["-I", "-S", "-B", "-X", "utf8", "-c", include_str!("driver.py")]);
        command.env_clear().current_dir(&scratch).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        confine(&mut command, python, scratch.path())?;
        let mut process = command.spawn()?;
        let input = process.stdin.take().ok_or("the process has no stdin")?;
        let output = BufReader::new(process.stdout.take().ok_or("the process has no stdout")?);
        let gauge = Gauge { folder: scratch.path().into(), process: process.id().ok_or("the process has ended")? };
        Ok(Self { process, input, output, gauge, _scratch: scratch, time_limit: TIME_LIMIT, time_left: TIME_LIMIT })
    }

    pub fn with_time_limit(self, time_limit: Duration) -> Self {
        Self { time_limit, ..self }
    }

    pub async fn run(&mut self, code: &str, functions: &[&str]) -> Event {
        self.time_left = self.time_limit;
        self.exchange(json!({"code": code, "functions": functions})).await
    }

    pub async fn resume(&mut self, result: Result<String, String>) -> Event {
        self.exchange(json!(result)).await
    }

    /// The process runs only in here, where its time and its files are watched.
    async fn exchange(&mut self, message: Value) -> Event {
        let started = Instant::now();
        self.signal(libc::SIGCONT);
        let talk = async {
            self.input.write_all(format!("{message}\n").as_bytes()).await.ok()?;
            let mut line = Vec::new();
            (&mut self.output).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await.ok()?;
            read_event(line)
        };
        let unreadable = || Event::Stopped("the interpreter stopped, or its output could not be read".into());
        let mut event = tokio::select! {
            event = talk => event.unwrap_or_else(unreadable),
            () = sleep(self.time_left) => Event::Stopped(format!("the program ran past the limit of {:?}", self.time_limit)),
            () = self.gauge.until_overfull() => overfull(),
        };
        self.signal(libc::SIGSTOP);
        self.time_left = self.time_left.saturating_sub(started.elapsed());
        if self.gauge.is_overfull().await {
            event = overfull();
        }
        if matches!(event, Event::Stopped(_)) {
            self.process.kill().await.ok();
        }
        event
    }

    fn signal(&self, signal: i32) {
        if let Some(id) = self.process.id() {
            // SAFETY: the call takes no pointer, and the id is that of a child that has not been waited for.
            unsafe { libc::kill(id as libc::pid_t, signal) };
        }
    }
}

fn overfull() -> Event {
    Event::Stopped(format!(
        "the program's files are over the limit of {MAX_SCRATCH_BYTES} bytes in {MAX_SCRATCH_FILES} files"
    ))
}

fn read_event(line: Vec<u8>) -> Option<Event> {
    let [call, printed, failed] = Json::parse(line).ok()?.pick(["call", "printed", "failed"]);
    if let Some(call) = call {
        let [name, arguments] = call.pick(["name", "arguments"]);
        return Some(Event::Call { name: name?.text()?.to_string(), arguments: arguments? });
    }
    if let Some(error) = failed {
        return Some(Event::Failed(shorten(&error.text()?.to_str(), MAX_ERROR_BYTES)));
    }
    let text = printed?.text()?.to_string();
    if text.len() > MAX_OUTPUT_BYTES {
        return Some(Event::Failed(format!("the output is over the limit of {MAX_OUTPUT_BYTES} bytes")));
    }
    Some(Event::Printed(text))
}
