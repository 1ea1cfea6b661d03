//! `DATA=FOLDER cargo bench --bench measure -- [speed] [peer] [context] [replies] [load] [hostile] [scale] [tasks] [tools]`, on Linux. See docs/measurements.md.
#![allow(clippy::unwrap_used, clippy::panic)]

mod context;
#[path = "../tests/harness/mod.rs"]
#[allow(unused_imports)]
mod harness;
mod hostile;
mod load;
mod meter;
mod peer;
mod replies;
mod scale;
mod speed;
mod tasks;
mod tools;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let named: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let wanted = |name: &str| named.is_empty() || named.iter().any(|word| word == name);
    if wanted("speed") {
        speed::run().await;
    }
    if wanted("peer") {
        peer::run().await;
    }
    if wanted("context") {
        context::run().await;
    }
    if wanted("replies") {
        replies::run().await;
    }
    if wanted("load") {
        load::run().await;
    }
    if wanted("load") || wanted("hostile") {
        hostile::run().await;
    }
    if wanted("scale") {
        scale::run().await;
    }
    if wanted("tasks") {
        tasks::run().await;
    }
    if wanted("tools") {
        tools::run().await;
    }
}

fn data(file: &str) -> String {
    let folder = std::env::var("DATA").unwrap_or_else(|_| panic!("set DATA to the folder of the benchmark tables"));
    // Cargo runs a benchmark in its package's folder, and the user is in the repository's.
    std::path::Path::new(&harness::repository("")).join(folder).join(file).display().to_string()
}

fn records(file: &str) -> Vec<harness::Value> {
    std::fs::read_to_string(data(file)).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn queries() -> Vec<String> {
    records("tools/test.jsonl").iter().map(|record| record["query"].as_str().unwrap().to_owned()).collect()
}
