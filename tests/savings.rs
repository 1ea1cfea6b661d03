//! The saving that `spend` reports is near what the same requests cost when they are sent to the model itself.

use crate::{harness::*, openai::post};
use std::{collections::HashMap, sync::Mutex};

/// Caches each model's prompts by their turns, and counts tokens in a way of its own.
async fn caching_upstream() -> Upstream {
    let read = Mutex::<HashMap<String, Vec<Vec<Value>>>>::default();
    Upstream::scripted(move |request| {
        let turns = request["messages"].as_array().unwrap();
        let tokens = |count: usize| json!(turns[..count]).to_string().len() / 3;
        let mut read = read.lock().unwrap();
        let prompts = read.entry(request["model"].to_string()).or_default();
        let shared = prompts.iter().map(|earlier| earlier.iter().zip(turns).take_while(|(a, b)| a == b).count()).max();
        prompts.push(turns.clone());
        // Like many cheap models, the small one has no cache to tell of.
        let cached = if request["model"] == "small" { 0 } else { tokens(shared.unwrap_or(0)) };
        let usage = json!({"prompt_tokens": tokens(turns.len()), "completion_tokens": 10,
            "prompt_tokens_details": {"cached_tokens": cached}});
        Act::Send { message: json!({"content": "Paris"}), usage }
    })
    .await
}

fn instructions() -> Value {
    json!({"role": "system", "content": "Follow the rules of the house. ".repeat(1000)})
}

fn tool_loop() -> Vec<Value> {
    let mut turns = vec![instructions(), json!({"role": "user", "content": CAPITAL})];
    let mut steps = Vec::new();
    for step in 0..20 {
        steps.push(json!({"messages": turns, "tools": [{"type": "function", "function": {"name": "look"}}]}));
        let id = format!("call_{step}");
        let call = json!({"id": id, "type": "function", "function": {"name": "look", "arguments": "{}"}});
        turns.push(json!({"role": "assistant", "tool_calls": [call]}));
        turns.push(
            json!({"role": "tool", "tool_call_id": id, "content": format!("Line {step} of a file. ").repeat(30)}),
        );
    }
    steps
}

fn questions() -> Vec<Value> {
    let question = |n| json!({"role": "user", "content": format!("Which city is the capital of country {n}?")});
    (0..20).map(|n| json!({"messages": [instructions(), question(n)]})).collect()
}

/// The requests take turns among the servers. Gives their cost.
async fn send(servers: &[Server], tenant: &str, model: &str, requests: &[Value]) -> f64 {
    let mut cost = 0.0;
    for (request, server) in requests.iter().zip(servers.iter().cycle()) {
        let mut request = request.clone();
        request["model"] = model.into();
        let response = post(server, request).header("x-atlas-tenant", tenant).send().await.unwrap();
        cost += response.headers()["x-atlas-cost-usd"].to_str().unwrap().parse::<f64>().unwrap();
    }
    cost
}

#[tokio::test]
async fn a_saving_is_against_the_named_or_default_model_with_its_cache_warm() {
    for (requests, replicas, asked, baseline) in [
        (tool_loop(), 1, "auto", "usual"),
        (tool_loop(), 2, "large", "large"),
        (tool_loop(), 1, "a-name-that-the-pool-lacks", "usual"),
        (questions(), 1, "large", "large"),
    ] {
        let upstream = caching_upstream().await;
        let site = Site::new(&upstream, "", "cached_input_price = 3").await;
        let usual =
            format!("input_price = 30\noutput_price = 30\ncached_input_price = 3\nbase_url = '{}'", upstream.base_url);
        site.write("pool.toml", format!("default_model = 'usual'\n{}[models.usual]\n{usual}", site.read("pool.toml")));
        let mut servers = vec![site.serve().await];
        site.run(&servers[0].at("tenant set acme --route-named --alpha 1")).await;
        if replicas == 2 {
            servers.push(site.serve().await);
        }
        let routed_usd = send(&servers, "acme", asked, &requests).await;
        assert_eq!(upstream.calls("small"), 20);
        let truth = send(&servers, "default", baseline, &requests).await - routed_usd;
        site.run(&servers[replicas - 1].at("spend")).await;
        let rows = site.json(&servers[0].at("spend --by tenant")).await;
        let saved = rows[0]["saved_usd"].as_f64().unwrap();
        assert!((saved / truth - 1.0).abs() < 0.05, "{asked}: {saved} is reported, and {truth} was saved");
        assert_eq!(rows[1]["saved_usd"], 0.0, "a named model saves nothing");
        assert_has(&site.run(&servers[0].at("spend")).await, "an estimated");
    }
}
