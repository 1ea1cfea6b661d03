//! `train`, and the policy's live episodes.

use crate::harness::*;
use rand::{Rng, SeedableRng};
use std::collections::HashMap;

const MODELS: [(&str, f64, f64); 4] = [("a", 1.0, 0.7), ("b", 1.2, 0.7), ("c", 1.5, 0.72), ("large", 20.0, 0.9)];

/// Cheap models that err apart from one another, so that their agreement is worth having.
fn log(queries: usize) -> Vec<Value> {
    let mut rng = rand_xoshiro::Xoshiro256Plus::seed_from_u64(1);
    let row = |n: usize| {
        let outcomes = MODELS.map(|(model, _, accuracy)| {
            let correct = rng.gen_bool(accuracy);
            let answer = if correct { n * 17 } else { rng.gen_range(10_000..99_999) };
            json!({"model": model, "correct": correct, "input_tokens": 100, "output_tokens": rng.gen_range(5..15), "answer": answer.to_string()})
        });
        json!({"query": format!("What is {n} times 17?"), "outcomes": outcomes})
    };
    (1..=queries).map(row).collect()
}

fn pool(upstream: &Upstream) -> String {
    let table = |(name, price, _)| {
        format!("[models.{name}]\ninput_price = {price}\noutput_price = {price}\nbase_url = '{}'\n", upstream.base_url)
    };
    MODELS.map(table).concat()
}

/// Replays the log, and otherwise does what the query says.
fn script(rows: &[Value]) -> impl Fn(&Value) -> Act + use<> {
    let rows: HashMap<String, Value> =
        rows.iter().map(|row| (row["query"].as_str().unwrap().into(), row["outcomes"].clone())).collect();
    move |request| {
        let at = MODELS.iter().position(|(name, ..)| request["model"] == *name).unwrap();
        match (last_text(request), rows.get(last_text(request))) {
            (_, Some(outcomes)) => {
                let Value::Object(outcome) = &outcomes[at] else { panic!() };
                Act::billed(
                    &format!("Answer: {}", outcome["answer"].as_str().unwrap()),
                    100,
                    outcome["output_tokens"].as_u64().unwrap(),
                )
            }
            ("Write an essay.", _) => {
                Act::say(format!("Essay {at}. {}", "It goes on at length, as essays do.\n".repeat(30)))
            }
            ("Agree on a poem in french.", _) => Act::say("The answer is 5."),
            ("Fail, unless large.", _) if at < 3 => Act::named("400"),
            _ => Act::say(format!("The answer is {at}.")),
        }
    }
}

fn thinking(text: &str) -> v1::RouteRequest {
    v1::RouteRequest { mode: v1::Mode::Policy.into(), alpha: Some(0.2), ..query(text) }
}

fn routes(response: &v1::RouteResponse) -> usize {
    response.steps.iter().filter(|step| step.kind() == v1::StepKind::Route).count()
}

/// As a caller that runs the models itself, with a row's outcomes for their replies.
async fn think_through(server: &Server, row: &Value) -> (Vec<v1::Attempt>, v1::ThinkResponse) {
    let query = row["query"].as_str().unwrap().into();
    let mut request = v1::ThinkRequest { query, alpha: Some(0.2), ..Default::default() };
    loop {
        let next = server.router().think(request.clone()).await.unwrap().into_inner();
        if next.ask.is_empty() {
            return (request.attempts, next);
        }
        request.profile_version = next.profile_version;
        for pair in next.ask {
            let outcome = &row["outcomes"][MODELS.iter().position(|(name, ..)| *name == pair.model).unwrap()];
            let output_tokens = outcome["output_tokens"].as_u64().unwrap();
            request.attempts.push(v1::Attempt {
                pair: Some(pair),
                reply: Some(format!("Answer: {}", outcome["answer"].as_str().unwrap())),
                usage: Some(v1::Usage { input_tokens: 100, output_tokens, ..Default::default() }),
                cut_short: false,
            });
        }
    }
}

#[tokio::test]
async fn a_trained_policy_serves_as_eval_says_it_will() {
    let (rows, site) = (log(300), Site::empty());
    let upstream = Upstream::scripted(script(&rows)).await;
    site.write("pool.toml", pool(&upstream));
    site.write("log.jsonl", lines(rows.clone()));
    site.write("test.jsonl", lines(rows[..60].to_vec()));
    site.profile("--outcomes log.jsonl --out main.profile --clusters 2").await;
    let server = site.serve().await;
    assert_eq!(server.route(query("translate a poem into french")).await.unwrap().path(), v1::Path::Fallback);
    site.run("train --profile main.profile --outcomes log.jsonl --out main.profile --updates 2").await;
    let server = site.serve().await;

    let evaluation = site.json("eval --profile main.profile --outcomes test.jsonl").await;
    let modes = [v1::Mode::Auto, v1::Mode::Fast, v1::Mode::Policy];
    for (mode, result) in modes.into_iter().zip(evaluation["modes"].as_array().unwrap()) {
        let (point, mut right, mut cost) = (&result["points"][14], 0.0, 0.0);
        for (n, row) in (1..).zip(&rows[..60]) {
            let request = v1::RouteRequest {
                alpha: point["alpha"].as_f64(),
                mode: mode.into(),
                ..query(row["query"].as_str().unwrap())
            };
            let response = server.route(request).await.unwrap();
            (right, cost) =
                (right + f64::from(response.answer == format!("Answer: {}", n * 17)), cost + response.cost_usd);
        }
        assert_near(right / 60.0, point["accuracy"].as_f64().unwrap());
        assert_near(cost / 60.0, point["cost"].as_f64().unwrap());
    }
    assert!(evaluation["modes"][2]["score"].as_f64() > evaluation["modes"][1]["score"].as_f64(), "agreement pays here");

    for row in &rows[..20] {
        let routed = server.route(thinking(row["query"].as_str().unwrap())).await.unwrap();
        let (attempts, last) = think_through(&server, row).await;
        assert_eq!((attempts.len(), attempts[last.best() as usize].reply()), (routes(&routed), &*routed.answer));
        assert_near(last.confidence, routed.confidence);
    }
    let stale = v1::ThinkRequest { query: "Hello".into(), profile_version: "older".into(), ..Default::default() };
    assert_refused(server.router().think(stale.clone()).await, Code::FailedPrecondition, "begin again");
    let crowded = v1::ThinkRequest { attempts: vec![v1::Attempt::default(); 17], ..stale };
    assert_refused(server.router().think(crowded).await, Code::InvalidArgument, "limit of 16");

    let novel = server.route(query("translate a poem into french")).await.unwrap();
    assert_eq!(
        (novel.path(), novel.steps[0].kind(), novel.novelty > 0.95),
        (v1::Path::Policy, v1::StepKind::Think, true)
    );
    let agreed = server.route(query("Agree on a poem in french.")).await.unwrap();
    assert!(agreed.novelty > 0.95 && routes(&agreed) == 2 && (0.8..0.99).contains(&agreed.confidence), "{agreed:?}");
    assert_eq!(novel.confidence, 0.0, "no two of its answers agree");
    assert_eq!(server.decide(query("translate a poem into french")).await.unwrap().path(), v1::Path::Fallback);
    let disputed = server.route(thinking("Disagree.")).await.unwrap();
    assert!((2..=4).contains(&routes(&disputed)));
    assert!(routes(&server.route(thinking("Write an essay.")).await.unwrap()) <= 2);
    assert_eq!(server.route(thinking("Fail, unless large.")).await.unwrap().answer, "The answer is 3.");
    let capped = server.route(v1::RouteRequest { max_cost_usd: Some(0.0002), ..thinking("Disagree.") }).await.unwrap();
    assert!(routes(&capped) == 1 && capped.cost_usd <= 0.0002);

    let request = "Mi pedido no ha llegado todavía, ¿qué puedo hacer?";
    let (pieces, streamed) = server.stream(thinking(request)).await;
    assert_eq!((pieces.len(), routes(&streamed.unwrap())), (4, 1), "prose streams word by word");
    assert_eq!(server.stream(thinking("What is 5 times 17?")).await.0.len(), 1, "a sum waits for its vote");
    let silent = Upstream::scripted(|_| Act::Silence).await;
    site.write("pool.toml", pool(&silent));
    let waiting = site.serve().await;
    tokio::select! {
        _ = waiting.route(thinking("What is 5 times 17?")) => panic!("nothing was to answer"),
        () = eventually("two voters are asked at once", async || silent.open() == 2) => {}
    }

    // The deadline falls in the second call, so the first one's answer is the best so far.
    let calls = std::sync::atomic::AtomicUsize::new(0);
    let once = move |_: &Value| {
        if calls.fetch_add(1, std::sync::atomic::Ordering::SeqCst) == 0 { Act::say("42") } else { Act::Silence }
    };
    site.write("pool.toml", pool(&Upstream::scripted(once).await));
    let server = site.serve_with("--profile main.profile --pool pool.toml --timeout 3").await;
    let hurried = server.route(thinking("Disagree.")).await.unwrap();
    assert_eq!((&*hurried.answer, routes(&hurried)), ("42", 2));
}

#[tokio::test]
async fn an_old_policy_uses_a_new_model_without_training() {
    let site = Site::empty();
    let whole = pool(&Upstream::start().await);
    site.write("pool.toml", whole.split("[models.large]").next().unwrap());
    site.write("log.jsonl", lines(log(200)));
    let old = site.profile("--outcomes log.jsonl --out old.profile --clusters 1 --skip-unknown").await;
    site.run("train --profile old.profile --outcomes log.jsonl --out old.profile --updates 0").await;
    site.write("pool.toml", &whole);
    let new = site.profile("--outcomes log.jsonl --out new.profile --clusters 1 --from old.profile").await;
    assert_eq!(new["cost_scale"], old["cost_scale"]);
    let at_best = async |name| {
        let evaluation = site.json(&format!("eval --profile {name}.profile --outcomes log.jsonl --mode policy")).await;
        evaluation["points"][0]["accuracy"].as_f64().unwrap()
    };
    assert!(at_best("new").await > at_best("old").await + 0.03);
}

#[tokio::test]
async fn a_thin_log_trains_or_is_refused_with_the_reason() {
    let site = Site::empty();
    site.write("pool.toml", pool(&Upstream::start().await));
    let keeping = |keep: fn(usize) -> usize| {
        let thin = |(n, row): (usize, Value)| json!({"query": row["query"], "outcomes": [row["outcomes"][keep(n)]]});
        lines(log(40).into_iter().enumerate().map(thin))
    };
    let cases = [
        (lines(log(20)), true),
        (lines(log(20)).replace("answer", "note"), true),
        (keeping(|n| n % 4), false),
        (keeping(|_| 0), false),
    ];
    for (log, trains) in cases {
        site.write("log.jsonl", log);
        site.profile("--outcomes log.jsonl --out main.profile").await;
        let train = "train --profile main.profile --outcomes log.jsonl --out main.profile --updates 1";
        if trains {
            site.run(train).await;
            assert_eq!(
                site.json("route Hello --mode policy --profile main.profile --pool pool.toml").await["path"],
                "policy"
            );
        } else {
            assert_has(&site.fails(train).await, "two or more");
        }
    }
}

#[tokio::test]
async fn a_lone_reply_to_an_unfamiliar_query_has_no_confidence() {
    // Each kind of query has its own expert, which is of no use on the other kind.
    let expert = |mut record: Value| {
        record["outcomes"][1]["correct"] = (record["task"] == "products").into();
        record
    };
    let site = Site::empty();
    site.write_pool(&Upstream::start().await, "", "");
    site.write("log.jsonl", lines(two_kinds().into_iter().map(expert)));
    site.profile("--outcomes log.jsonl --out main.profile --clusters 2 --nearest 1 --false-alarms 0.05").await;
    site.run("train --profile main.profile --outcomes log.jsonl --out main.profile --updates 0").await;
    let server = site.serve().await;
    let familiar = server.route(thinking(CAPITAL)).await.unwrap().confidence;
    let unfamiliar = server.route(thinking("translate a poem into french")).await.unwrap().confidence;
    assert!(familiar > 0.6 && unfamiliar == 0.0, "{familiar} and {unfamiliar}");
}
