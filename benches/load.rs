//! Answers and bills while an upstream fails, and the answered rate past capacity.

use crate::{harness::*, meter::drive};
use futures::StreamExt;
use std::{
    cell::Cell,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};
use tokio::time::Instant;

const REQUESTS: usize = 100_000;
/// How far an estimate of a one-line prompt may be from the upstream's own count. Reported counts must agree exactly.
const ESTIMATE_TOLERANCE: f64 = 0.15;
const FAULTS: [&str; 11] =
    ["500", "404", "401", "400", "429", "quota", "too-long", "reset", "silence", "empty", "no-usage"];
/// In order of preference, with their prices. The first is the one that fails.
const MODELS: [(&str, f64); 3] = [("first", 1.0), ("second", 2.0), ("third", 3.0)];

async fn serve(upstream: &Upstream, flags: &str) -> (Site, Server) {
    let site = Site::empty();
    let table = |(name, price)| {
        format!(
            "[models.{name}]\ninput_price = {price}\noutput_price = {price}\nbase_url = '{}'\ntimeout_seconds = 0.5\n",
            upstream.base_url
        )
    };
    site.write("pool.toml", MODELS.map(table).concat());
    site.write(
        "log.jsonl",
        lines([json!({"query": CAPITAL, "outcomes": MODELS.map(|(name, _)| outcome(name, true))})]),
    );
    site.profile("--outcomes log.jsonl --out main.profile").await;
    let server = site.serve_with(&format!("--profile main.profile --pool pool.toml {flags}")).await;
    (site, server)
}

pub async fn run() {
    println!("fault      answered  failing calls  reported $  recorded $  estimated $  upstream's bill $");
    for fault in FAULTS {
        with_fault(fault, move |_| fault).await;
    }
    // Failures in a row eject a model, so the harder case is one that fails now and then.
    with_fault("mixed", |call| if call % 10 == 0 { FAULTS[[0, 3, 6, 7, 9, 10][call / 10 % 6]] } else { "well" }).await;
    past_capacity().await;
}

async fn with_fault(name: &str, fault: impl Fn(usize) -> &'static str + Send + Sync + 'static) {
    let calls = AtomicUsize::new(0);
    let script = move |request: &Value| {
        Act::named(if request["model"] == "first" { fault(calls.fetch_add(1, Relaxed)) } else { "well" })
    };
    let upstream = Upstream::scripted(script).await;
    let (site, mut server) = serve(&upstream, "").await;
    let (answered, reported) = (Cell::new(0), Cell::new(0.0));
    drive(REQUESTS, 32, async |at| {
        let response =
            if at % 4 == 0 { server.stream(query(CAPITAL)).await.1 } else { server.route(query(CAPITAL)).await };
        answered.update(|count| count + usize::from(response.is_ok()));
        reported.update(|sum| sum + response.map_or_else(|status| spent_by(&status), |response| response.cost_usd));
    })
    .await;
    server.process.signal("TERM");
    assert!(server.process.ended().await);
    let v1::Tenant { spent_usd, estimated_usd, .. } = site.serve().await.tenant("default").await;
    let bill: f64 = MODELS.iter().map(|(name, price)| upstream.bill(name) as f64 * price / 1e6).sum();
    let (answered, reported, calls) = (answered.get(), reported.get(), upstream.calls("first"));
    println!(
        "{name:<10} {answered:>8} {calls:>14} {reported:>11.6} {spent_usd:>11.6} {estimated_usd:>12.6} {bill:>18.6}"
    );
    // Test calls are recorded, and are part of no response.
    assert!(reported <= spent_usd + 1e-6);
    assert!((spent_usd / bill - 1.0).abs() < ESTIMATE_TOLERANCE * estimated_usd / spent_usd + 1e-6);
}

/// 64 requests in flight at 100 ms each make 640 a second.
async fn past_capacity() {
    let upstream = Upstream::scripted(|_| Act::After(Duration::from_millis(100), Box::new(Act::say("Hi")))).await;
    let (_site, server) = serve(&upstream, "--max-in-flight 64").await;
    for multiple in [1, 2, 10, 10, 10] {
        let (rate, started) = (640 * multiple, Instant::now());
        let arrivals = futures::stream::iter(0..10 * rate)
            .then(|at| tokio::time::sleep_until(started + Duration::from_secs(1) * at / rate));
        let calls = arrivals.map(|()| server.route(query(CAPITAL))).buffer_unordered(10_000);
        let answered = calls.filter(|response| std::future::ready(response.is_ok())).count().await;
        let (seconds, memory) = (started.elapsed().as_secs_f64(), server.process.megabytes("VmRSS").unwrap());
        println!(
            "Offered {:.0} a second: {:.0} answered a second, {memory:.1} MB",
            f64::from(10 * rate) / seconds,
            answered as f64 / seconds
        );
    }
}
