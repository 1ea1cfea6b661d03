//! Finding MCP tools, and what showing and running them costs in tokens.

use crate::{harness::*, records};
use atlas_router_core::{Function, Json, estimate_tokens};
use atlas_router_dialect::chat::write_function;
use atlas_router_offline::ToolEmbedder;
use atlas_router_pool::{
    Embedder,
    mcp::{Catalog, first_prompt},
};
use std::sync::Arc;

pub async fn run() {
    search("words and meaning", Some(Arc::new(ToolEmbedder::default())));
    search("words alone", None);
    let turns = json!([["a__orders", {}], ["a__orders", {"text": "last year"}]]);
    let code = "print([sum(order['total'] for order in a__orders(text=year)) for year in ('', 'last year')])";
    for (name, kit, calls) in
        [("turn by turn", "", turns), ("as a program", "programs = true", json!([["run_python", {"code": code}]]))]
    {
        let (site, upstream) = (Site::empty(), Upstream::scripted(puppet).await);
        let servers = json!({"a": {"command": "python3", "args": [repository("tests/mcp_server.py"), "a"]}});
        site.serve_kit(&upstream, servers, kit).await.results(calls).await;
        assert_eq!(site.read("a.calls"), "orders\norders\n");
        let tokens: u64 = upstream.requests().iter().map(|request| estimate_tokens(&request.to_string())).sum();
        println!("Totalling two lists of 1,000 orders {name}: {tokens} prompt tokens");
    }
}

fn search(name: &str, embedder: Option<Arc<dyn Embedder>>) {
    let catalog = Catalog::new(serde_json::from_value(records("mcp/servers.jsonl").into()).unwrap(), embedder);
    let size =
        |functions: Vec<Function>| estimate_tokens(Json::list(functions.iter().map(write_function)).as_str()) as f64;
    let (all, tasks) =
        (size(catalog.entries.iter().map(|entry| entry.definition()).collect()), records("mcp/tasks.jsonl"));
    let (mut recall, mut largest) = (0.0, 0.0_f64);
    for task in &tasks {
        let (text, needed) = (task["query"].as_str().unwrap(), task["tools"].as_array().unwrap());
        let best: Vec<_> =
            catalog.search(text).into_iter().take(10).map(|at| json!(catalog.entries[at].tool.name)).collect();
        let found = needed.iter().filter(|name| best.contains(name));
        recall += found.count() as f64 / needed.len() as f64 / tasks.len() as f64;
        largest = largest.max(size(first_prompt(&catalog, text)));
    }
    println!(
        "By {name}: recall at 10 {recall:.3}; the largest first prompt is {:.1}% of all schemas",
        100.0 * largest / all
    );
}
