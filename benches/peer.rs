//! The server's CPU for an HTTP call, beside that of Switchyard's route that decides nothing.

use crate::{
    harness::*,
    meter::{cpu, drive},
};
use bytes::Bytes;
use std::process::{Command, Stdio};

const WIDTH: usize = 16;
/// The servers take turns, so that a change in the machine's speed falls on both.
const TURNS: usize = 3;
const SERVE: &str = "import sys, time; from switchyard_rust.server import Server; \
                     server = Server(sys.argv[1], int(sys.argv[2])); time.sleep(3600)";

pub async fn compare(site: &Site, server: &Server, upstream: &Upstream, queries: &[String]) {
    let Ok(python) = std::env::var("SWITCHYARD_PYTHON") else { return };
    let (switchyard, base) = switchyard(&python, site, upstream).await;
    let question = |query: &String| json!({"model": "auto", "messages": [{"role": "user", "content": query}]});
    let short: Vec<Value> = queries.iter().map(question).collect();
    let agents: Vec<Value> = (0..WIDTH).map(|first| agent_request(&queries[first..])).collect();
    let client = http();
    for (name, requests, count) in [("a short question", short, 10_000), ("an agent's request", agents, 1500)] {
        let bodies: Vec<Bytes> = requests.iter().map(|request| request.to_string().into()).collect();
        let mut ticks = [0.0; 2];
        for turn in 0..2 * TURNS {
            let (process, base) = [(&server.process, &server.http), (&switchyard, &base)][turn % 2];
            let before = cpu(process);
            drive(count, WIDTH, async |at| {
                let request =
                    client.post(format!("{base}/v1/chat/completions")).body(bodies[at % bodies.len()].clone());
                let response = request.header("content-type", "application/json").send().await.unwrap();
                response.error_for_status().unwrap().bytes().await.unwrap();
            })
            .await;
            ticks[turn % 2] += cpu(process) - before;
        }
        let [own, peer] = ticks;
        println!("Server CPU over Switchyard's, for {name} of {} bytes: {:.2}", bodies[0].len(), own / peer);
    }
}

/// About 200 KB: a system prompt, 20 tool schemas and 40 tool turns, whose results are prose and JSON in turn.
fn agent_request(texts: &[String]) -> Value {
    let mut texts = texts.iter().cycle();
    let mut prose = |bytes: usize| {
        let mut text = String::new();
        while text.len() < bytes {
            text += &format!("{}\n", texts.next().unwrap());
        }
        text
    };
    let mut tools = Vec::new();
    for tool in 0..20 {
        let properties = (0..5).map(|at| (format!("field_{at}"), json!({"type": "string", "description": "A value."})));
        let parameters = json!({"type": "object", "properties": Value::from_iter(properties)});
        let function = json!({"name": format!("tool_{tool}"), "description": prose(400), "parameters": parameters});
        tools.push(json!({"type": "function", "function": function}));
    }
    let mut messages =
        vec![json!({"role": "system", "content": prose(15_000)}), json!({"role": "user", "content": prose(1)})];
    for turn in 0..40 {
        let id = format!("call_{turn}");
        let function = json!({"name": "tool_0", "arguments": r#"{"field_0": "src/main.rs"}"#});
        let rows = (0..70).map(|row| json!({"id": row, "customer": format!("customer {row}"), "total": 7 * row}));
        let result = if turn % 2 == 0 { prose(3800) } else { Value::from_iter(rows).to_string() };
        messages
            .push(json!({"role": "assistant", "tool_calls": [{"id": id, "type": "function", "function": function}]}));
        messages.push(json!({"role": "tool", "tool_call_id": id, "content": result}));
    }
    json!({"model": "auto", "messages": messages, "tools": tools})
}

async fn switchyard(python: &str, site: &Site, upstream: &Upstream) -> (Process, String) {
    let config = format!(
        "schema_version = 1\n\
         llm_clients.fake = {{ format = 'openai_chat', base_url = '{}' }}\n\
         targets.only = {{ id = 'any', llm_client = 'fake' }}\n\
         routes.default = {{ id = 'auto', type = 'passthrough', target = 'only' }}",
        upstream.base_url
    );
    site.write("switchyard.toml", config);
    let port = free_port();
    let mut command = Command::new(python);
    command.args(["-c", SERVE]).arg(site.path("switchyard.toml")).arg(port.to_string());
    let process = Process::spawn(command.stdout(Stdio::null()).stderr(Stdio::null()));
    eventually("Switchyard listens", async || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()).await;
    (process, format!("http://127.0.0.1:{port}"))
}
