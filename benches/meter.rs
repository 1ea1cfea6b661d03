//! Times, and what another process uses.

use crate::harness::Process;
use futures::{StreamExt, stream};
use std::{fmt, fs, time::Instant};

pub struct Latencies(Vec<f64>);

impl Latencies {
    pub fn new(mut seconds: Vec<f64>) -> Self {
        seconds.sort_by(f64::total_cmp);
        Self(seconds)
    }

    pub fn median(&self) -> f64 {
        self.0[self.0.len() / 2]
    }
}

impl fmt::Display for Latencies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "p50 {:.4} ms, p99 {:.4} ms", 1e3 * self.median(), 1e3 * self.0[self.0.len() * 99 / 100])
    }
}

/// Makes `count` calls, `width` at a time. Also gives calls a second.
pub async fn drive(count: usize, width: usize, call: impl AsyncFn(usize)) -> (Latencies, f64) {
    let timed = async |at| {
        let started = Instant::now();
        call(at).await;
        started.elapsed().as_secs_f64()
    };
    let started = Instant::now();
    let seconds = stream::iter(0..count).map(timed).buffer_unordered(width).collect().await;
    (Latencies::new(seconds), count as f64 / started.elapsed().as_secs_f64())
}

/// In clock ticks, of user and system time.
pub fn cpu(process: &Process) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.0.id())).unwrap();
    stat.rsplit(')')
        .next()
        .unwrap()
        .split_whitespace()
        .skip(11)
        .take(2)
        .map(|ticks| ticks.parse::<f64>().unwrap())
        .sum()
}
