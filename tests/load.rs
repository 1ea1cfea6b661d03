//! Too much traffic, and the end of a process.

use crate::harness::*;
use futures::{StreamExt, stream::FuturesUnordered};
use std::time::Duration;

#[tokio::test]
async fn a_flood_is_refused_and_leaves_room_for_another_tenant() {
    let upstream =
        Upstream::scripted(|request| if last_text(request) == PRODUCT { Act::Silence } else { Act::say("Hi") }).await;
    let site = Site::new(&upstream, "", "").await;
    let server = site.serve_with("--profile main.profile --pool pool.toml --max-in-flight 8").await;
    site.run(&server.at("tenant set quiet")).await;
    let mut flood: FuturesUnordered<_> = (0..40).map(|_| server.route(query(PRODUCT))).collect();
    for _ in 6..40 {
        assert_refused(flood.next().await.unwrap(), Code::ResourceExhausted, "in flight");
    }
    assert_eq!(server.route(query_of("quiet", CAPITAL)).await.unwrap().answer, "Hi");
}

#[tokio::test]
async fn a_model_at_its_concurrency_limit_is_skipped() {
    let upstream = Upstream::start().await;
    let (_site, server) = Server::start(&upstream, "upstream_name = 'silence'\nmax_concurrency = 1", "").await;
    let mut both: FuturesUnordered<_> = (0..2).map(|_| server.route(query(CAPITAL))).collect();
    assert_eq!(both.next().await.unwrap().unwrap().answer, "Hello from large.");
    assert!(upstream.calls("silence") <= 1);
}

#[tokio::test]
async fn sigterm_finishes_what_it_can_in_the_grace_period_and_writes_the_spend() {
    let slow = Act::After(Duration::from_secs(1), Box::new(Act::say("Late")));
    let upstream =
        Upstream::scripted(move |request| if last_text(request) == PRODUCT { Act::Silence } else { slow.clone() })
            .await;
    let site = Site::new(&upstream, "", "").await;
    let mut server = site.serve_with("--profile main.profile --pool pool.toml --grace 5").await;
    assert!(server.is_serving().await);
    let stop = async {
        eventually("both calls start", async || upstream.requests().len() == 2).await;
        server.process.signal("TERM");
        eventually("health changes", async || !server.is_serving().await).await;
        assert_refused(server.route(query(CAPITAL)).await, Code::Unavailable, "shutting down");
    };
    let (finished, stuck, ()) = tokio::join!(server.route(query(CAPITAL)), server.route(query(PRODUCT)), stop);
    let spent = finished.unwrap().cost_usd + spent_by(&assert_refused(stuck, Code::Unavailable, "shutting down"));
    assert!(server.process.ended().await);
    assert_near(site.serve().await.tenant("default").await.spent_usd, spent);
}
