//! What Route and Decide take, and what they say.

use crate::harness::*;
use v1::content_part::Part;

fn turn(role: &str, parts: &[Part]) -> v1::Message {
    v1::Message {
        role: role.into(),
        content: parts.iter().map(|part| v1::ContentPart { part: Some(part.clone()) }).collect(),
        ..Default::default()
    }
}

fn said(role: &str, text: &str) -> v1::Message {
    turn(role, &[Part::Text(text.into())])
}

fn conversation(messages: &[v1::Message]) -> v1::RouteRequest {
    v1::RouteRequest { messages: messages.into(), ..Default::default() }
}

#[tokio::test]
async fn the_query_and_alpha_choose_the_pair() {
    let upstream = Upstream::start().await;
    let (_site, server) = Server::start(&upstream, "", "").await;
    for (text, alpha, expected) in [(CAPITAL, None, "small"), (PRODUCT, None, "large"), (PRODUCT, Some(1.0), "small")] {
        let request = v1::RouteRequest { alpha, ..query(text) };
        let (decided, routed) = (server.decide(request.clone()).await.unwrap(), server.route(request).await.unwrap());
        assert_eq!(
            (model(&decided.pair), model(&routed.pair), model(&decided.candidates[0].pair)),
            (expected, expected, expected)
        );
        assert_eq!(
            (routed.path(), routed.alpha, routed.answer),
            (v1::Path::Fast, alpha.unwrap_or(0.1), format!("Hello from {expected}."))
        );
        assert_near(routed.cost_usd, if expected == "small" { 0.00011 } else { 0.0011 });
    }
    assert_eq!(upstream.requests().len(), 3, "Decide calls nothing");
}

#[tokio::test]
async fn messages_settings_and_the_trace_reach_the_upstream_unchanged() {
    let upstream = Upstream::start().await;
    let (_site, server) = Server::start(&upstream, "", "").await;
    let request = v1::RouteRequest {
        max_output_tokens: Some(7),
        temperature: Some(0.5),
        stop: vec!["END".into()],
        ..conversation(&[said("system", " Be brief. "), said("user", CAPITAL)])
    };
    let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    server.route(with_header(request, "traceparent", trace)).await.unwrap();
    let sent = &upstream.requests()[0];
    assert_eq!(
        sent["messages"],
        json!([{"role": "system", "content": " Be brief. "}, {"role": "user", "content": CAPITAL}])
    );
    assert_eq!(json!([sent["max_completion_tokens"], sent["temperature"], sent["stop"]]), json!([7, 0.5, ["END"]]));
    assert_eq!(upstream.last_header("traceparent").unwrap(), trace);
}

#[tokio::test]
async fn bad_input_is_refused_by_the_name_of_its_field() {
    let (_site, server) = Server::start(&Upstream::start().await, "", "").await;
    let alpha = |alpha| v1::RouteRequest { alpha: Some(alpha), ..query(CAPITAL) };
    let cases = [
        (query(" \n"), "`query`"),
        (alpha(-0.1), "`alpha`"),
        (alpha(1.1), "`alpha`"),
        (alpha(f64::NAN), "`alpha`"),
        (v1::RouteRequest { messages: vec![said("user", "Hi")], ..query(CAPITAL) }, "not both"),
        (v1::RouteRequest { mode: 9, ..query(CAPITAL) }, "`mode`"),
        (conversation(&[said("robot", "Hi")]), "`role`"),
        (conversation(&vec![said("user", "Hi"); 10_001]), "10000"),
    ];
    for (request, field) in cases {
        assert_refused(server.decide(request.clone()).await, Code::InvalidArgument, field);
        assert_refused(server.route(request).await, Code::InvalidArgument, field);
    }
    let policy = v1::RouteRequest { mode: v1::Mode::Policy.into(), ..query(CAPITAL) };
    assert_refused(server.decide(policy).await, Code::InvalidArgument, "`mode`");
    assert_refused(server.route(query(&"a".repeat(33 << 20))).await, Code::OutOfRange, "33554432");
    assert_eq!(server.decide(query(&"word ".repeat(1_000_000))).await.unwrap().candidates.len(), 2);
}

#[tokio::test]
async fn a_prompt_goes_only_where_it_fits() {
    let upstream = Upstream::start().await;
    let (_site, server) =
        Server::start(&upstream, "context_window = 100", "context_window = 5000\nvision = true").await;
    let cheapest = |request| v1::RouteRequest { alpha: Some(1.0), ..request };
    assert_eq!(model(&server.route(cheapest(query(&CAPITAL.repeat(20)))).await.unwrap().pair), "large");
    let status = assert_refused(server.route(query(&"abc ".repeat(6000))).await, Code::InvalidArgument, "6004");
    assert_has(status.message(), "5000");

    let picture = conversation(&[turn(
        "user",
        &[Part::Text(CAPITAL.into()), Part::ImageUrl("data:image/png;base64,AAAA".into())],
    )]);
    assert_eq!(model(&server.route(cheapest(picture)).await.unwrap().pair), "large");
    assert_eq!(upstream.requests()[1]["messages"][0]["content"][1]["image_url"]["url"], "data:image/png;base64,AAAA");
}

#[tokio::test]
async fn parts_follow_ups_and_long_prompts_are_routed_by_what_they_ask() {
    let (_site, server) = Server::start(&Upstream::start().await, "", "").await;
    let place = async |request| server.decide(request).await.map(|decided| (decided.cluster, decided.novelty)).unwrap();
    for text in [CAPITAL, PRODUCT] {
        let (plain, (start, end)) = (place(query(text)).await, text.split_at(text.find(' ').unwrap()));
        assert_eq!(
            place(conversation(&[turn("user", &[Part::Text(start.into()), Part::Text(end.into())])])).await,
            plain
        );
        let shared = said("system", &"You are a helpful assistant. ".repeat(500));
        assert_eq!(place(conversation(&[shared, said("user", text)])).await, plain);
        let follow_up = conversation(&[said("user", text), said("assistant", "12"), said("user", "and in euros?")]);
        assert_eq!(place(follow_up).await.0, plain.0);
    }
}

#[tokio::test]
async fn cached_tokens_are_cheaper_and_reasoning_is_not_billed_twice() {
    let usage = json!({"prompt_tokens": 200_000, "completion_tokens": 1000, "total_tokens": 201_000,
        "prompt_tokens_details": {"cached_tokens": 190_000}, "completion_tokens_details": {"reasoning_tokens": 600}});
    let upstream =
        Upstream::scripted(move |_| Act::Send { message: json!({"content": "Hi"}), usage: usage.clone() }).await;
    let site = Site::new(&upstream, "", "").await;
    let prices = "input_price = 2\ncached_input_price = 0.5\noutput_price = 8";
    site.write("pool.toml", format!("[models.small]\n{prices}\nbase_url = '{}'", upstream.base_url));
    let server = site.serve().await;
    assert_near(server.route(query(CAPITAL)).await.unwrap().cost_usd, 0.123);
    assert_near(server.stream(query(CAPITAL)).await.1.unwrap().cost_usd, 0.123);
}

#[tokio::test]
async fn missing_usage_is_estimated_and_marked() {
    let (_site, server) = Server::start(&Upstream::start().await, "upstream_name = 'no-usage'", "").await;
    for response in [server.route(query(CAPITAL)).await.unwrap(), server.stream(query(CAPITAL)).await.1.unwrap()] {
        assert!(response.steps[0].usage.unwrap().estimated && response.cost_usd > 0.0);
    }
    let tenant = server.tenant("default").await;
    assert_eq!(tenant.estimated_usd, tenant.spent_usd);
}

#[tokio::test]
async fn a_missing_key_is_named_only_by_commands_that_call_its_model() {
    let upstream = Upstream::start().await;
    let mut site = Site::new(&upstream, "api_key_env = 'SMALL_TEST_KEY'", "api_key_env = 'SMALL_TEST_KEY'").await;
    site.run("eval --profile main.profile --pool pool.toml --outcomes log.jsonl").await;
    for command in ["serve --listen 127.0.0.1:0", "route Hello"] {
        assert_has(&site.fails(&format!("{command} --profile main.profile --pool pool.toml")).await, "SMALL_TEST_KEY");
    }
    site.env.push(("SMALL_TEST_KEY", "secret".into()));
    let shown = site.run(&format!("route '{CAPITAL}' --profile main.profile --pool pool.toml")).await;
    ["Hello from small.\n", "pair   small", "path   fast", "cost   $0.000110", "route: small"]
        .iter()
        .for_each(|part| assert_has(&shown, part));
    assert_eq!(upstream.last_header("authorization").unwrap(), "Bearer secret");
}

#[tokio::test]
async fn without_a_pool_a_profile_decides_and_says_why_it_cannot_route() {
    let site = Site::new(&Upstream::start().await, "", "").await;
    let server = site.serve_with("--profile main.profile").await;
    assert_eq!(model(&server.decide(query(PRODUCT)).await.unwrap().pair), "large");
    assert_refused(server.route(query(PRODUCT)).await, Code::FailedPrecondition, "--pool");
}
