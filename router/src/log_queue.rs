//! A server's log on its way to stderr. A reader that stalls costs log lines, and never holds up a request.

use crate::metrics;
use parking_lot::{Condvar, Mutex};
use std::{
    io::{self, Write},
    time::{Duration, Instant},
};

/// Some seconds of lines at full load.
const MAX_WAITING_BYTES: usize = 4 << 20;
/// Lines that come closer together than this are gathered for as long, so that a busy server makes few writes.
const GATHER_TIME: Duration = Duration::from_millis(1);
/// How long an ending process waits for its last lines.
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

static QUEUE: Mutex<Queue> = Mutex::new(Queue { waiting: Vec::new(), is_writing: false, dropped_lines: 0 });
static CHANGED: Condvar = Condvar::new();

struct Queue {
    waiting: Vec<u8>,
    is_writing: bool,
    /// Since the log last said so.
    dropped_lines: u64,
}

/// Takes one whole line at each write.
pub struct LogQueue;

impl LogQueue {
    pub fn start() {
        std::thread::spawn(write_forever);
    }

    pub fn finish() {
        let is_unwritten = |queue: &mut Queue| queue.is_writing || !queue.waiting.is_empty();
        CHANGED.wait_while_for(&mut QUEUE.lock(), is_unwritten, FLUSH_PATIENCE);
    }
}

impl Write for LogQueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut queue = QUEUE.lock();
        if queue.waiting.len() + line.len() > MAX_WAITING_BYTES {
            queue.dropped_lines += 1;
            metrics::log_lines_dropped(1);
        } else {
            queue.waiting.extend_from_slice(line);
            CHANGED.notify_all();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_forever() {
    let mut lines = Vec::new();
    loop {
        let idle_since = Instant::now();
        let mut queue = QUEUE.lock();
        queue.is_writing = false;
        CHANGED.notify_all();
        CHANGED.wait_while(&mut queue, |queue| queue.waiting.is_empty());
        std::mem::swap(&mut lines, &mut queue.waiting);
        queue.is_writing = true;
        let dropped_lines = std::mem::take(&mut queue.dropped_lines);
        drop(queue);

        let is_busy = idle_since.elapsed() < GATHER_TIME;
        io::stderr().write_all(&lines).ok();
        lines.clear();
        if dropped_lines > 0 {
            tracing::warn!("{dropped_lines} log lines were dropped, since stderr was not read in time");
        }
        if is_busy {
            std::thread::sleep(GATHER_TIME);
        }
    }
}
