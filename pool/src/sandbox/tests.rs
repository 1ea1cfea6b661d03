//! Programs that stay within the limits, and programs that try to pass them.

use super::*;
use crate::SoleCaller;
use std::{fs, io::ErrorKind, net, os::unix};

async fn python() -> Option<Sandbox> {
    let sandbox = Sandbox::new(Arc::new(Resources::new(None)));
    let python = sandbox.prepare().await.map(|()| sandbox);
    // A kernel without Landlock is a supported machine, but CI must prove the limits.
    assert!(python.is_ok() || std::env::var_os("CI").is_none(), "{}", python.err().unwrap());
    python.inspect_err(|reason| eprintln!("skipped: {reason}")).ok()
}

async fn assert_fails(python: &Sandbox, program: &str, expected: &str) {
    let output = python.evaluate(program, &SoleCaller::default()).await.unwrap();
    assert!(output.as_ref().is_err_and(|error| error.contains(expected)), "{program}: {output:?}");
}

#[tokio::test]
async fn programs_have_the_standard_library_and_a_scratch_folder() {
    let Some(python) = python().await else { return };
    let program = "import decimal, hashlib, os, random, statistics, zlib\n\
            open('note', 'w').write('é')\nprint(open('note').read(), set(os.environ) - {'LC_CTYPE'})\n6 * 7";
    assert_eq!(python.evaluate(program, &SoleCaller::default()).await.unwrap().unwrap(), "é set()\n42");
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
    let (tcp, _unix) = (net::TcpListener::bind("127.0.0.1:0").unwrap(), unix::net::UnixListener::bind(&path).unwrap());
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
        (r#"import os; os.write(1, b'{"printed": "' + b'x' * 70_000 + b'"}\n')"#, "output is over the limit"),
        ("print('é' * 40_000)", "output is over the limit"),
        (
            "import tempfile\nfiles = [tempfile.TemporaryFile() for _ in range(3)]\nfor f in files: f.write(bytes(6 << 20))\n1",
            "files are over",
        ),
        ("for n in range(2000): open(str(n), 'w')\n1", "files are over"),
        ("import os\nwhile True: os.write(1, b'x' * 65536)", "could not be read"),
        ("import time\nfor n in range(40): open(str(n), 'wb').write(bytes(1 << 20))\ntime.sleep(9)", "files are over"),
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

#[tokio::test]
async fn ordinary_programs_work() {
    let Some(python) = python().await else { return };
    for (program, expected) in [
        (
            "import datetime as d, zoneinfo as z\nd.datetime(2026, 1, 1, tzinfo=z.ZoneInfo('Asia/Tokyo')).utcoffset()",
            "9:00:00",
        ),
        ("print(1)\nexit()\nprint(2)", "1"),
        ("print(1)\nquit(0)", "1"),
        ("import os\nopen(os.devnull, 'w').write('abc')", "3"),
        ("import tempfile\nwith tempfile.TemporaryFile() as f: print(f.write(b'abc'))", "3"),
    ] {
        assert_eq!(python.evaluate(program, &SoleCaller::default()).await.unwrap().as_deref(), Ok(expected));
    }
    assert_fails(&python, "exit(3)", "SystemExit").await;
}

#[tokio::test]
async fn a_program_cannot_run_on_outside_its_turn() {
    let Some(python) = python().await else { return };
    let caller = SoleCaller::default();
    let mut interpreter = python.open(&caller).await.unwrap();
    let pretending = r#"import os; os.write(1, b'{"printed": "%d"}\n' % os.getpid())"#;
    let Event::Printed(process) = interpreter.run(&format!("{pretending}\nwhile True: pass"), &[]).await else {
        panic!()
    };
    let is_stopped = async || fs::read_to_string(format!("/proc/{process}/status")).unwrap().contains("T (stopped)");
    atlas_router_fakes::eventually("it is stopped", is_stopped).await;
}
