//! A model that makes the tool calls that its query lists, and answers with their results.

use super::{Act, Server, Site, Upstream, Value, json, lines, outcome, query};

pub fn puppet(request: &Value) -> Act {
    let messages = request["messages"].as_array().unwrap();
    let of = |role: &'static str| {
        messages
            .iter()
            .filter(move |message| message["role"] == role)
            .map(|message| message["content"].as_str().unwrap())
    };
    let (plan, results): (Value, Vec<_>) =
        (serde_json::from_str(of("user").next().unwrap()).unwrap(), of("tool").collect());
    match &plan[results.len()] {
        Value::Null => Act::say(json!(results).to_string()),
        Value::String(fault) => Act::named(fault),
        call => {
            let arguments = call[1].as_str().map_or_else(|| call[1].to_string(), Into::into);
            Act::call(
                call[0].as_str().unwrap(),
                arguments.replace("$LAST", &results.last().unwrap_or(&"").replace('"', "")),
            )
        }
    }
}

impl Site {
    /// Serves `small`, and then `large`, with the tool `kit`, whose table has these lines.
    pub async fn serve_kit(&self, upstream: &Upstream, servers: Value, kit: &str) -> Server {
        self.write_pool(upstream, "", "");
        self.write("servers.json", json!({"mcpServers": servers}).to_string());
        let names: Value = servers.as_object().unwrap().keys().cloned().collect();
        self.write(
            "pool.toml",
            format!("mcp_servers = 'servers.json'\n{}[tools.kit]\nservers = {names}\n{kit}", self.read("pool.toml")),
        );
        self.serve_tool("kit").await
    }

    pub async fn serve_python(&self, upstream: &Upstream) -> Server {
        self.write_pool(upstream, "", "[tools.python]\nbuiltin = 'python'");
        self.serve_tool("python").await
    }

    async fn serve_tool(&self, tool: &str) -> Server {
        let mut outcomes = [outcome("small", true), outcome("large", true)];
        for outcome in &mut outcomes {
            outcome["tool"] = tool.into();
        }
        self.write("log.jsonl", lines([json!({"query": "Hello", "outcomes": outcomes})]));
        self.profile("--outcomes log.jsonl --out main.profile").await;
        self.serve().await
    }
}

impl Server {
    /// What the puppet is told when it makes these calls, each a name and its arguments.
    pub async fn results(&self, calls: Value) -> Vec<String> {
        serde_json::from_str(&self.route(query(&calls.to_string())).await.unwrap().answer).unwrap()
    }
}
