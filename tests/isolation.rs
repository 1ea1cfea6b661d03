//! What one tenant, or one prompt, cannot do to another. The capital goes to `small` first.

use crate::harness::*;
use futures::{StreamExt, stream::FuturesUnordered};
use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

/// Does what the last word of the query names.
fn obedient(request: &Value) -> Act {
    Act::named(last_text(request).rsplit(' ').next().unwrap())
}

fn only_small(tenant: &str, fault: &str) -> v1::RouteRequest {
    v1::RouteRequest { alpha: Some(1.0), ..query_of(tenant, &format!("{CAPITAL} {fault}")) }
}

#[tokio::test]
async fn prompts_that_make_a_model_fail_take_it_from_nobody() {
    let upstream = Upstream::scripted(obedient).await;
    let (site, server) = Server::start(&upstream, "timeout_seconds = 1", "").await;
    site.run(&server.at("tenant set hostile --models small")).await;
    for fault in ["flagged", "403", "404", "500", "empty", "filtered", "reset", "silence"] {
        let flood: FuturesUnordered<_> = (0..6).map(|_| server.route(only_small("hostile", fault))).collect();
        for refusal in flood.collect::<Vec<_>>().await {
            assert!(!refusal.unwrap_err().message().contains("cooling"), "{fault}");
        }
        for tenant in ["default", "hostile"] {
            let response = server.route(only_small(tenant, "well")).await.unwrap();
            assert_eq!((model(&response.pair), response.steps.len()), ("small", 1), "{tenant} after {fault}");
        }
    }
    assert_near(server.tenant("default").await.spent_usd, 8.0 * 0.00011);
}

#[tokio::test]
async fn the_tenant_whose_failures_set_off_a_test_call_pays_for_it() {
    let upstream = Upstream::scripted(obedient).await;
    let (site, server) = Server::start(&upstream, "", "").await;
    site.run(&server.at("tenant set hostile --models small")).await;
    for _ in 0..3 {
        server.route(only_small("hostile", "403")).await.unwrap_err();
    }
    eventually("it is paid", async || server.tenant("hostile").await.spent_usd > 0.0).await;
    assert_near(server.tenant("hostile").await.spent_usd, upstream.bill("small") as f64 / 1e6);
    assert_has(&server.metrics().await, r#"atlas_spent_dollars{tenant="hostile",path="test",pair="small"} 0.00011"#);
}

#[tokio::test]
async fn a_model_that_is_really_down_is_ejected_after_three_calls_of_one_tenant_or_of_many() {
    let upstream = Upstream::start().await;
    let site = Site::new(&upstream, "", "").await;
    for (fault, tenants) in
        ["500", "403", "404", "empty", "silence"].into_iter().zip([["a"; 3], ["a", "b", "c"]].iter().cycle())
    {
        let timeout = if fault == "silence" { 1 } else { 60 };
        site.write_pool(&upstream, &format!("upstream_name = '{fault}'\ntimeout_seconds = {timeout}"), "");
        let server = site.serve().await;
        for tenant in tenants {
            site.run(&server.at(&format!("tenant set {tenant}"))).await;
            assert_eq!(server.route(query_of(tenant, CAPITAL)).await.unwrap().steps.len(), 2, "{fault}");
        }
        eventually("it is ejected", async || server.log().contains("no calls go to this model")).await;
        assert!((4..=5).contains(&upstream.calls(fault)), "{fault}: three calls and one or two tests");
        assert_eq!(model(&server.decide(query(CAPITAL)).await.unwrap().pair), "large", "{fault}");
    }
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn running_out_of_descriptors_ejects_nothing() {
    let (_site, server) = Server::start(&Upstream::start().await, "", "").await;
    assert!(server.is_serving().await);
    server.process.limit_descriptors(3);
    for _ in 0..5 {
        assert_refused(server.route(query(CAPITAL)).await, Code::ResourceExhausted, "Too many open files");
    }
    server.process.limit_descriptors(500);
    assert_eq!(server.route(query(CAPITAL)).await.unwrap().answer, "Hello from small.");
}

#[tokio::test]
async fn a_probe_that_is_cancelled_fails_or_never_ends_does_not_keep_a_recovered_model_out() {
    for (probe, is_cancelled) in [("silence", true), ("silence", false), ("403", false)] {
        let is_down = Arc::new(AtomicBool::new(true));
        let down = is_down.clone();
        let script = move |request: &Value| if down.load(SeqCst) { Act::named("500") } else { obedient(request) };
        let upstream = Upstream::scripted(script).await;
        let (site, server) = Server::start(&upstream, "", "").await;
        site.run(&server.at("tenant set default --models small")).await;
        for _ in 0..2 {
            server.route(query(CAPITAL)).await.unwrap_err();
        }
        eventually("it is ejected", async || server.log().contains("no calls go to this model")).await;
        is_down.store(false, SeqCst);
        eventually("the ejection ends", async || server.decide(query(CAPITAL)).await.is_ok()).await;

        let calls = upstream.calls("small");
        let mut router = server.router();
        let probing = tokio::spawn(async move { router.route(only_small("default", probe)).await });
        eventually("the probe starts", async || upstream.calls("small") > calls).await;
        if is_cancelled {
            probing.abort();
        }
        eventually("it is back, with no other call", async || server.decide(query(CAPITAL)).await.is_ok()).await;
        assert_eq!(last_text(&upstream.requests().pop().unwrap()), "Reply with the word OK.", "{probe}");
        assert_eq!(server.log().matches("no calls go to this model").count(), 1);
    }
}

#[tokio::test]
async fn a_flagged_query_does_not_stall_collect() {
    let site = Site::empty();
    site.write_pool(&Upstream::scripted(obedient).await, "", "");
    let words = ["flagged", "403", "404", "403", "well", "fine", "good"];
    let queries = words.iter().enumerate().map(|(n, word)| json!({"query": format!("{n} {word}"), "reference": n}));
    site.write("queries.jsonl", lines(queries));
    let summary = site.json("collect --pool pool.toml --queries queries.jsonl --out out.jsonl --concurrency 1").await;
    assert_eq!(json!([summary["outcomes"], summary["missing"]]), json!([6, 8]));
}

#[tokio::test]
async fn grades_have_a_rate_limit_of_their_own() {
    let (site, server) = Server::start(&Upstream::start().await, "", "").await;
    site.run(&server.at("tenant set acme --rate-limit 0.001")).await;
    let id = server.route(query_of("acme", CAPITAL)).await.unwrap().id;
    server.router().feedback(grade(&id, 1.0)).await.unwrap();
    assert_refused(server.router().feedback(grade(&id, 0.0)).await, Code::ResourceExhausted, "rate limit");
}

#[tokio::test]
async fn a_flood_of_grades_is_refused_and_leaves_room_for_another_tenant() {
    let (site, server) = Server::start(&Upstream::start().await, "", "").await;
    site.run(&server.at("tenant set quiet")).await;
    let flooded = server.route(query(CAPITAL)).await.unwrap().id;
    let quiet = server.route(query_of("quiet", CAPITAL)).await.unwrap().id;
    let send = async |id| server.router().feedback(grade(id, 1.0)).await;
    let lock = site.lock_database().await;
    let mut flood: FuturesUnordered<_> = (0..769).map(|_| send(&flooded)).collect();
    assert_refused(flood.next().await.unwrap(), Code::ResourceExhausted, "in flight");
    drop(lock);
    send(&quiet).await.unwrap();
}

#[tokio::test]
async fn a_models_calls_in_flight_still_count_after_a_reload_or_a_publish() {
    let upstream = Upstream::scripted(obedient).await;
    let site = Site::new(&upstream, "max_concurrency = 1", "").await;
    let server = site.serve_with("--pool pool.toml").await;
    site.run(&server.at("publish --profile main.profile")).await;
    let mut router = server.router();
    let _held = tokio::spawn(async move { router.route(only_small("", "silence")).await });
    eventually("the call starts", async || upstream.open() == 1).await;

    site.write_pool(&upstream, "max_concurrency = 1\nupstream_name = 'renamed'", "");
    server.process.signal("HUP");
    eventually("it is reloaded", async || server.log().contains("now serving")).await;
    assert_eq!(model(&server.route(only_small("", "well")).await.unwrap().pair), "large");
    site.run(&server.at("publish --profile main.profile")).await;
    assert_eq!(model(&server.route(only_small("", "well")).await.unwrap().pair), "large");
}

#[tokio::test]
#[ignore = "needs a kernel with Landlock"]
async fn busy_programs_leave_a_place_for_another_tenant() {
    let site = Site::empty();
    let server = site.serve_python(&Upstream::scripted(puppet).await).await;
    site.run(&server.at("tenant set quiet")).await;
    let program = |code: &str| json!([["python", {"code": code}]]).to_string();
    let places = std::thread::available_parallelism().unwrap().get() + 1;
    let share = (places * 3 / 4).max(1);
    let busy = program("while True: pass");
    let flood = futures::future::join_all((0..4 * places).map(|_| server.route(query(&busy))));
    let quiet = async {
        eventually("they run", async || server.process.children() >= share).await;
        assert_eq!(server.route(query_of("quiet", &program("6 * 7"))).await.unwrap().answer, r#"["42"]"#);
        assert!(server.process.children() <= places);
        assert!(!server.log().contains(".default "), "none of the busy programs has had to end first");
    };
    tokio::select! { _ = flood => panic!("the flood ended first"), () = quiet => {} }
}

#[tokio::test]
async fn a_model_that_hangs_is_ejected_although_every_caller_leaves_first() {
    let upstream = Upstream::start().await;
    let (_site, server) = Server::start(&upstream, "upstream_name = 'silence'\ntimeout_seconds = 2", "").await;
    let hasty = async || server.route(with_header(query(CAPITAL), "grpc-timeout", "900m")).await;
    assert!(hasty().await.is_err());
    eventually("the other model answers", async || hasty().await.is_ok()).await;
}
