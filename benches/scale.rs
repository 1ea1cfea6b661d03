//! `profile` on large generated logs.

use crate::{harness::*, queries};
use rand::{Rng, SeedableRng};
use std::{
    fs::File,
    io::{BufWriter, Write},
    process::Stdio,
    time::{Duration, Instant},
};

const PAIRS: usize = 20;

pub async fn run() {
    let (site, queries) = (Site::empty(), queries());
    site.write(
        "pool.toml",
        (1..=PAIRS).map(|n| format!("[models.m{n}]\ninput_price = {n}\noutput_price = {n}\n")).collect::<String>(),
    );
    let mut rng = rand_xoshiro::Xoshiro256Plus::seed_from_u64(0);
    for count in [100_000, 1_000_000] {
        let mut log = BufWriter::new(File::create(site.path("log.jsonl")).unwrap());
        for (n, query) in queries.iter().cycle().take(count).enumerate() {
            let outcomes: Value =
                (1..=PAIRS).map(|n| outcome(&format!("m{n}"), rng.gen_bool(0.5 + 0.02 * n as f64))).collect();
            writeln!(log, "{}", json!({"query": format!("{query} ({n})"), "outcomes": outcomes})).unwrap();
        }
        log.flush().unwrap();
        let (mut command, started) = (
            site.command("profile --pool pool.toml --outcomes log.jsonl --out out.profile").into_std(),
            Instant::now(),
        );
        let (mut process, mut peak) = (Process::spawn(command.stdout(Stdio::null())), 0.0);
        while let Some(so_far) = process.megabytes("VmHWM") {
            peak = so_far;
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        assert!(process.ended().await);
        println!("profile, {count} queries by {PAIRS} pairs: {:.0} s, {peak:.0} MB", started.elapsed().as_secs_f64());
    }
}
