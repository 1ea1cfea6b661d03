//! What coding agents need besides translation: their names, their context, and streams that stay alive.

use crate::{
    harness::{provider::*, *},
    openai::post,
};
use std::{io::Write, time::Duration};

/// A router with no profile, whose default model is `large`.
async fn serve(upstream: &Upstream, small: &str, rest: &str, flags: &str) -> (Site, Server) {
    let site = Site::new(upstream, small, "").await;
    site.write("pool.toml", format!("default_model = 'large'\n{}{rest}", site.read("pool.toml")));
    let server = site.serve_with(&format!("--pool pool.toml --http 127.0.0.1:0 {flags}")).await;
    (site, server)
}

fn post_to(server: &Server, dialect: Dialect, body: Value) -> reqwest::RequestBuilder {
    let turns = json!([{"role": "user", "content": CAPITAL}]);
    let usual = dialect.pick([
        json!({"messages": turns}),
        json!({"input": turns}),
        json!({"messages": turns, "max_tokens": 99}),
    ]);
    http().post(format!("{}{}", server.http, dialect.path())).json(&with(&usual, body))
}

async fn events_of(request: reqwest::RequestBuilder) -> Vec<Value> {
    let body = request.send().await.unwrap().error_for_status().unwrap().text().await.unwrap();
    body.lines().filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok()).collect()
}

#[tokio::test]
async fn an_alias_gives_a_name_its_meaning_and_routing_every_name_changes_no_model_until_there_is_a_profile() {
    let aliases = "[aliases]\n'claude-haiku-*' = 'small'\n'claude-*' = 'auto'\nfast = 'small'";
    let (site, server) = serve(&Upstream::start().await, "", aliases, "").await;
    let models = async || {
        let mut models = Vec::new();
        for name in ["claude-haiku-5", "claude-opus-5", "small", "large"] {
            let response = server.route(v1::RouteRequest { model: name.into(), ..query(CAPITAL) }).await.unwrap();
            models.push(model(&response.pair).to_owned());
        }
        models
    };
    assert_eq!(models().await, ["small", "large", "small", "large"]);
    let unknown = post(&server, json!({"model": "gpt-6"})).send().await.unwrap();
    assert_eq!(unknown.status(), 404);
    let message = unknown.text().await.unwrap();
    assert!(message.contains("[aliases]") && message.contains("--route-named"), "{message}");

    site.run(&server.at("tenant set default --route-named")).await;
    assert_eq!(models().await, ["small", "large", "small", "large"]);
    site.run(&server.at("publish --profile main.profile")).await;
    assert_eq!(models().await, ["small"; 4]);

    site.run(&server.at("tenant set modest --models large")).await;
    let through = |alias: &str| server.route(v1::RouteRequest { model: alias.into(), ..query_of("modest", CAPITAL) });
    assert_eq!(model(&through("claude-haiku-5").await.unwrap().pair), "large");
    assert_refused(through("fast").await, Code::PermissionDenied, "`small`");
}

#[tokio::test]
async fn a_compressed_body_is_read_within_the_limits_of_any_other() {
    let (_site, server) = serve(&Upstream::start().await, "", "", "").await;
    let gzip = |plain: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(plain).unwrap();
        encoder.finish().unwrap()
    };
    let plain = json!({"model": "small", "input": "word ".repeat(100_000)}).to_string().into_bytes();
    let frame = |plain: &[u8]| ruzstd::encoding::compress_to_vec(plain, ruzstd::encoding::CompressionLevel::Fastest);
    let zstd = frame(&plain);
    for (encoding, body, expected) in [
        ("gzip", gzip(&plain), "Hello from small."),
        ("zstd", zstd.clone(), "Hello from small."),
        ("zstd", [frame(&plain[..9]), frame(&plain[9..])].concat(), "Hello from small."),
        ("zstd", zstd[..zstd.len() / 2].to_vec(), "cannot be read as zstd"),
        ("gzip", gzip(&vec![b' '; 1 << 20]).repeat(1000), "over the limit of 32 MiB"),
        ("br", plain, "must be gzip, deflate or zstd"),
    ] {
        let request = post_to(&server, Dialect::Responses, json!({})).header("content-encoding", encoding).body(body);
        assert_has(&request.send().await.unwrap().text().await.unwrap(), expected);
    }
    let upgrade = http().get(format!("{}/v1/responses", server.http)).header("upgrade", "websocket");
    assert_eq!(upgrade.send().await.unwrap().status(), 426);
}

#[tokio::test]
async fn a_full_window_is_told_in_the_way_that_each_client_knows() {
    let (_site, server) = serve(&Upstream::start().await, "upstream_name = 'too-long'", "", "").await;
    for dialect in Dialect::ALL {
        let response = post_to(&server, dialect, json!({"model": "small"})).send().await.unwrap();
        assert_eq!(response.status(), 400);
        let error = response.json::<Value>().await.unwrap()["error"].take();
        assert_eq!(error["code"], "context_length_exceeded");
        for words in ["prompt is too long", "model's maximum context limit"] {
            assert_has(error["message"].as_str().unwrap(), words);
        }
    }
    let events = events_of(post_to(&server, Dialect::Responses, json!({"model": "small", "stream": true}))).await;
    assert_eq!(events.last().unwrap()["response"]["error"]["code"], "context_length_exceeded");
}

#[tokio::test]
async fn usage_is_that_of_the_call_that_answered_and_the_cost_that_of_all() {
    let (_site, server) = Server::start(&Upstream::start().await, "upstream_name = 'empty'", "").await;
    let response = post_to(&server, Dialect::Anthropic, json!({"model": "auto"})).send().await.unwrap();
    let cost: f64 = response.headers()["x-atlas-cost-usd"].to_str().unwrap().parse().unwrap();
    assert_near(cost, 0.0011 + 0.00011);
    assert_eq!(response.json::<Value>().await.unwrap()["usage"]["input_tokens"], 100);
}

#[tokio::test]
async fn a_reply_that_its_server_gave_up_on_or_ended_in_an_unknown_way_never_looks_finished() {
    let upstream = Upstream::scripted(|request| {
        let choice = json!({"message": {"content": "First,"}, "finish_reason": last_text(request)});
        Act::Raw { status: 200, body: json!({"choices": [choice]}).to_string() }
    });
    let (_site, server) = serve(&upstream.await, "", "", "").await;
    let ask = async |dialect: Dialect, reason: &str| {
        let turns = json!([{"role": "user", "content": reason}]);
        let body = json!({"model": "small", dialect.pick(["messages", "input", "messages"]): turns});
        post_to(&server, dialect, body).send().await.unwrap().json::<Value>().await.unwrap()
    };
    assert_eq!(ask(Dialect::Anthropic, "eos").await["stop_reason"], "end_turn");
    assert_eq!(ask(Dialect::Anthropic, "unheard_of").await["stop_reason"], "max_tokens");
    assert_eq!(ask(Dialect::Responses, "unheard_of").await["status"], "incomplete");
    assert_eq!(ask(Dialect::Chat, "insufficient_system_resource").await["error"]["code"], "unavailable");
}

#[tokio::test]
async fn a_model_that_cannot_compact_writes_a_summary_that_any_model_can_read() {
    let upstream = Upstream::start().await;
    let (_site, server) = serve(&upstream, "", "", "").await;
    let input = json!([{"role": "user", "content": CAPITAL}, {"type": "compaction_trigger"}]);
    let asked = post_to(&server, Dialect::Responses, json!({"model": "small", "input": input, "stream": true}));
    let output = events_of(asked).await.pop().unwrap()["response"]["output"].take();
    assert_eq!(json!([output[0]["type"], output[1]]), json!(["compaction", null]));
    assert_has(last_text(&upstream.requests()[0]), "summary");

    let input = json!([output[0], {"role": "user", "content": "Go on."}]);
    post_to(&server, Dialect::Responses, json!({"model": "large", "input": input})).send().await.unwrap();
    assert_has(&upstream.requests()[1]["messages"][0].to_string(), "Hello from small.");
}

#[tokio::test]
async fn a_model_that_refuses_later_instructions_is_asked_again_with_them_in_a_users_turn() {
    let (provider, mut site) = (Provider::start().await, Site::empty());
    let back_end = format!("base_url = '{}/v1'\napi_key_env = 'PROVIDER_KEY'", provider.origin);
    site.write("pool.toml", format!("[models.templated]\ninput_price = 1\noutput_price = 1\n{back_end}"));
    site.env.push(("PROVIDER_KEY", KEY.into()));
    let server = site.serve_with("--pool pool.toml --http 127.0.0.1:0").await;
    let turns = json!([{"role": "user", "content": "Hi"}, {"role": "system", "content": "Be brief."}]);
    let response = post(&server, json!({"model": "templated", "messages": turns})).send().await.unwrap();
    assert_has(&response.text().await.unwrap(), r"user: Hi<system>\nBe brief.");
}

#[tokio::test]
async fn a_caller_is_kept_waiting_with_signs_of_life_and_still_hears_of_a_failure() {
    let upstream = Upstream::scripted(|request| {
        Act::After(Duration::from_secs(17), Box::new(Act::named(request["model"].as_str().unwrap())))
    });
    let (_site, server) = serve(&upstream.await, "upstream_name = '400'", "", "").await;
    let stream = async |model: &str| {
        let response = post_to(&server, Dialect::Anthropic, json!({"model": model, "stream": true})).send().await;
        response.unwrap().error_for_status().unwrap().text().await.unwrap()
    };
    let of_responses = post_to(&server, Dialect::Responses, json!({"model": "large", "stream": true}));
    let (answered, failed, events) = tokio::join!(stream("large"), stream("small"), events_of(of_responses));
    let [first, last] = [events.first(), events.last()].map(Option::unwrap);
    assert_eq!([&first["type"], &first["response"]["model"]], ["response.created", "auto"]);
    assert_eq!([&last["type"], &last["response"]["model"]], ["response.completed", "large"]);
    assert_eq!(first["response"]["id"], last["response"]["id"]);
    assert!(events.iter().enumerate().all(|(number, event)| event["sequence_number"] == number));
    assert!(answered.starts_with(": keep-alive") && answered.contains("message_stop"), "{answered}");
    assert!(failed.contains("event: error") && !failed.contains("message_stop"), "{failed}");
}

#[tokio::test]
async fn a_stream_that_is_alive_outlasts_the_models_timeout_and_the_servers() {
    let pause = Duration::from_secs(3);
    let slow = Act::After(pause, Box::new(Act::Linger(pause, Box::new(Act::say("At last.")))));
    let upstream = Upstream::scripted(move |_| slow.clone()).await;
    let (_site, server) = serve(&upstream, "timeout_seconds = 5.5", "", "--timeout 5").await;
    let input = json!([{"role": "user", "content": CAPITAL}, {"type": "compaction_trigger"}]);
    let (events, summary) = tokio::join!(
        events_of(post_to(&server, Dialect::Anthropic, json!({"model": "small", "stream": true}))),
        events_of(post_to(&server, Dialect::Responses, json!({"model": "small", "stream": true, "input": input}))),
    );
    assert_eq!(summary.last().unwrap()["response"]["output"][0]["type"], "compaction");
    assert!(upstream.requests().iter().all(|request| request["stream"] == true));
    assert_eq!(events.last().unwrap()["type"], "message_stop");
    assert!(events[0]["message"]["usage"]["input_tokens"].as_u64() > Some(0));
}
