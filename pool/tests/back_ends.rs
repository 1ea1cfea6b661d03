//! One suite for both model back ends, on SmolLM2-135M-Instruct.
#![allow(clippy::unwrap_used)]

use atlas_router_core::{Delta, FailureKind, Message, Pair, Parameters, Prompt, Role};
use atlas_router_fakes::{eventually, free_port, installed};
use atlas_router_pool::{Caller, Meter, Pool, PoolSpec, Sink, SoleCaller};
use std::{
    path::Path,
    process::Stdio,
    sync::{Arc, Mutex},
    time::Duration,
};

#[derive(Default)]
struct Pieces(Mutex<Vec<String>>);

#[async_trait::async_trait]
impl Sink for Pieces {
    async fn send(&self, delta: Delta) {
        self.0.lock().unwrap().push(delta.text().into());
    }
}

fn asking(query: &str, most: u32, stop: &[&str]) -> Prompt {
    let stop = stop.iter().map(ToString::to_string).collect();
    let parameters =
        Parameters { max_output_tokens: Some(most), temperature: Some(0.0), stop, ..Parameters::default() };
    Prompt { parameters, ..Prompt::from_query(query) }
}

async fn suite(back_end: &str) {
    let text = format!("[models.m]\ninput_price = 1\n{back_end}\n[tools.calculator]\nbuiltin = 'calculator'");
    let pool = Pool::new(PoolSpec::parse(&text, Path::new("pool.toml")).unwrap(), None);
    let caller: Arc<dyn Caller> = Arc::new(SoleCaller::default());
    let alone = Pair::new("m", None);
    let run = async |pair: &Pair, prompt: Prompt, sink: Option<&dyn Sink>| {
        let mut meter = Meter::default();
        pool.run(pair, &prompt, &caller, &mut meter, sink).await.map(|reply| (reply, meter.usage))
    };
    let capital = |most, stop| asking("What is the capital of Japan?", most, stop);

    let (whole, usage) = run(&alone, capital(12, &[]), None).await.unwrap();
    assert!(whole.text.contains("Tokyo"), "{}", whole.text);
    assert_eq!((usage.input_tokens, usage.estimated), (37, false));

    let pieces = Pieces::default();
    let (streamed, streamed_usage) = run(&alone, capital(12, &[]), Some(&pieces)).await.unwrap();
    let pieces = pieces.0.into_inner().unwrap();
    assert!(pieces.len() > 3 && pieces.concat() == whole.text && streamed.text == whole.text);
    assert_eq!(streamed_usage.output_tokens, usage.output_tokens);

    let (cut, usage) = run(&alone, capital(3, &[]), None).await.unwrap();
    assert_eq!((cut.finish_reason.label(), usage.output_tokens), ("length", 3));
    let (stopped, _) = run(&alone, capital(12, &["Tok"]), None).await.unwrap();
    assert_eq!(
        (stopped.finish_reason.label(), stopped.text.trim()),
        ("stop", whole.text.split("Tok").next().unwrap().trim())
    );

    let mut follow_up = asking("What is the capital of France?", 12, &[]);
    follow_up.messages.splice(
        0..0,
        [Message::new(Role::User, "What is the capital of Japan?"), Message::new(Role::Assistant, "Tokyo.")],
    );
    assert!(run(&alone, follow_up, None).await.unwrap().1.input_tokens > 50, "the earlier turns are read too");

    let with_tool = run(&Pair::new("m", Some("calculator")), asking("What is 347 times 29?", 24, &[]), None).await;
    assert_eq!(with_tool.unwrap().0.text, "10063");
    let too_long = run(&alone, asking(&"word ".repeat(9000), 1, &[]), None).await;
    assert_eq!(too_long.err().unwrap().kind, FailureKind::TooLong);

    // Left running, this would keep the next call waiting for minutes.
    let abandoned = run(&alone, asking(&"Go on. ".repeat(2000), 2000, &[]), None);
    assert!(tokio::time::timeout(Duration::from_millis(200), abandoned).await.is_err());
    assert_eq!(run(&alone, capital(12, &[]), None).await.unwrap().0.text, whole.text);
}

#[tokio::test]
#[ignore = "downloads a model"]
async fn in_process() {
    suite("local = 'HuggingFaceTB/SmolLM2-135M-Instruct'\noutput_price = 1").await;
}

#[tokio::test]
#[ignore = "needs llama-server"]
async fn llama_server() {
    let port = free_port().to_string();
    let mut command = tokio::process::Command::new(installed("TEST_CONDA_BIN") + "/llama-server");
    command.args([
        "--model",
        &installed("TEST_GGUF"),
        "--port",
        &port,
        "--ctx-size",
        "8192",
        "--parallel",
        "1",
        "--batch-size",
        "128",
    ]);
    let _server = command.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    let health = format!("http://127.0.0.1:{port}/health");
    let client = atlas_router_pool::http_client().build().unwrap();
    eventually("it loads", async || client.get(&health).send().await.is_ok_and(|response| response.status() == 200))
        .await;
    // Only a server whose output is free is hung up on. Another's abandoned call is read to its end, for its bill.
    suite(&format!("base_url = 'http://127.0.0.1:{port}/v1'\nnative_tools = false\noutput_price = 0")).await;
}
