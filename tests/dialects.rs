//! Every dialect as a front end, against every dialect as an upstream, whole and streamed.

mod agents;
mod caller;
mod grpc;
mod real;
mod streams;

use crate::harness::{provider::*, *};
use caller::Caller;
use futures::FutureExt;
use std::{panic::AssertUnwindSafe, time::Duration};

/// A model's table in a pool. `base_url` is `origin` with `/v1`.
fn table(name: &str, dialect: Dialect, origin: &str) -> String {
    let back_end = format!("dialect = '{}'\nbase_url = '{origin}/v1'\napi_key_env = 'PROVIDER_KEY'", dialect.name());
    format!("[models.{name}]\ninput_price = 1\noutput_price = 1\nvision = true\n{back_end}\n")
}

fn twin(dialect: Dialect) -> String {
    format!("{}-twin", dialect.name())
}

/// A router with no profile, whose models are named after their dialects. Each has a twin, such as `chat-twin`.
async fn serve_each_dialect(site: &mut Site, origin: &str) -> Server {
    site.env.push(("PROVIDER_KEY", KEY.into()));
    let both = |dialect: Dialect| table(dialect.name(), dialect, origin) + &table(&twin(dialect), dialect, origin);
    site.write("pool.toml", Dialect::ALL.map(both).concat());
    site.serve_with("--pool pool.toml --http 127.0.0.1:0").await
}

/// A router whose `auto` chooses between two models of one dialect.
async fn serve_auto(site: &mut Site, dialect: Dialect, origin: &str) -> Server {
    site.env.push(("PROVIDER_KEY", KEY.into()));
    site.write("pool.toml", ["small", "large"].map(|name| table(name, dialect, origin)).concat());
    site.write("log.jsonl", lines(two_kinds()));
    site.profile("--outcomes log.jsonl --out main.profile").await;
    site.serve().await
}

fn site_with_keys() -> Site {
    let mut site = Site::empty();
    site.env = vec![("ATLAS_ADMIN_KEY", "root-secret".into()), ("ATLAS_API_KEY", "root-secret".into())];
    site
}

async fn new_key(site: &Site, server: &Server, tenant: &str, settings: &str) -> String {
    site.run(&server.at(&format!("tenant set {tenant} {settings}"))).await;
    site.json(&server.at(&format!("tenant key {tenant}"))).await["key"].as_str().unwrap().into()
}

/// Runs `check` for each front end and upstream, whole and streamed, and names every case that fails.
async fn for_each_case(server: &Server, check: impl AsyncFn(Caller, Dialect)) {
    let mut failed = Vec::new();
    for front in Dialect::ALL {
        for back in Dialect::ALL {
            for is_stream in [false, true] {
                let case = format!("{front:?} to {back:?}, {}", if is_stream { "streamed" } else { "whole" });
                println!("== {case}");
                let caller = Caller::new(front, &server.http, back.name(), is_stream);
                if AssertUnwindSafe(check(caller, back)).catch_unwind().await.is_err() {
                    failed.push(case);
                }
            }
        }
    }
    assert!(failed.is_empty(), "{failed:#?}");
}

/// As `for_each_case`, against a provider that must find nothing to refuse.
async fn matrix(check: impl AsyncFn(Caller, Dialect, &Provider)) {
    let (provider, mut site) = (Provider::start().await, Site::empty());
    let server = serve_each_dialect(&mut site, &provider.origin).await;
    for_each_case(&server, async |caller, back| check(caller, back, &provider).await).await;
    assert_eq!(provider.refusals(), [""; 0]);
}

/// The tokens read, read from the cache, written to it, written, and thought.
fn counts(dialect: Dialect, usage: &Value) -> [u64; 5] {
    let places = dialect.pick([
        "prompt_tokens prompt_tokens_details/cached_tokens prompt_tokens_details/cache_write_tokens \
         completion_tokens completion_tokens_details/reasoning_tokens",
        "input_tokens input_tokens_details/cached_tokens input_tokens_details/cache_write_tokens \
         output_tokens output_tokens_details/reasoning_tokens",
        "input_tokens cache_read_input_tokens cache_creation_input_tokens \
         output_tokens output_tokens_details/thinking_tokens",
    ]);
    let count = |place| usage.pointer(&format!("/{place}")).and_then(Value::as_u64).unwrap_or(0);
    let mut counts: [u64; 5] = places.split_whitespace().map(count).collect::<Vec<_>>().try_into().unwrap();
    match dialect {
        Dialect::Anthropic => counts[0] += counts[1] + counts[2],
        _ => assert_eq!(usage["total_tokens"], counts[0] + counts[3]),
    }
    counts
}

#[tokio::test]
async fn a_conversation_gets_its_text_reasoning_and_usage() {
    matrix(async |mut caller, _, _| {
        let first = caller.instruct("Be brief.").say("Say \"hé\".\n").hear().await;
        assert_eq!(first.text, "system: Be brief. | user: Say \"hé\".\n");
        assert_eq!(
            (&*first.thought, &*first.ending),
            (THOUGHT, caller.dialect.pick(["stop", "completed", "end_turn"]))
        );
        assert_eq!(counts(caller.dialect, &first.usage), [100, 30, 20, 25, 15]);
        let second = caller.say("Again.").hear().await;
        assert_eq!(second.text, format!("{0} | assistant: {0} | user: Again.", first.text));
    })
    .await;
}

#[tokio::test]
async fn images_arrive_by_link_and_inline() {
    let (link, data) = ("https://example.com/cat.png", "iVBORw0KGgo+/A==");
    let inline = format!("data:image/png;base64,{data}");
    matrix(async |mut caller, _, _| {
        let image = |url: &str, source: Value| {
            caller.dialect.pick([
                json!({"type": "image_url", "image_url": {"url": url}}),
                json!({"type": "input_image", "image_url": url, "detail": "auto"}),
                json!({"type": "image", "source": source}),
            ])
        };
        let parts = json!([
            image(link, json!({"type": "url", "url": link})),
            {"type": caller.dialect.pick(["text", "input_text", "text"]), "text": " or "},
            image(&inline, json!({"type": "base64", "media_type": "image/png", "data": data})),
        ]);
        assert_eq!(caller.say(parts).hear().await.text, format!("user: {link} or {inline}"));
    })
    .await;
}

/// The model must make these numbers of calls, turn after turn, and then report on both cities.
async fn run_tool_loop(caller: &mut Caller, question: &str, calls_by_turn: &[usize]) {
    let mut heard = caller.offer_weather().say(question).hear().await;
    for calls in calls_by_turn {
        assert_eq!(heard.thought, if question.contains("silently") { "" } else { THOUGHT });
        assert_eq!((heard.calls.len(), &*heard.text), (*calls, ""));
        assert_eq!(heard.ending, caller.dialect.pick(["tool_calls", "completed", "tool_use"]));
        heard = caller.give_results(&heard).hear().await;
    }
    assert_eq!(heard.text, "weather(Oslo): 4° | weather(Tromsø): 6°");
}

#[tokio::test]
async fn calls_that_are_made_at_once_go_back_with_their_reasoning() {
    matrix(async |mut caller, _, _| run_tool_loop(&mut caller, "Oslo and Tromsø?", &[2]).await).await;
}

#[tokio::test]
async fn calls_that_are_made_in_turn_each_go_back_with_their_reasoning() {
    matrix(async |mut caller, _, _| run_tool_loop(&mut caller, "Oslo, then Tromsø?", &[1, 1]).await).await;
}

#[tokio::test]
async fn reasoning_that_is_only_sealed_goes_back_too() {
    matrix(async |mut caller, _, _| run_tool_loop(&mut caller, "Oslo, then Tromsø, silently?", &[1, 1]).await).await;
}

#[tokio::test]
async fn another_model_gets_the_calls_and_none_of_the_reasoning() {
    matrix(async |mut caller, _, provider| {
        run_tool_loop(&mut caller, "Oslo and Tromsø?", &[2]).await;
        caller.say("Thanks.");
        for other in Dialect::ALL {
            let mut caller = caller.clone();
            caller.body["model"] = twin(other).into();
            assert_has(&caller.hear().await.text, "Tromsø? | weather(Oslo): 4° | weather(Tromsø): 6° | assistant: ");
            let sent = provider.last_request().to_string();
            assert!(!sent.contains("tricky"), "{sent}");
        }
    })
    .await;
}

#[tokio::test]
async fn auto_runs_a_tool_loop_in_every_dialect() {
    let provider = Provider::start().await;
    for back in Dialect::ALL {
        let mut site = Site::empty();
        let server = serve_auto(&mut site, back, &provider.origin).await;
        for front in Dialect::ALL {
            for is_stream in [false, true] {
                let mut caller = Caller::new(front, &server.http, "auto", is_stream);
                run_tool_loop(&mut caller, "Oslo, then Tromsø?", &[1, 1]).await;
            }
        }
    }
    assert_eq!(provider.refusals(), [""; 0]);
}

#[tokio::test]
async fn limits_and_the_choice_of_tools_keep_their_meaning() {
    matrix(async |mut caller, back, provider| {
        let settings = [
            json!({
                "max_completion_tokens": 77, "parallel_tool_calls": false,
                "tool_choice": {"type": "function", "function": {"name": "weather"}},
            }),
            json!({
                "max_output_tokens": 77, "parallel_tool_calls": false,
                "tool_choice": {"type": "function", "name": "weather"},
            }),
            json!({
                "max_tokens": 77,
                "tool_choice": {"type": "tool", "name": "weather", "disable_parallel_tool_use": true},
            }),
        ];
        caller.offer_weather().set(settings.clone()).say("Oslo?").hear().await;
        let sent = provider.last_request();
        assert_eq!(with(&sent, back.pick(settings)), sent);
        // Responses takes a tool for strict unless it is told otherwise.
        assert_eq!(sent["tools"], Caller::new(back, "", "", false).offer_weather().body["tools"]);
    })
    .await;
}

#[tokio::test]
async fn the_effort_of_reasoning_is_carried_over() {
    matrix(async |mut caller, back, provider| {
        caller.set([
            json!({"reasoning_effort": "low"}),
            json!({"reasoning": {"effort": "low"}}),
            json!({"output_config": {"effort": "low"}}),
        ]);
        caller.say("Hi.").hear().await;
        let place = back.pick(["/reasoning_effort", "/reasoning/effort", "/output_config/effort"]);
        assert_eq!(provider.last_request().pointer(place), Some(&json!("low")));
    })
    .await;
}

#[tokio::test]
async fn an_empty_result_and_a_remark_after_it_are_put_as_the_upstream_wants_them() {
    matrix(async |mut caller, _, _| {
        let heard = caller.offer_weather().say("Oslo?").hear().await;
        caller.give_results(&heard);
        caller.body = serde_json::from_str(&caller.body.to_string().replace("4°", "")).unwrap();
        match caller.dialect {
            Dialect::Anthropic => {
                let results = caller.turns().last_mut().unwrap()["content"].as_array_mut().unwrap();
                results.push(json!({"type": "text", "text": "Never mind."}));
            }
            _ => caller.turns().push(json!({"role": "user", "content": "Never mind."})),
        }
        assert_eq!(caller.hear().await.text, "user: Oslo? | weather(Oslo):  | user: Never mind.");
    })
    .await;
}

#[tokio::test]
async fn a_schema_shapes_the_answer() {
    let properties = json!({"town": {"type": "string"}});
    let schema =
        json!({"type": "object", "properties": properties, "required": ["town"], "additionalProperties": false});
    let named = json!({"name": "place", "strict": true, "schema": schema});
    matrix(async |mut caller, back, provider| {
        caller.set([
            json!({"response_format": {"type": "json_schema", "json_schema": named}}),
            json!({"text": {"format": with(&named, json!({"type": "json_schema"}))}}),
            json!({"output_config": {"format": {"type": "json_schema", "schema": schema}}}),
        ]);
        assert_eq!(caller.say("Where?").hear().await.text, r#"{"town":"Oslo"}"#);
        let place = back.pick(["/response_format/json_schema", "/text/format", "/output_config/format"]);
        let format = provider.last_request().pointer(place).unwrap().clone();
        assert!(format["schema"] == schema && (back == Dialect::Anthropic || format["strict"] == true), "{format}");
    })
    .await;
}

#[tokio::test]
async fn a_refusal_keeps_its_own_field_and_the_conversation_goes_on() {
    matrix(async |mut caller, _, _| {
        let heard = caller.say("Refuse.").hear().await;
        assert_eq!(heard.refusal, REFUSAL);
        match caller.dialect {
            Dialect::Anthropic => assert_eq!(heard.ending, "refusal"),
            _ => assert_eq!(heard.text, ""),
        }
        let next = caller.say("Why?").hear().await;
        assert!(next.text.ends_with("user: Why?"), "{next:?}");
    })
    .await;
}

#[tokio::test]
async fn a_citation_keeps_its_source_and_its_place_and_can_be_sent_back() {
    matrix(async |mut caller, _, _| {
        let heard = caller.say("Cite.").hear().await;
        assert_eq!(heard.text, format!("Tromsø is cold. {CITED}"));
        let [citation] = &heard.citations[..] else { panic!("{heard:?}") };
        assert_eq!([&citation["url"], &citation["title"]], [SOURCE_URL, SOURCE_TITLE]);
        if caller.dialect != Dialect::Anthropic {
            assert_eq!([&citation["start_index"], &citation["end_index"]], [16, 29]);
        }
        caller.say("Thanks.");
        for model in Dialect::ALL {
            let mut caller = caller.clone();
            caller.body["model"] = model.name().into();
            assert_has(&caller.hear().await.text, CITED);
        }
    })
    .await;
}

#[tokio::test]
async fn a_reply_that_runs_out_of_tokens_says_so() {
    matrix(async |mut caller, _, _| {
        let heard = caller.say("Ramble.").hear().await;
        let ending = caller.dialect.pick(["length", "max_output_tokens", "max_tokens"]);
        assert_eq!((&*heard.text, &*heard.ending), ("Halfway there", ending));
    })
    .await;
}

#[tokio::test]
async fn reasoning_reaches_the_caller_before_the_answer_exists() {
    matrix(async |mut caller, _, _| {
        caller.say("Stall.").body["stream"] = true.into();
        let thought = async {
            let (mut response, mut seen) = (caller.request().send().await.unwrap(), Vec::new());
            while !String::from_utf8_lossy(&seen).contains("tricky") {
                seen.extend(response.chunk().await.unwrap().unwrap());
            }
        };
        tokio::time::timeout(Duration::from_secs(20), thought).await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn a_stream_that_breaks_ends_in_the_front_ends_own_error() {
    let (provider, mut site) = (Provider::start().await, Site::empty());
    let server = serve_each_dialect(&mut site, &provider.origin).await;
    for_each_case(&server, async |mut caller, _| {
        caller.say("Break.").body["stream"] = true.into();
        let body = caller.request().send().await.unwrap().text().await.unwrap();
        assert_has(&body, "Halfway");
        let last = streams::events(caller.dialect, &body).pop().unwrap();
        let message = match (caller.dialect, last["type"].as_str()) {
            (Dialect::Chat, None) | (Dialect::Anthropic, Some("error")) => &last["error"]["message"],
            (Dialect::Responses, Some("error")) => &last["message"],
            (Dialect::Responses, Some("response.failed")) => &last["response"]["error"]["message"],
            _ => &Value::Null,
        };
        assert!(message.is_string(), "{body}");
    })
    .await;
}

#[tokio::test]
async fn an_upstreams_reason_comes_in_the_front_ends_own_error() {
    let (provider, mut site) = (Provider::start().await, Site::empty());
    let server = serve_each_dialect(&mut site, &provider.origin).await;
    for_each_case(&server, async |mut caller, _| {
        caller.say("Too long.");
        let is_told_in_stream = caller.dialect == Dialect::Responses && caller.body["stream"] == true;
        let reason = match is_told_in_stream {
            true => caller.request().send().await.unwrap().text().await.unwrap(),
            false => caller.refused(400).await,
        };
        assert_has(&reason, "too long for the maximum context length");
    })
    .await;
}

#[tokio::test]
async fn every_front_end_takes_both_key_headers_and_refuses_in_its_own_shape() {
    let (provider, mut site) = (Provider::start().await, site_with_keys());
    let server = serve_each_dialect(&mut site, &provider.origin).await;
    let (key, broke) =
        (new_key(&site, &server, "acme", "").await, new_key(&site, &server, "broke", "--budget 0").await);
    for_each_case(&server, async |mut caller, _| {
        caller.say("Hi.").key = key.clone();
        for (name, value) in [("x-api-key", key.clone()), ("authorization", format!("Bearer {key}"))] {
            let request = http().post(&caller.url).header(name, value).json(&caller.body);
            assert_has(&request.send().await.unwrap().text().await.unwrap(), "Hi.");
        }
        let changed = |fields| Caller { body: with(&caller.body, fields), ..caller.clone() };
        let turns = caller.dialect.pick(["messages", "input", "messages"]);
        assert_has(&changed(json!({"model": "absent"})).refused(404).await, "absent");
        assert_has(&changed(json!({turns: 7})).refused(400).await, turns);
        assert_has(&Caller { key: "guess".into(), ..caller.clone() }.refused(401).await, "key");
        assert_has(&Caller { key: broke.clone(), ..caller.clone() }.refused(429).await, "budget");
    })
    .await;
}

#[tokio::test]
async fn what_cannot_be_carried_over_is_refused_by_name() {
    let (provider, mut site) = (Provider::start().await, Site::empty());
    let server = serve_each_dialect(&mut site, &provider.origin).await;
    let recording = json!([{"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}]);
    let cases = [
        (Dialect::Responses, "responses", json!({"previous_response_id": "resp_1"}), "previous_response_id"),
        (Dialect::Responses, "chat", json!({"previous_response_id": "resp_1"}), "previous_response_id"),
        (Dialect::Responses, "responses", json!({"conversation": "conv_1"}), "conversation"),
        (Dialect::Chat, "responses", json!({"stop": ["."]}), "stop"),
        (Dialect::Anthropic, "responses", json!({"stop_sequences": ["."]}), "stop"),
        (Dialect::Chat, "anthropic", json!({"messages": [{"role": "user", "content": recording}]}), "input_audio"),
    ];
    for (front, model, fields, name) in cases {
        let mut caller = Caller::new(front, &server.http, model, false);
        caller.body = with(&caller.say("Hi.").body, fields);
        assert_has(&caller.refused(400).await, name);
    }
    assert_eq!(provider.last_request(), Value::Null);
}

#[tokio::test]
async fn tokens_are_counted_for_the_whole_request() {
    let (provider, mut site) = (Provider::start().await, site_with_keys());
    let server = serve_each_dialect(&mut site, &provider.origin).await;
    let mut caller = Caller::new(Dialect::Anthropic, &server.http, "chat", false);
    caller.url += "/count_tokens";
    caller.body = json!({"model": "chat", "messages": []});
    let key = new_key(&site, &server, "acme", "").await;
    caller.say("word ".repeat(100)).refused(401).await;
    caller.key = key;
    let count = async |caller: &Caller| {
        let body: Value = caller.request().send().await.unwrap().json().await.unwrap();
        body["input_tokens"].as_u64().unwrap_or_else(|| panic!("{body}"))
    };
    let bare = count(&caller).await;
    let instructed = count(caller.instruct(&"word ".repeat(100))).await;
    assert!((100..200).contains(&bare) && (200..400).contains(&instructed), "{bare} and {instructed}");
    assert!(count(caller.offer_weather()).await > instructed);
}

/// The tests above prove little unless the provider notices these mistakes.
#[tokio::test]
async fn the_provider_refuses_a_tool_loop_that_was_tampered_with() {
    let provider = Provider::start().await;
    for dialect in Dialect::ALL {
        run_tool_loop(&mut Caller::new(dialect, &provider.origin, "m", true), "Oslo, then Tromsø?", &[1, 1]).await;
        let mut caller = Caller::new(dialect, &provider.origin, "m", false);
        let heard = caller.offer_weather().say("Oslo?").hear().await;
        assert_has(&caller.refused(400).await, "no result");
        caller.give_results(&heard);
        let id = &heard.calls[0].0;
        let edited = |from: &str, to: &str| Caller {
            body: serde_json::from_str(&caller.body.to_string().replace(from, to)).unwrap(),
            ..caller.clone()
        };
        assert_has(&edited(dialect.pick(["Hmm", "E+", "E+"]), "X").refused(400).await, "altered");
        assert_has(&edited(id, &format!("{id}_at0123abc")).refused(400).await, "making");
        assert_has(&edited(id, "call_1").refused(400).await, "making");
        assert_has(&edited("\"stream\"", "\"flow\"").refused(400).await, "`flow`");
        Caller { key: "guess".into(), ..caller.clone() }.refused(401).await;

        let mut thoughtless = caller.clone();
        let turns = thoughtless.turns();
        match dialect {
            Dialect::Chat => turns[1]["reasoning_content"].take(),
            Dialect::Responses => turns.remove(1),
            Dialect::Anthropic => turns[1]["content"].as_array_mut().unwrap().remove(0),
        };
        assert_has(&thoughtless.refused(400).await, "without its reasoning");
        let last = caller.turns().len() - 1;
        caller.turns().drain(1..last);
        assert_has(&caller.refused(400).await, "no call");
    }
}
