//! What a decision costs: in process, over gRPC, and beside other routers.

use crate::{
    data,
    harness::*,
    meter::{Latencies, cpu, drive},
    queries,
};
use atlas_router_core::{Alpha, Prompt};
use atlas_router_policy::{Engine, Mode, Query};
use atlas_router_pool::hub;
use atlas_router_profiler::{Profile, View};
use std::{env, fs, hint::black_box, process::Stdio, time::Instant};

const WIDTH: usize = 32;

pub async fn run() {
    let (site, queries, upstream) = (Site::empty(), queries(), Upstream::start().await);
    let pool = fs::read_to_string(data("tools/pool.toml")).unwrap();
    let pool = pool.replace("\ninput_price", &format!("\nbase_url = '{}'\ninput_price", upstream.base_url));
    site.write("pool.toml", pool.split("[tools.").next().unwrap());
    for encoder in ["static", "multilingual", "transformer"] {
        let (pool, log) = (data("tools/pool.toml"), data("tools/train.jsonl"));
        site.run(&format!("profile --pool '{pool}' --outcomes '{log}' --encoder {encoder} --out {encoder}.profile"))
            .await;
    }
    in_process(&site, &queries).await;
    let request = |at: usize| query(&queries[at % queries.len()]);

    let server = site.serve_with("--profile static.profile --pool pool.toml").await;
    let multilingual = site.serve_with("--profile multilingual.profile --pool pool.toml").await;
    let mut ticks = [0.0; 4];
    for kind in (0..ticks.len()).cycle().take(5 * ticks.len()) {
        let server = if kind == 3 { &multilingual } else { &server };
        let before = cpu(&server.process);
        drive(10_000, WIDTH, async |at| match kind {
            0 => assert!(server.is_serving().await),
            1 => drop(server.route(request(at)).await.unwrap()),
            _ => drop(server.decide(request(at)).await.unwrap()),
        })
        .await;
        ticks[kind] += cpu(&server.process) - before;
    }
    let [health, route, decide, decide_multilingual] = ticks;
    println!("Server CPU over a health check's: Decide {:.2}, Route {:.2}", decide / health, route / health);
    println!("Decide with the multilingual encoder, over the English one: {:.2}", decide_multilingual / decide);
    for (name, server) in [("English", &server), ("multilingual", &multilingual)] {
        println!("Resident memory, {name}: {:.0} MB", server.process.megabytes("VmRSS").unwrap());
    }

    report("Decide, static", 20_000, async |at| drop(server.decide(request(at)).await.unwrap())).await;
    let slow = site.serve_with("--profile transformer.profile").await;
    report("Decide, transformer", queries.len(), async |at| drop(slow.decide(request(at)).await.unwrap())).await;
    report("Route over gRPC", 20_000, async |at| drop(server.route(request(at)).await.unwrap())).await;

    // LiteLLM needs a key.
    let (client, key) = (http(), format!("sk-{:032x}{:032x}", rand::random::<u128>(), rand::random::<u128>()));
    let chat = async |base: &str, at: usize| {
        let body = json!({"model": "auto", "messages": [{"role": "user", "content": request(at).query}]});
        let response =
            client.post(format!("{base}/v1/chat/completions")).bearer_auth(&key).json(&body).send().await.unwrap();
        response.error_for_status().unwrap().bytes().await.unwrap();
    };
    let server = site.serve_with("--profile static.profile --pool pool.toml --http 127.0.0.1:0").await;
    report("Route over HTTP", 20_000, async |at| chat(&server.http, at).await).await;
    if let Some((_proxy, base)) = litellm(&site, &upstream, &key).await {
        report("LiteLLM proxy", queries.len(), async |at| chat(&base, at).await).await;
    }
}

async fn report(name: &str, count: usize, call: impl AsyncFn(usize)) {
    drive(50, 1, &call).await;
    let (alone, loaded) = (drive(count, 1, &call).await.0, drive(count, WIDTH, &call).await.1);
    println!("{name}: {alone} one at a time; {loaded:.0} a second with {WIDTH} at a time");
}

async fn in_process(site: &Site, queries: &[String]) {
    let engine = Engine::load(Profile::load(&site.path("static.profile")).unwrap(), None, hub::fetch).unwrap();
    let decide = |query: &String| {
        let prompt = &Prompt::from_query(query.as_str());
        let started = Instant::now();
        let classification = engine.classify(&View::of(prompt)).unwrap();
        let question = Query::new(prompt, &classification, prompt.needs(), Alpha::DEFAULT, Mode::Auto);
        black_box(engine.decide(&question, |_| true).unwrap());
        started.elapsed().as_secs_f64()
    };
    let own = Latencies::new(queries.iter().cycle().take(10 * queries.len()).map(decide).collect());
    println!("In process: {own}");
    let Ok(python) = env::var("SEMANTIC_ROUTER_PYTHON") else { return };
    let mut peer = tokio::process::Command::new(python);
    let seconds = stdout_of(peer.arg(repository("benches/time_semantic_router.py")).arg(data("tools"))).await;
    let peer = Latencies::new(serde_json::from_str(&seconds).unwrap());
    println!("semantic-router: {peer}, which is {:.0} times as long", peer.median() / own.median());
}

async fn litellm(site: &Site, upstream: &Upstream, key: &str) -> Option<(Process, String)> {
    let (mut command, port) = (std::process::Command::new(env::var("LITELLM").ok()?), free_port());
    let model = json!({"model_name": "auto", "litellm_params": {"model": "openai/any", "api_base": upstream.base_url, "api_key": "none"}});
    site.write("litellm.yaml", json!({"model_list": [model]}).to_string());
    command.args(["--host", "127.0.0.1", "--port", &port.to_string(), "--config"]).arg(site.path("litellm.yaml"));
    command.env("LITELLM_MASTER_KEY", key);
    let proxy =
        Process::spawn(command.env("LITELLM_LOCAL_MODEL_COST_MAP", "True").stdout(Stdio::null()).stderr(Stdio::null()));
    eventually("LiteLLM listens", async || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()).await;
    Some((proxy, format!("http://127.0.0.1:{port}")))
}
