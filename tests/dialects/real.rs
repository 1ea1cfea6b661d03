//! The providers' own SDKs as callers, and llama-server as an upstream.

use super::{counts, for_each_case, new_key, serve_auto, serve_each_dialect, site_with_keys};
use crate::harness::{provider::*, *};
use std::process::Stdio;

async fn run_sdks(site: &Site, server: &Server, models: &str) {
    let key = new_key(site, server, "acme", "").await;
    let mut python = tokio::process::Command::new(installed("TEST_PYTHON"));
    python.arg(repository("tests/sdk_clients.py")).env_clear().env("MODELS", models);
    python.env("OPENAI_BASE_URL", format!("{}/v1", server.http)).env("OPENAI_API_KEY", &key);
    python.env("ANTHROPIC_BASE_URL", &server.http).env("ANTHROPIC_API_KEY", &key);
    stdout_of(&mut python).await;
}

#[tokio::test]
#[ignore = "needs the openai, openai-agents and anthropic packages"]
async fn the_official_sdks_run_tool_loops_on_a_named_model_of_each_dialect() {
    let (provider, mut site) = (Provider::start().await, site_with_keys());
    let server = serve_each_dialect(&mut site, &provider.origin).await;
    run_sdks(&site, &server, "chat responses anthropic").await;
    assert_eq!(provider.refusals(), [""; 0]);
}

#[tokio::test]
#[ignore = "needs the openai, openai-agents and anthropic packages"]
async fn the_official_sdks_run_tool_loops_on_auto_over_each_dialect() {
    for dialect in Dialect::ALL {
        println!("== {dialect:?}");
        let (provider, mut site) = (Provider::start().await, site_with_keys());
        let server = serve_auto(&mut site, dialect, &provider.origin).await;
        run_sdks(&site, &server, "auto").await;
        assert_eq!(provider.refusals(), [""; 0]);
    }
}

#[tokio::test]
#[ignore = "needs llama-server"]
async fn llama_server_gives_the_same_conversation_in_each_dialect() {
    let port = free_port().to_string();
    let mut command = std::process::Command::new(installed("TEST_CONDA_BIN") + "/llama-server");
    command.args(["--model", &installed("TEST_GGUF"), "--port", &port, "--api-key", KEY]);
    command.args(["--ctx-size", "512", "--parallel", "1", "--threads", "1"]);
    let _llama = Process::spawn(command.stdout(Stdio::null()).stderr(Stdio::null()));
    let origin = format!("http://127.0.0.1:{port}");
    let health = format!("{origin}/health");
    eventually("it loads", async || http().get(&health).send().await.is_ok_and(|response| response.status() == 200))
        .await;

    let mut site = Site::empty();
    let server = serve_each_dialect(&mut site, &origin).await;
    for_each_case(&server, async |mut caller, _| {
        caller.set(
            ["max_completion_tokens", "max_output_tokens", "max_tokens"]
                .map(|limit| json!({limit: 16, "temperature": 0})),
        );
        let first = caller.instruct("Be brief.").say("What is the capital of Japan?").hear().await;
        assert_has(&first.text, "Tokyo");
        let [read, .., written, _] = counts(caller.dialect, &first.usage);
        assert!(read == 24 && (2..=16).contains(&written), "{}", first.usage);

        let second = caller.say("What is the capital of France?").hear().await;
        assert_has(&second.text, "Paris");
        let [read_again, cached, ..] = counts(caller.dialect, &second.usage);
        assert!(read_again > read + written && cached >= read, "{}", second.usage);
        caller.say("word ".repeat(600));
        if caller.dialect == Dialect::Responses && caller.body["stream"] == true {
            let events = caller.request().send().await.unwrap().text().await.unwrap();
            assert_has(events.split_once("event: response.failed").unwrap().1, r#""code":"context_length_exceeded""#);
        } else {
            assert_has(&caller.refused(400).await, "context");
        }
    })
    .await;
}
