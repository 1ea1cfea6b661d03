//! Whole replies: read and checked alike when they are served and when they are logged.

use crate::{harness::*, openai::post};
use rand::{Rng, SeedableRng};

const MODELS: [(&str, f64, f64); 3] = [("a", 1.0, 0.65), ("b", 1.2, 0.65), ("large", 20.0, 0.9)];
/// Of `eval`'s sweep: an alpha of about 0.2.
const POINT: usize = 15;

/// `reply` is given the query's number, the model's, and whether it is to be right.
fn log(queries: usize, query: fn(usize) -> String, reply: fn(usize, usize, bool) -> String) -> Vec<Value> {
    let mut rng = rand_xoshiro::Xoshiro256Plus::seed_from_u64(1);
    let record = |n: usize| {
        let outcome = |at: usize| {
            let (model, _, accuracy) = MODELS[at];
            let correct = rng.gen_bool(accuracy);
            let reply = reply(n, at, correct);
            json!({"model": model, "correct": correct, "input_tokens": 40, "output_tokens": 20, "reply": reply})
        };
        json!({"query": query(n), "outcomes": ([0, 1, 2].map(outcome))})
    };
    (1..=queries).map(record).collect()
}

/// Trains on the log, and has `Route` and `eval` answer its first 30 queries. Gives the accuracy and the cost.
async fn serves_as_eval_says(site: &Site, log: &[Value], more_pool: &str) -> (f64, f64) {
    let upstream = Upstream::scripted(replaying(log)).await;
    let table = |(name, price, _)| {
        format!("[models.{name}]\ninput_price = {price}\noutput_price = {price}\nbase_url = '{}'\n", upstream.base_url)
    };
    site.write("pool.toml", MODELS.map(table).concat() + more_pool);
    site.write("log.jsonl", lines(log.to_vec()));
    site.write("test.jsonl", lines(log[..30].to_vec()));
    site.profile("--outcomes log.jsonl --out main.profile --clusters 1").await;
    site.run("train --profile main.profile --outcomes log.jsonl --out main.profile --updates 0").await;
    let evaluation = site.json("eval --profile main.profile --outcomes test.jsonl --mode policy").await;
    let [alpha, accuracy, cost] =
        ["alpha", "accuracy", "cost"].map(|key| evaluation["points"][POINT][key].as_f64().unwrap());
    let live = site.serve().await.route_log(&log[..30], alpha, v1::Mode::Policy).await;
    assert_near(live.0, accuracy);
    assert_near(live.1, cost);
    live
}

/// Of one call to the large model, in `log`.
const LARGE_COST: f64 = 60.0 * 20.0 / 1e6;

#[tokio::test]
async fn replies_in_different_styles_vote_alike_live_and_in_eval() {
    let reply = |n, model, is_right| {
        let half = if is_right { n } else { n + 1000 * (model + 1) };
        match model {
            0 => format!("```json\n{{\"reasoning\": \"Take 2 parts.\", \"answer\": \"{half}.5\"}}\n```"),
            1 => format!("Divide by 2:\n\\[\\boxed{{\\frac{{{}}}{{2}}}}\\]", 2 * half + 1),
            _ => format!("<think>The answer is 7.</think>**Answer:** {half} 1/2"),
        }
    };
    let log = log(200, |n| format!("What is half of {}?", 2 * n + 1), reply);
    let (accuracy, cost) = serves_as_eval_says(&Site::empty(), &log, "").await;
    assert!(accuracy > 0.85 && cost < 0.9 * LARGE_COST, "{accuracy} for {cost}");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn examples_pick_the_program_alike_live_and_in_eval() {
    let query = |n| format!("Write a function that adds {n}.\nassert add(1) == {}", n + 1);
    let reply =
        |n, _, is_right| format!("```python\ndef add(x):\n    return x + {}\n```", if is_right { n } else { 0 });
    let site = Site::empty();
    let (accuracy, cost) = serves_as_eval_says(&site, &log(50, query, reply), "[checks]\nexamples = true\n").await;
    assert!(accuracy > 0.85 && cost < 0.5 * LARGE_COST, "{accuracy} for {cost}");
    let overview = site.json("inspect --profile main.profile").await;
    let examples = overview["checks"].as_array().unwrap().iter().find(|check| check["name"] == "examples").unwrap();
    assert_eq!([&examples["accuracy_if_passed"], &examples["accuracy_if_failed"]], [1.0, 0.0]);
}

async fn server_where(small: Act, large: Act) -> (Site, Server) {
    let script = move |request: &Value| if request["model"] == "small" { small.clone() } else { large.clone() };
    Server::start(&Upstream::scripted(script).await, "", "").await
}

/// The pair that answered, and the checks that its reply failed.
async fn verdict(server: &Server, fields: &Value) -> [String; 2] {
    let response = post(server, fields.clone()).send().await.unwrap();
    assert_eq!(response.status(), 200);
    let header = |name| response.headers().get(name).map_or("", |value| value.to_str().unwrap()).to_owned();
    [header("x-atlas-pair"), header("x-atlas-failed-checks")]
}

#[tokio::test]
async fn broken_json_goes_to_the_next_pair_unless_it_was_streamed_or_its_model_named() {
    let broken = Act::say(r#"{"city": "#);
    let mut fields = json!({"response_format": {"type": "json_object"}});
    let (_site, server) = server_where(broken.clone(), broken.clone()).await;
    assert_eq!(verdict(&server, &fields).await[1], "response_format");

    let (_site, server) = server_where(broken, Act::say(r#"{"city": "Oslo"}"#)).await;
    assert_eq!(verdict(&server, &fields).await, ["large", ""]);
    let headers = post(&server, fields.clone()).send().await.unwrap().headers().clone();
    assert_has(headers["x-atlas-failures"].to_str().unwrap(), "response_format");
    assert_near(headers["x-atlas-cost-usd"].to_str().unwrap().parse().unwrap(), 0.00121);

    fields["model"] = "small".into();
    assert_eq!(verdict(&server, &fields).await, ["small", "response_format"]);
    assert_eq!(post(&server, fields.clone()).send().await.unwrap().headers().get("x-atlas-failures"), None);
    fields["model"] = "auto".into();
    fields["stream"] = true.into();
    let streamed = post(&server, fields).send().await.unwrap().text().await.unwrap();
    assert!(streamed.contains("city") && !streamed.contains("Oslo"), "{streamed}");
}

#[tokio::test]
async fn a_tool_call_that_does_not_fit_goes_to_the_next_pair() {
    let parameters = json!({"type": "object", "required": ["city"]});
    let fields = json!({"tools": [{"type": "function", "function": {"name": "weather", "parameters": parameters}}]});
    for misfit in [Act::call("weather", "{}"), Act::call("forecast", r#"{"city": "Oslo"}"#)] {
        let (_site, server) = server_where(misfit, Act::call("weather", r#"{"city": "Oslo"}"#)).await;
        assert_eq!(verdict(&server, &fields).await, ["large", ""]);
    }
}

#[tokio::test]
async fn collect_keeps_replies_and_grade_fixes_their_grades_without_a_call() {
    let upstream = Upstream::scripted(|_| Act::say("She makes **$18** a day.\n\nAnswer: $18")).await;
    let site = Site::empty();
    site.write_pool(&upstream, "", "");
    site.write("queries.jsonl", lines((0..3).map(|n| json!({"query": format!("Eggs {n}?"), "reference": "Nine"}))));
    let collect = site.command("collect --pool pool.toml --queries queries.jsonl --out log.jsonl").output().await;
    let warning = String::from_utf8(collect.unwrap().stderr).unwrap();
    assert_has(&warning, "nearly all of the 6 outcomes are graded wrong");
    assert_has(&warning, r#"where "Nine" was expected"#);

    site.write("log.jsonl", site.read("log.jsonl").replace("Nine", r"9 * 2 = 18\n#### 18"));
    assert_eq!(site.json("grade --outcomes log.jsonl --out graded.jsonl").await["graded"], 6);
    for record in site.records("graded.jsonl") {
        assert_eq!(record["outcomes"][0]["correct"], true);
        assert_has(record["outcomes"][0]["reply"].as_str().unwrap(), "She makes");
    }
    assert_eq!(upstream.requests().len(), 6);
    site.write("old.jsonl", lines(two_kinds()));
    assert_has(&site.fails("grade --outcomes old.jsonl --out graded.jsonl").await, "no outcome has a `reply`");
}
