//! The machine's CPython as a tool.

use super::{Evaluator, Event, Interpreter, Manual, Output};
use atlas_router_core::{Failure, FailureKind};
use serde::Deserialize;
use std::path::PathBuf;

#[derive(Deserialize)]
pub(crate) struct Python {
    pub(super) executable: PathBuf,
    pub(super) runnable: Vec<PathBuf>,
    pub(super) readable: Vec<PathBuf>,
}

impl Python {
    /// Finds `python3`, and proves that it runs in the sandbox.
    pub async fn find() -> Result<Self, Failure> {
        let off = |cause: String| {
            let needs = "it needs python3 on the PATH, and Linux 5.13 or later with Landlock and seccomp";
            FailureKind::NotReady.because(format!("Python is off: {needs} ({cause})"))
        };
        let located =
            tokio::process::Command::new("python3").args(["-I", "-S", "-c", include_str!("locate.py")]).output();
        let located = located.await.map_err(|error| off(error.to_string()))?;
        let python: Self =
            serde_json::from_slice(&located.stdout).map_err(|_| off("python3 did not report its files".into()))?;
        match python.evaluate("1").await {
            Ok(Ok(_)) => Ok(python),
            Ok(Err(cause)) | Err(Failure { reason: cause, .. }) => Err(off(cause)),
        }
    }
}

#[async_trait::async_trait]
impl Evaluator for Python {
    fn manual(&self) -> &'static Manual {
        &Manual {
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
        }
    }

    async fn evaluate(&self, program: &str) -> Result<Output, Failure> {
        Ok(match Interpreter::start(self)?.run(program, &[]).await {
            Event::Printed(text) if !text.trim().is_empty() => Ok(text.trim_end().to_owned()),
            Event::Printed(_) | Event::Call { .. } => Err("the program printed nothing".into()),
            Event::Failed(error) | Event::Stopped(error) => Err(error),
        })
    }
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use super::*;
    use std::{fs, io::ErrorKind, net, os::unix};

    async fn python() -> Option<Python> {
        let python = Python::find().await;
        // A kernel without Landlock is a supported machine, but CI must prove the limits.
        assert!(python.is_ok() || std::env::var_os("CI").is_none(), "{}", python.err().unwrap());
        python.inspect_err(|reason| eprintln!("skipped: {reason}")).ok()
    }

    async fn assert_fails(python: &Python, program: &str, expected: &str) {
        let output = python.evaluate(program).await.unwrap();
        assert!(output.as_ref().is_err_and(|error| error.contains(expected)), "{program}: {output:?}");
    }

    #[tokio::test]
    async fn programs_have_the_standard_library_and_a_scratch_folder() {
        let Some(python) = python().await else { return };
        let program = "import decimal, hashlib, os, random, statistics, zlib\n\
            open('note', 'w').write('é')\nprint(open('note').read(), set(os.environ) - {'LC_CTYPE'})\n6 * 7";
        assert_eq!(python.evaluate(program).await.unwrap().unwrap(), "é set()\n42");
        assert_fails(&python, "open('note')", "FileNotFoundError").await;
    }

    #[tokio::test]
    async fn other_files_are_out_of_reach() {
        let Some(python) = python().await else { return };
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("secret");
        fs::write(&file, "kept").unwrap();
        for attempt in [
            "open(f).read()",
            "open(f, 'w')",
            "open(f + '2', 'w')",
            "os.open(f, os.O_RDONLY | os.O_TRUNC)",
            "os.truncate(f, 0)",
            "os.chmod(f, 0)",
            "os.remove(f)",
            "os.symlink(f, 'link')",
            "os.listdir(os.path.dirname(f))",
        ] {
            assert_fails(&python, &format!("import os\nf = {file:?}\n{attempt}"), "PermissionError").await;
        }
        assert_eq!(fs::read_to_string(file).unwrap(), "kept");
    }

    #[tokio::test]
    async fn no_socket_is_reached() {
        let Some(python) = python().await else { return };
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("socket");
        let (tcp, _unix) =
            (net::TcpListener::bind("127.0.0.1:0").unwrap(), unix::net::UnixListener::bind(&path).unwrap());
        let udp = net::UdpSocket::bind("127.0.0.1:0").unwrap();
        for attempt in [
            format!("socket().connect(('127.0.0.1', {}))", tcp.local_addr().unwrap().port()),
            format!("socket(type=SOCK_DGRAM).sendto(b'x', ('127.0.0.1', {}))", udp.local_addr().unwrap().port()),
            format!("socket(AF_UNIX).connect({path:?})"),
        ] {
            assert_fails(&python, &format!("from socket import *\n{attempt}"), "PermissionError").await;
        }
        tcp.set_nonblocking(true).unwrap();
        assert_eq!(tcp.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }

    #[tokio::test]
    async fn processes_memory_output_and_disk_are_limited() {
        let Some(python) = python().await else { return };
        for (program, expected) in [
            ("import os\nos.fork()", "PermissionError"),
            ("import os\nos.execv('/bin/true', ['true'])", "PermissionError"),
            ("import os\nos.kill(os.getpid(), 0)", "PermissionError"),
            ("import resource as r\nr.setrlimit(r.RLIMIT_AS, (-1, -1))", "not allowed"),
            ("bytearray(1 << 30)", "MemoryError"),
            ("while True: print('x' * 1000)", "output is over the limit"),
            ("import os\nwhile True: os.write(1, b'x' * 65536)", "could not be read"),
            (
                "import time\nfor n in range(40): open(str(n), 'wb').write(bytes(1 << 20))\ntime.sleep(9)",
                "files are over",
            ),
        ] {
            assert_fails(&python, program, expected).await;
        }
    }

    #[tokio::test]
    async fn time_is_limited() {
        let Some(python) = python().await else { return };
        tokio::time::pause();
        assert_fails(&python, "while True: pass", "ran past the limit").await;
    }
}
