//! Whole replies, replayed by a fake upstream: how `collect` grades them, and whether `Route` does what `eval` says.

use crate::{data, harness::*, records};
use atlas_router_core::answer::Answer;

/// Of `eval`'s sweep: a low alpha, one near the default, and a high one.
const POINTS: [usize; 3] = [4, 13, 18];

pub async fn run() {
    false_agreements(&records("replies/test.jsonl"));
    for (table, checks) in [("replies", ""), ("code", "[checks]\nexamples = true\n")] {
        let log = records(&format!("{table}/test.jsonl"));
        let upstream = Upstream::scripted(replaying(&log)).await;
        let pool = std::fs::read_to_string(data(&format!("{table}/pool.toml"))).unwrap();
        let site = Site::empty();
        let address = format!("base_url = '{}'\ninput_price", upstream.base_url);
        site.write("pool.toml", pool.replace("\ninput_price", &format!("\n{address}")) + checks);
        grades(table, &site, &log).await;
        live_and_replayed(table, &site, &log).await;
    }
}

fn outcomes(record: &Value) -> &[Value] {
    record["outcomes"].as_array().unwrap()
}

fn false_agreements(log: &[Value]) {
    let (mut wrong, mut agreeing) = (0.0, 0.0);
    for record in log {
        let question = record["query"].as_str().unwrap();
        let answers = |correct: bool| -> Vec<Answer> {
            let graded = outcomes(record).iter().filter(|outcome| outcome["correct"] == correct);
            graded.map(|outcome| Answer::in_text(outcome["reply"].as_str().unwrap(), question)).collect()
        };
        let right_answers = answers(true);
        for answer in answers(false) {
            wrong += 1.0;
            agreeing += f64::from(right_answers.iter().any(|right| right.agrees_with(&answer)));
        }
    }
    println!("replies: {:.2}% of {wrong} wrong replies agree with a right one", 100.0 * agreeing / wrong);
}

async fn grades(table: &str, site: &Site, log: &[Value]) {
    let queries = log.iter().cloned().map(|mut record| {
        record["outcomes"] = json!([]);
        record
    });
    site.write("queries.jsonl", lines(queries));
    site.run("collect --pool pool.toml --queries queries.jsonl --out collected.jsonl").await;
    let (mut all, mut same) = (0.0, 0.0);
    for (recorded, collected) in log.iter().zip(site.records("collected.jsonl")) {
        for outcome in outcomes(recorded) {
            all += 1.0;
            same += f64::from(outcome_of(&collected, &outcome["model"])["correct"] == outcome["correct"]);
        }
    }
    println!("{table}: collect agrees with {:.2}% of {all} recorded grades", 100.0 * same / all);
}

async fn live_and_replayed(table: &str, site: &Site, log: &[Value]) {
    let files = format!("--outcomes '{}' --out main.profile", data(&format!("{table}/train.jsonl")));
    site.run(&format!("profile --pool pool.toml --encoder static {files}")).await;
    site.run(&format!("train --profile main.profile {files}")).await;
    site.write("test.jsonl", lines(log.to_vec()));
    let evaluation = site.json("eval --profile main.profile --outcomes test.jsonl --mode policy").await;
    let server = site.serve().await;
    for point in POINTS.map(|at| &evaluation["points"][at]) {
        let [alpha, accuracy, cost] = ["alpha", "accuracy", "cost"].map(|key| point[key].as_f64().unwrap());
        let (live_accuracy, live_cost) = server.route_log(log, alpha, v1::Mode::Policy).await;
        println!(
            "{table}, alpha {alpha:.3}: accuracy {live_accuracy:.4} live and {accuracy:.4} in eval, \
             cost {live_cost:.7} and {cost:.7}"
        );
    }
}
