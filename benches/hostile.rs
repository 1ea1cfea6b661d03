//! A quiet tenant's answers, the server's memory and the bills, beside a tenant that does its worst.

use crate::{harness::*, queries};
use futures::future::join_all;
use std::{cell::Cell, time::Duration};
use tokio::time::{Instant, sleep};

const RUN_TIME: Duration = Duration::from_secs(60);
/// Dollars for a million tokens, as the harness's pool has them. `small` is the best pair of every query.
const PRICES: [(&str, f64); 2] = [("small", 1.0), ("large", 10.0)];
const QUIET_CALLERS: usize = 64;
/// The upstream takes this long to answer, and a hasty caller waits for half of it.
const ANSWER_TIME: Duration = Duration::from_millis(400);
const HASTY_DEADLINE: &str = "200m";
/// Enough that over a third of all calls are cut off.
const HASTY_CALLERS: usize = 20;
const FLAGGED_CALLERS: usize = 4;
const UPLOADERS: usize = 6;
const PROGRAMS: usize = 24;
const GRADERS: usize = 2000;
const HUGE_BYTES: usize = 31 << 20;
/// Between a hostile caller's requests, so that the load's own process leaves the server a core.
const PAUSE: Duration = Duration::from_millis(500);

/// A word after `#` names a fault. The upstream counts every prompt's tokens itself.
fn script(request: &Value) -> Act {
    match last_text(request).rsplit_once('#') {
        _ if request["tools"].is_array() => Act::call("python", json!({"code": "while True: pass"})),
        Some((_, fault @ ("flagged" | "403" | "404" | "empty" | "filtered"))) => Act::named(fault),
        _ => Act::After(ANSWER_TIME, Box::new(Act::Metered("It is 42.".into()))),
    }
}

async fn site(upstream: &Upstream) -> Site {
    let mut site = Site::empty();
    site.env.extend([("ATLAS_ADMIN_KEY", "admin".into()), ("ATLAS_API_KEY", "admin".into())]);
    site.write_pool(upstream, "", "[tools.python]\nbuiltin = 'python'");
    let mut with_python = outcome("small", true);
    with_python["tool"] = "python".into();
    with_python["input_tokens"] = 1000.into();
    let outcomes = [outcome("small", true), outcome("large", true), with_python];
    site.write("log.jsonl", lines([json!({"query": CAPITAL, "outcomes": outcomes})]));
    site.profile("--outcomes log.jsonl --out main.profile").await;
    site
}

/// `callers` of them each do `call` over and over, with a count of their calls, until the run is over.
async fn keep_doing(started: Instant, callers: usize, pause: Duration, call: impl AsyncFn(usize)) {
    let caller = async |first: usize| {
        for count in (first..).step_by(callers).take_while(|_| started.elapsed() < RUN_TIME) {
            call(count).await;
            sleep(pause).await;
        }
    };
    join_all((0..callers).map(caller)).await;
}

pub async fn run() {
    let upstream = Upstream::scripted(script).await;
    let site = site(&upstream).await;
    let mut server = site.serve().await;
    let mut keys = Vec::new();
    for tenant in ["quiet --tools ''", "hostile --keep-queries 1"] {
        site.run(&server.at(&format!("tenant set {tenant}"))).await;
        keys.push(site.run(&server.at(&format!("tenant key {}", tenant.split(' ').next().unwrap()))).await);
    }
    let [quiet, hostile] = [keys[0].trim(), keys[1].trim()];
    // Ten real questions make a prompt of some hundred tokens.
    let prompts: Vec<String> = queries().chunks(10).map(|questions| questions.join("\n")).collect();
    let prompt = |count: usize| &prompts[count % prompts.len()];
    let hostile_channel = server.connect();
    let hostile_router = || v1::router_client::RouterClient::new(hostile_channel.clone());
    let graded_id = hostile_router().route(bearing(query(CAPITAL), hostile)).await.unwrap().into_inner().id;
    let huge = bytes::Bytes::from(format!(
        r#"{{"model": "auto", "messages": [{{"role": "user", "content": "Hi"}}], "metadata": [{}0]}}"#,
        r#"{"a":0},"#.repeat(HUGE_BYTES / 8)
    ));
    let [asked, from_best, programs] = [const { Cell::new(0_u32) }; 3];
    let started = Instant::now();

    let quiet_calls = keep_doing(started, QUIET_CALLERS, Duration::ZERO, async |count| {
        let response = server.route(bearing(query(prompt(count)), quiet)).await;
        asked.update(|asked| asked + 1);
        from_best.update(|best| best + u32::from(response.is_ok_and(|response| model(&response.pair) == "small")));
    });
    let hasty = keep_doing(started, HASTY_CALLERS, Duration::ZERO, async |count| {
        let mut request = bearing(query(prompt(count)), hostile);
        request.metadata_mut().insert("grpc-timeout", HASTY_DEADLINE.parse().unwrap());
        hostile_router().route(request).await.ok();
    });
    let flagged = keep_doing(started, FLAGGED_CALLERS, PAUSE, async |count| {
        let fault = ["flagged", "403", "404", "empty", "filtered"][count % 5];
        hostile_router().route(bearing(query(&format!("{}#{fault}", prompt(count))), hostile)).await.ok();
    });
    let client = http();
    let uploads = keep_doing(started, UPLOADERS, PAUSE, async |_| {
        let request = client.post(format!("{}/v1/chat/completions", server.http)).bearer_auth(hostile);
        request.header("content-type", "application/json").body(huge.clone()).send().await.ok();
    });
    let busy_programs = async {
        // Exploring is the one way for a tenant to reach a pair that is never the best.
        site.run(&server.at("tenant set programmer --models small --exploration 1")).await;
        let key = site.run(&server.at("tenant key programmer")).await;
        keep_doing(started, PROGRAMS, PAUSE, async |count| {
            let mut request = bearing(query(prompt(count)), key.trim());
            request.set_timeout(Duration::from_secs(15));
            hostile_router().route(request).await.ok();
        })
        .await;
    };
    let grades = keep_doing(started, GRADERS, PAUSE, async |_| {
        hostile_router().feedback(bearing(grade(&graded_id, 1.0), hostile)).await.ok();
    });
    let watch =
        keep_doing(started, 1, PAUSE, async |_| programs.update(|most| most.max(server.process.children() as u32)));
    tokio::join!(quiet_calls, hasty, flagged, uploads, busy_programs, grades, watch);

    let peak_megabytes = server.process.megabytes("VmHWM").unwrap();
    server.process.signal("TERM");
    assert!(server.process.ended().await);
    let tenants = site.json(&site.serve().await.at("tenant list")).await;
    let spent: f64 = tenants.as_array().unwrap().iter().map(|tenant| tenant["spent_usd"].as_f64().unwrap()).sum();
    let bill: f64 = PRICES.iter().map(|(name, price)| upstream.bill(name) as f64 * price / 1e6).sum();
    let calls: u64 = PRICES.iter().map(|(name, _)| upstream.calls(name)).sum();
    let best_share = f64::from(from_best.get()) / f64::from(asked.get());
    println!("Beside a hostile tenant: {:.2}% of {} answers from the best pair", 100.0 * best_share, asked.get());
    println!("Peak memory: {peak_megabytes:.0} MB, with at most {} programs at once", programs.get());
    println!(
        "Recorded ${spent:.4}, and the upstream billed ${bill:.4} ({:+.1}%), with {:.0}% of {calls} calls cut off",
        100.0 * (spent / bill - 1.0),
        100.0 * upstream.cut_off() as f64 / calls as f64
    );
    assert!(best_share >= 0.999 && peak_megabytes < 1000.0 && (spent / bill - 1.0).abs() < 0.05);
}
