//! A server as a child process.

use super::{
    dense::{MAX_MESSAGE_BYTES, made_safe},
    transport::Program,
};
use bytes::{Buf, Bytes};
use futures::{StreamExt, stream};
use rmcp::{RoleClient, transport::async_rw::AsyncRwTransport};
use std::{io, process::Stdio, time::Duration};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader},
    process::{Child, ChildStderr, ChildStdin, ChildStdout, Command},
    sync::oneshot,
};
use tokio_util::io::StreamReader;

/// A server gets these and its own `env`, and so none of the router's keys.
const INHERITED: [&str; 9] = ["HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER"];
/// For a server to exit by itself once its stdin is closed.
const EXIT_GRACE: Duration = Duration::from_secs(3);
/// A longer line of a server's log is shown in pieces.
const MAX_LOG_LINE_BYTES: u64 = 4096;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Dropping the result ends the process.
pub(super) fn start(
    name: &str,
    program: &Program,
) -> Result<AsyncRwTransport<RoleClient, impl AsyncRead + Send + Unpin + use<>, ChildStdin>, String> {
    let Program { command, args, env, cwd } = program;
    let inherited = INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    let mut process = Command::new(command);
    process.args(args).env_clear().envs(inherited).envs(env).kill_on_drop(true);
    if let Some(cwd) = cwd {
        // The system's own error would seem to be about the command.
        if !cwd.is_dir() {
            return Err(format!("its cwd {} is not a folder", cwd.display()));
        }
        process.current_dir(cwd);
    }
    process.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = process.spawn().map_err(|error| format!("cannot run {command}: {error}"))?;
    let (Some(stdin), Some(stdout), Some(stderr)) = (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err("the process has no pipes".into());
    };
    let (in_use, dropped) = oneshot::channel();
    tokio::spawn(end_after(dropped, child));
    tokio::spawn(drain(name.to_owned(), stderr));
    let lines = Lines { stdout: BufReader::new(stdout), is_inside_a_line: false, _in_use: in_use };
    let reader = StreamReader::new(stream::try_unfold(lines, Lines::next).boxed());
    Ok(AsyncRwTransport::new_client(reader, stdin).with_max_line_length(MAX_MESSAGE_BYTES))
}

struct Lines {
    stdout: BufReader<ChildStdout>,
    /// The last piece was the start of a line that is over the limit.
    is_inside_a_line: bool,
    _in_use: oneshot::Sender<()>,
}

impl Lines {
    /// A line that is over the limit passes as it is: rmcp parses none of it, and fails the call that it answers.
    async fn next(mut self) -> io::Result<Option<(Bytes, Self)>> {
        let most = MAX_MESSAGE_BYTES + "\r\n".len();
        let mut piece = Vec::new();
        if (&mut self.stdout).take(most as u64).read_until(b'\n', &mut piece).await? == 0 {
            return Ok(None);
        }
        let was_inside_a_line = self.is_inside_a_line;
        self.is_inside_a_line = piece.len() == most && !piece.ends_with(b"\n");
        let mut piece = Bytes::from(piece);
        if was_inside_a_line || self.is_inside_a_line {
            return Ok(Some((piece, self)));
        }
        let mark_bytes = if piece.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        piece.advance(mark_bytes);
        let line = made_safe(piece).map(|message| format!("{message}\n")).unwrap_or_default();
        Ok(Some((line.into(), self)))
    }
}

async fn end_after(dropped: oneshot::Receiver<()>, mut child: Child) {
    dropped.await.ok();
    if tokio::time::timeout(EXIT_GRACE, child.wait()).await.is_err() {
        child.kill().await.ok();
    }
}

/// A server's log may quote queries, so it shows only at the debug level, and never in the log of `serve`.
async fn drain(server: String, stderr: ChildStderr) {
    let mut stderr = BufReader::new(stderr);
    let mut line = Vec::new();
    while (&mut stderr).take(MAX_LOG_LINE_BYTES).read_until(b'\n', &mut line).await.is_ok_and(|read| read > 0) {
        tracing::debug!(server, "{}", String::from_utf8_lossy(&line).trim_end());
        line.clear();
    }
}
