//! A coding agent with one tool, and the models that it talks to.

use super::{Act, Server, Value, http, json};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Where an agent gives up.
const MOST_STEPS: usize = 300;

/// One response of a task.
pub struct AgentsStep {
    pub id: String,
    pub model: String,
    pub path: String,
    pub cost_usd: f64,
}

#[derive(Clone, Copy, Default)]
pub struct Agent<'a> {
    pub tenant: &'a str,
    pub session: &'a str,
    /// Empty for `auto`.
    pub model: &'a str,
    /// Its tool says the same whatever it is asked.
    pub gets_nowhere: bool,
}

/// How many results of its tool a request has.
pub fn results_in(request: &Value) -> usize {
    request["messages"].as_array().unwrap().iter().filter(|message| message["role"] == "tool").count()
}

/// A reply that calls the agent's tool, with an id of its own as a hosted model gives it.
pub fn run_make(completion_tokens: u64) -> Act {
    static CALLS: AtomicU64 = AtomicU64::new(0);
    let id = format!("call_{:020}", CALLS.fetch_add(1, Relaxed));
    let call = json!({"id": id, "type": "function", "function": {"name": "make", "arguments": "{}"}});
    let usage = json!({"prompt_tokens": 100, "completion_tokens": completion_tokens});
    Act::Send { message: json!({"tool_calls": [call]}), usage }
}

impl Agent<'_> {
    /// Sends each step to the next of `servers`, until a model gives a final answer.
    pub async fn work(self, servers: &[&Server], task: &str) -> Vec<AgentsStep> {
        thread_local!(static CLIENT: reqwest::Client = http());
        let client = CLIENT.with(Clone::clone);
        let tools = json!([{"type": "function", "function": {"name": "make", "parameters": {"type": "object"}}}]);
        let model = if self.model.is_empty() { "auto" } else { self.model };
        let mut body = json!({"model": model, "tools": tools, "messages": [{"role": "user", "content": task}]});
        let mut steps = Vec::new();
        for server in servers.iter().cycle().take(MOST_STEPS) {
            let request = client.post(format!("{}/v1/chat/completions", server.http)).json(&body);
            let request = request.header("x-atlas-tenant", self.tenant).header("x-atlas-session", self.session);
            let response = request.send().await.unwrap();
            assert!(response.status().is_success(), "{}", response.text().await.unwrap());
            let names = ["x-atlas-id", "x-atlas-pair", "x-atlas-path", "x-atlas-cost-usd"];
            let [id, model, path, cost] = names.map(|name| response.headers()[name].to_str().unwrap().to_owned());
            steps.push(AgentsStep { id, model, path, cost_usd: cost.parse().unwrap() });
            let reply = response.json::<Value>().await.unwrap()["choices"][0]["message"].take();
            let Some(call_id) = reply["tool_calls"][0]["id"].as_str() else { break };
            let output = if self.gets_nowhere { "no rule".into() } else { format!("output {}", steps.len()) };
            let result = json!({"role": "tool", "tool_call_id": call_id, "content": output});
            body["messages"].as_array_mut().unwrap().extend([reply, result]);
        }
        steps
    }
}
