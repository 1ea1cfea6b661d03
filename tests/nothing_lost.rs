//! `collect`, `grade`, `learn` and `synthesize` keep what a log has, and fail when every call is refused.

use crate::harness::*;
use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

const COLLECT: &str = "collect --pool pool.toml --queries queries.jsonl --out log.jsonl";
const GRADE: &str = "grade --outcomes log.jsonl --out new.jsonl";
const JUDGED: &str = "--pool pool.toml --judge large";

/// `large` answers 7 and `small` 8. As a judge, `large` prefers 8. Both refuse their key while the flag is set.
async fn site(queries: usize) -> (Site, Upstream, Arc<AtomicBool>) {
    let refuses = Arc::new(AtomicBool::new(false));
    let flag = refuses.clone();
    let script = move |request: &Value| match serde_json::from_str::<Value>(last_text(request)) {
        _ if flag.load(SeqCst) => Act::named("401"),
        Ok(data) => {
            let score = |attempt: &Value| if attempt.as_str().unwrap().ends_with('8') { 0.9 } else { 0.2 };
            Act::say(
                json!({"scores": data["attempts"].as_array().unwrap().iter().map(score).collect::<Value>()})
                    .to_string(),
            )
        }
        Err(_) => Act::say(if request["model"] == "large" { "Answer: 7" } else { "Answer: 8" }),
    };
    let upstream = Upstream::scripted(script).await;
    let site = Site::empty();
    site.write_pool(&upstream, "", "");
    write_queries(&site, queries, json!(null));
    (site, upstream, refuses)
}

fn write_queries(site: &Site, count: usize, reference: Value) {
    site.write(
        "queries.jsonl",
        lines((0..count).map(|n| json!({"query": format!("Sum {n}?"), "reference": reference}))),
    );
}

/// Each row's values of this key, for the large model and then the small one.
fn column(site: &Site, file: &str, key: &str) -> Vec<Value> {
    let of = |row: &Value| row["outcomes"].as_array().unwrap().iter().map(|outcome| outcome[key].clone()).collect();
    site.records(file).iter().map(of).collect()
}

fn edit(site: &Site, file: &str, change: impl Fn(&mut Value)) {
    let mut rows = site.records(file);
    rows.iter_mut().for_each(change);
    site.write(file, lines(rows));
}

#[tokio::test]
async fn a_file_of_another_format_is_refused_before_anything_is_paid_for() {
    let (site, upstream, _) = site(40).await;
    site.run(&format!("{COLLECT} --grader consensus")).await;
    let harness = std::fs::read_to_string(repository("tests/fixtures/samples_sums_2026.jsonl")).unwrap();
    let commands = [
        "collect --pool pool.toml --queries queries.jsonl --grader consensus --out other",
        "grade --outcomes log.jsonl --out other",
        "learn --pool pool.toml --queries queries.jsonl --max-cost 1 --out my.profile --log other",
        "synthesize --pool pool.toml --tool t --model large --count 1 --out other",
    ];
    for content in ["query,large\nOld,1\n", "[{\"query\": \"Old\"}]", "{\"setting\": 1}\n", "Some notes", &harness] {
        site.write("other", content);
        for command in commands {
            assert_has(&site.fails(command).await, "other: line 1");
            assert_eq!(site.read("other"), content);
        }
    }
    assert_eq!(upstream.requests().len(), 80);
}

#[tokio::test]
async fn other_rows_keys_and_pairs_outlast_a_new_reference_which_costs_nothing() {
    let (site, upstream, _) = site(0).await;
    write_queries(&site, 2, json!(7));
    site.run(COLLECT).await;
    edit(&site, "log.jsonl", |row| {
        row["id"] = 5.into();
        row["reviewed"] = json!({"by": "Ann"});
        row["outcomes"][0]["note"] = "slow".into();
        let retired = json!({"model": "tiny", "correct": null, "error": "timeout"});
        row["outcomes"].as_array_mut().unwrap().push(retired);
    });
    let other = r#"{"prompt":"Other","size":12345678901234567890123,"outcomes":[{"model":"gone","correct":1}]}"#;
    site.write("log.jsonl", format!("{other}\n{}", site.read("log.jsonl")));
    write_queries(&site, 2, json!(8));
    site.run(COLLECT).await;
    site.run(GRADE).await;

    assert_eq!(upstream.requests().len(), 4);
    for file in ["log.jsonl", "new.jsonl"] {
        assert!(site.read(file).starts_with(other));
        let row = &site.records(file)[1];
        assert_eq!(json!([row["id"], row["reviewed"]["by"], row["reference"]]), json!([5, "Ann", "8"]));
        assert_eq!(column(&site, file, "correct")[1], json!([false, true, null]));
        assert_eq!(json!([row["outcomes"][0]["note"], row["outcomes"][2]["error"]]), json!(["slow", "timeout"]));
    }
}

#[tokio::test]
async fn a_new_grading_replaces_the_old_only_once_it_is_complete_and_keeps_its_verdicts() {
    let (site, upstream, _) = site(0).await;
    write_queries(&site, 3, json!(7));
    site.run(COLLECT).await;
    let before = site.read("log.jsonl");
    let relative = format!("{COLLECT} --grader relative --judge large");
    assert_has(&site.fails(&format!("{relative} --max-cost 0")).await, "--max-cost");
    site.run(&format!("{GRADE} {JUDGED} --grader relative --max-cost 0")).await;
    assert_eq!([site.read("log.jsonl"), site.read("new.jsonl")], [&*before; 2]);

    site.run(&relative).await;
    assert_eq!(column(&site, "log.jsonl", "correct"), vec![json!([0.2, 0.9]); 3]);
    site.run(COLLECT).await;
    assert_eq!(column(&site, "log.jsonl", "correct"), vec![json!([true, false]); 3]);
    assert_eq!(column(&site, "log.jsonl", "earlier_grades")[0][1], json!([{"correct": 0.9, "judge": "large"}]));
    assert_eq!(upstream.requests().len(), 9);
}

#[tokio::test]
async fn grade_leaves_an_unchanged_log_as_it_is() {
    for flags in ["--grader consensus", "--grader consensus --judge large", "--judge large"] {
        let (site, upstream, _) = site(3).await;
        site.run(&format!("{COLLECT} {flags}")).await;
        site.write("pool.toml", site.read("pool.toml").replace("= 10", "= 0.5"));
        let calls = upstream.requests().len();
        for pool in ["", "--pool pool.toml"] {
            site.run(&format!("{GRADE} {pool}")).await;
            assert_eq!((site.read("new.jsonl"), upstream.requests().len()), (site.read("log.jsonl"), calls), "{flags}");
        }
    }
}

#[tokio::test]
async fn a_new_vote_needs_the_prices() {
    let (site, _upstream, _) = site(1).await;
    site.run(&format!("{COLLECT} --grader consensus")).await;
    edit(&site, "log.jsonl", |row| row["outcomes"][0]["reply"] = "Answer: 9".into());
    assert_has(&site.fails(GRADE).await, "give --pool");
    site.run(&format!("{GRADE} --pool pool.toml")).await;
    assert_eq!(column(&site, "new.jsonl", "correct"), [json!([true, false])]);
}

#[tokio::test]
async fn grade_keeps_what_only_its_output_has() {
    let (site, _upstream, _) = site(2).await;
    site.run(&format!("{COLLECT} --grader consensus")).await;
    site.run(&format!("{GRADE} {JUDGED}")).await;
    edit(&site, "new.jsonl", |row| row["reviewed"] = true.into());
    let before = site.records("new.jsonl");
    assert_eq!(column(&site, "new.jsonl", "correct"), vec![json!([0.2, 0.9]); 2]);
    site.write("log.jsonl", lines(site.records("log.jsonl").into_iter().skip(1)));
    site.run(GRADE).await;
    assert_eq!(site.records("new.jsonl"), before);
}

#[tokio::test]
async fn the_calls_of_a_killed_run_outlast_a_run_on_other_queries() {
    let (site, upstream, _) = site(0).await;
    site.write_pool(&upstream, "vision = true", "vision = true");
    let fixture = |name| repository(&format!("tests/fixtures/journal-c4414d4/{name}"));
    std::fs::copy(fixture("journal.jsonl"), site.path("log.jsonl.partial")).unwrap();
    write_queries(&site, 1, json!(7));
    site.run(COLLECT).await;
    std::fs::copy(fixture("queries.jsonl"), site.path("queries.jsonl")).unwrap();
    site.command(&format!("{COLLECT} --judge large")).output().await.unwrap();
    let outcomes: usize = site.records("log.jsonl").iter().map(|row| row["outcomes"].as_array().unwrap().len()).sum();
    // Only the judge is called again, since the journal's was not shown the picture.
    assert_eq!((upstream.requests().len(), outcomes), (3, 8));
}

#[tokio::test]
async fn a_command_whose_calls_are_all_refused_fails_and_loses_nothing() {
    let (site, _upstream, refuses) = site(40).await;
    let learn = "learn --pool pool.toml --queries queries.jsonl --max-cost 9 --out my.profile --encoder static:encoder";
    let commands = [format!("{COLLECT} --judge large"), format!("{GRADE} {JUDGED}"), learn.into()];
    for command in &commands {
        site.run(command).await;
    }
    let graded = |file| {
        let rows = site.records(file).into_iter().filter(|row| row["outcomes"].is_array());
        rows.map(|row| row.to_string()).collect::<BTreeSet<_>>()
    };
    let files = || (["log.jsonl", "new.jsonl", "my.profile.jsonl"].map(graded), site.bytes("my.profile"));
    let before = files();
    refuses.store(true, SeqCst);
    write_queries(&site, 41, json!(null));
    for command in commands.iter().rev() {
        assert_has(&site.fails(command).await, "every call was refused");
    }
    assert!(files() == before);
}

#[tokio::test]
async fn synthesize_adds_to_its_file() {
    let upstream = Upstream::scripted(|_| Act::say(r#"{"queries": ["When is noon?", "Where is Oslo?"]}"#)).await;
    let mut site = Site::empty();
    site.env.push(("ORT_DYLIB_PATH", "none".into()));
    site.write_pool(&upstream, "", "");
    let tool = format!("[tools.a]\ncommand = 'python3'\nargs = ['{}', 'a']", repository("tests/mcp_server.py"));
    site.write("pool.toml", site.read("pool.toml") + &tool);
    let own = json!({"query": "When is noon?", "by": "Ann"});
    site.write("queries.jsonl", own.to_string());
    site.run("synthesize --pool pool.toml --tool a --model large --count 1 --out queries.jsonl").await;
    assert_eq!(site.records("queries.jsonl"), [own, json!({"task": "a", "query": "Where is Oslo?"})]);
}
