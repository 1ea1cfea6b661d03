//! RouteStream.

use crate::harness::*;

#[tokio::test]
async fn text_comes_in_the_pieces_that_the_upstream_sent() {
    let (site, server) = Server::start(&Upstream::start().await, "", "").await;
    let (pieces, end) = server.stream(query(CAPITAL)).await;
    assert_eq!(
        (pieces, end.unwrap().answer),
        (["Hello ", "from ", "small."].map(String::from).into(), "Hello from small.".into())
    );
    assert_eq!(site.json(&server.at(&format!("route '{CAPITAL}'"))).await["answer"], "Hello from small.");
}

#[tokio::test]
async fn a_stream_that_breaks_after_some_text_is_an_error() {
    for name in ["cut", "trail"] {
        let upstream = Upstream::start().await;
        let (site, server) = Server::start(&upstream, &format!("upstream_name = '{name}'"), "").await;
        let (pieces, end) = server.stream(query(CAPITAL)).await;
        assert_eq!(pieces.concat(), "The first half");
        assert!(spent_by(&assert_refused(end, Code::Unavailable, "broke off")) > 0.0);
        assert_has(&site.fails(&server.at(&format!("route '{CAPITAL}'"))).await, "broke off");
        assert_eq!(upstream.calls("large"), 0);
    }
}

#[tokio::test]
async fn a_reader_that_stalls_holds_the_upstream_back_until_the_time_is_up() {
    let upstream = Upstream::scripted(|_| Act::say(format!("{} ", "a".repeat(10_000)).repeat(2000))).await;
    let site = Site::new(&upstream, "", "").await;
    let server = site.serve_with("--profile main.profile --pool pool.toml --timeout 3").await;
    let _unread = server.router().route_stream(query(CAPITAL)).await.unwrap();
    eventually("the request ends", async || server.log().contains("routed")).await;
    assert_has(&server.log(), "deadline_exceeded");
}

#[tokio::test]
async fn an_answer_cannot_command_the_terminal() {
    let site = Site::new(&Upstream::scripted(|_| Act::say("\u{1b}[2Jgone")).await, "", "").await;
    assert_has(&site.run("route Hello --profile main.profile --pool pool.toml").await, "\u{fffd}[2Jgone");
}
