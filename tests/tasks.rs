//! Agents' whole tasks: how they are recorded, graded, explored, learned from and compared.

use crate::harness::*;
use std::collections::BTreeSet;

const LEARN: &str = "learn --pool pool.toml --out my.profile --encoder static:encoder --publish";
const NO_PROFILE: &str = "--pool pool.toml --http 127.0.0.1:0";
/// Of a task of three steps. `small` costs a tenth of it.
const LARGE_USD: f64 = 3.0 * 0.0011;

/// Every task takes three steps, and ends with the name of its model. As a judge, it passes only the work of `large`.
pub fn three_steps(request: &Value) -> Act {
    if request["tools"].is_null() {
        return Act::say(json!({"scores": [u8::from(last_text(request).contains("Done by large"))]}).to_string());
    }
    if results_in(request) < 2 {
        run_make(10)
    } else {
        Act::say(format!("Done by {}.", request["model"].as_str().unwrap()))
    }
}

pub fn write_pool(site: &Site, upstream: &Upstream) {
    site.write_pool(upstream, "native_tools = true", "native_tools = true");
    site.write("pool.toml", format!("default_model = 'large'\n{}", site.read("pool.toml")));
}

async fn without_profile(upstream: &Upstream, settings: &str) -> (Site, Server) {
    let site = Site::empty();
    write_pool(&site, upstream);
    let server = site.serve_with(NO_PROFILE).await;
    site.run(&server.at(&format!("tenant set default {settings}"))).await;
    (site, server)
}

/// Gives each task's model. No task may change its model.
async fn run_tasks(
    server: &Server,
    agent: Agent<'_>,
    count: usize,
    score: impl Fn(&str) -> Option<f64>,
) -> Vec<String> {
    let mut models = Vec::new();
    for task in 0..count {
        let steps = agent.work(&[server], &format!("Fix bug {task}.")).await;
        assert!(steps.iter().all(|step| step.model == steps[0].model));
        if let Some(score) = score(&steps[0].model) {
            let graded = server.router().feedback(grade(&steps[task % steps.len()].id, score)).await;
            assert!(graded.unwrap().into_inner().kept);
        }
        models.push(steps[0].model.clone());
    }
    models
}

async fn model_for(server: &Server, agent: Agent<'_>) -> String {
    run_tasks(server, agent, 1, |_| None).await.remove(0)
}

#[tokio::test]
async fn agents_move_on_their_own_tenants_evidence_and_move_back_when_the_model_gets_worse() {
    let upstream = Upstream::scripted(three_steps).await;
    let (site, server) = without_profile(&upstream, "--exploration 1").await;
    site.run(&server.at("tenant set other")).await;
    let learn = server.at(&format!("{LEARN} --max-cost 0"));
    run_tasks(&server, Agent::default(), 100, |_| Some(1.0)).await;
    let learned = site.json(&learn).await;
    let finding = &learned["agents"]["tenants"][0];
    assert_eq!(
        json!([learned["published"], learned["agents"]["graded"], finding["model"]]),
        json!([true, 100, "small"])
    );
    assert_near(finding["evidence"]["large"]["cost_usd"]["mean"].as_f64().unwrap(), LARGE_USD);
    assert_eq!(site.json(&learn).await["published"], false, "there is nothing new");

    site.run(&server.at("tenant set default --exploration 0")).await;
    assert_eq!(model_for(&server, Agent::default()).await, "small");
    assert_eq!(model_for(&server, Agent { tenant: "other", ..Agent::default() }).await, "large");
    assert_eq!(model(&server.route(query(PRODUCT)).await.unwrap().pair), "large", "a question is no task");
    let restarted = site.serve_with(NO_PROFILE).await;
    assert_eq!(model_for(&restarted, Agent::default()).await, "small");

    run_tasks(&server, Agent::default(), 45, |_| Some(0.0)).await;
    assert_has(&site.run(&learn).await, "The tasks of the tenant default stay on large");
    assert_eq!(model_for(&server, Agent::default()).await, "large");
}

#[tokio::test]
async fn exploration_and_the_control_group_never_leave_a_tenants_models() {
    let upstream = Upstream::scripted(three_steps).await;
    let (site, server) = without_profile(&upstream, "--exploration 1 --models large").await;
    run_tasks(&server, Agent::default(), 12, |_| None).await;
    assert_eq!(upstream.calls("small"), 0);
    site.run(&server.at("tenant set default --models small")).await;
    assert_eq!(model_for(&server, Agent::default()).await, "small");
    site.run(&server.at("tenant set default --control 1 --route-named")).await;
    let named = Agent { model: "small", ..Agent::default() };
    assert_eq!(named.work(&[&server], "Fix it.").await[0].path, "control");
    assert_eq!(upstream.calls("large"), 36);
}

#[tokio::test]
async fn a_judge_grades_each_finished_task_once_and_no_step_is_replayed() {
    let upstream = Upstream::scripted(three_steps).await;
    let (site, server) = without_profile(&upstream, "--exploration 1 --keep-queries 1").await;
    run_tasks(&server, Agent::default(), 40, |_| None).await;
    let learn = server.at(&format!("{LEARN} --max-cost 1 --judge large"));
    for paid_usd in [40.0 * 0.0011, 0.0] {
        let learned = site.json(&learn).await;
        let evidence = &learned["agents"]["tenants"][0]["evidence"];
        assert_eq!(json!([evidence["small"]["score"]["mean"], evidence["large"]["score"]["mean"]]), json!([0.0, 1.0]));
        assert_eq!(learned["agents"]["judge"]["model_labelled"], 40);
        assert_near(learned["cost_usd"].as_f64().unwrap(), paid_usd);
    }
    assert_eq!(upstream.requests().len(), 3 * 40 + 40);
    let shown = last_text(upstream.requests().last().unwrap()).to_owned();
    for part in ["Fix bug", "make({})", "output 2", "Done by"] {
        assert_has(&shown, part);
    }
    assert!(!site.read("my.profile.jsonl.verdicts").contains("bug"));
}

#[tokio::test]
async fn a_profile_that_is_learned_from_questions_keeps_agents_on_the_default_model() {
    let upstream = Upstream::scripted(three_steps).await;
    let (site, server) = without_profile(&upstream, "--keep-queries 1").await;
    run_tasks(&server, Agent::default(), 2, |_| None).await;
    let row =
        |n| json!({"query": format!("Fix bug {n}."), "outcomes": [outcome("small", true), outcome("large", true)]});
    site.write("log.jsonl", lines((0..200).map(row)));
    let said = site.run(&server.at(&format!("{LEARN} --max-cost 0 --outcomes log.jsonl"))).await;
    assert_has(&said, "atlas-router tenant set default --exploration 0.3");
    assert_eq!(model(&server.route(query("Fix bug 7.")).await.unwrap().pair), "small");
    assert_eq!(model_for(&server, Agent::default()).await, "large");
}

#[tokio::test]
async fn a_stuck_loop_moves_once_and_counts_against_its_first_model() {
    let upstream =
        Upstream::scripted(|request| if results_in(request) < 12 { run_make(10) } else { Act::say("Done.") }).await;
    let (site, server) = Server::start(&upstream, "native_tools = true", "native_tools = true").await;
    site.run(&server.at("tenant set default --alpha 0.9")).await;
    let polling = Agent::default().work(&[&server], CAPITAL).await;
    assert!(polling.iter().all(|step| step.model == "small"));

    let steps = Agent { gets_nowhere: true, ..Agent::default() }.work(&[&server], CAPITAL).await;
    assert_eq!(Vec::from_iter(steps.iter().map(|step| &*step.model)), [&["small"; 5][..], &["large"; 8]].concat());
    site.run(&server.at("export --out tasks.jsonl")).await;
    let [task] = &site.records("tasks.jsonl")[..] else { panic!("only the stuck task has an outcome") };
    assert_eq!(
        json!([task["outcomes"][0]["model"], task["whole_task"]["stuck"], task["whole_task"]["steps"]]),
        json!(["small", true, 13])
    );
}

#[tokio::test]
async fn compare_measures_plain_questions_against_the_model_that_would_have_answered() {
    let upstream = Upstream::start().await;
    let site = Site::new(&upstream, "", "").await;
    write_pool(&site, &upstream);
    let server = site.serve().await;
    assert_has(&site.run(&server.at("compare")).await, "too few tasks");
    site.run(&server.at("tenant set default --control 0.5 --alpha 0.9")).await;
    let mut control = 0;
    for n in 0..100 {
        let routed = server.route(query(&format!("Which city is the capital of country {n}?"))).await.unwrap();
        let is_control = routed.path() == v1::Path::Control;
        assert_eq!(model(&routed.pair), if is_control { "large" } else { "small" });
        server.router().feedback(grade(&routed.id, if is_control { 1.0 } else { 0.75 })).await.unwrap();
        control += u64::from(is_control);
    }
    let compared = site.json(&server.at("compare --tenant default --since 2020-01-01")).await;
    assert!((35..=65).contains(&control), "{control}");
    assert_eq!(json!([compared["control"]["tasks"], compared["routed"]["graded"]]), json!([control, 100 - control]));
    assert_near(compared["saving"]["mean"].as_f64().unwrap(), 0.9);
    assert_has(&site.run(&server.at("compare")).await, "Routing saved 90% (90 to 90). Success changed by -25.0 points");
    assert_eq!(site.json(&server.at("compare --until 2020-01-01")).await["saving"], Value::Null);
    assert_has(&site.fails(&server.at("compare --tenant nobody")).await, "there is no tenant");
}

#[tokio::test]
async fn tasks_with_numbered_calls_stay_apart_and_keep_the_grade_that_each_got_in_its_turn() {
    let numbered = |request: &Value| match results_in(request) {
        0 => {
            let call = json!({"id": "functions.make_all:0", "type": "function", "function": {"name": "make", "arguments": "{}"}});
            Act::Send { message: json!({"tool_calls": [call]}), usage: Value::Null }
        }
        _ => Act::say("Done."),
    };
    let (site, server) = without_profile(&Upstream::scripted(numbered).await, "").await;
    for (task, score) in [("Fix it.", 0), ("Try again.", 0), ("And again.", 1)] {
        Agent { session: "s", ..Agent::default() }.work(&[&server], task).await;
        site.run(&server.at(&format!("feedback --session s --only-ungraded {score}"))).await;
    }
    let routed = site.json(&server.at("compare")).await["routed"].take();
    assert_eq!(json!([routed["tasks"], routed["graded"], routed["score"]]), json!([3, 3, 1.0 / 3.0]));
}

#[tokio::test]
async fn one_tenants_tasks_leave_anothers_agents_to_a_profile_that_goes_by_text() {
    let upstream = Upstream::scripted(three_steps).await;
    let site = Site::new(&upstream, "", "").await;
    write_pool(&site, &upstream);
    let server = site.serve_with(NO_PROFILE).await;
    for command in
        ["publish --profile main.profile", "tenant set other --alpha 0.9", "tenant set default --exploration 1"]
    {
        site.run(&server.at(command)).await;
    }
    run_tasks(&server, Agent::default(), 3, |_| Some(1.0)).await;
    assert_eq!(site.json(&server.at(&format!("{LEARN} --max-cost 0"))).await["published"], true);
    let of_other = Agent { tenant: "other", ..Agent::default() }.work(&[&server], CAPITAL).await;
    assert_eq!((&*of_other[0].model, &*of_other[0].path), ("small", "fast"));
    assert_eq!(Agent::default().work(&[&server], CAPITAL).await[0].path, "task");
}

#[tokio::test]
async fn an_export_of_tasks_can_be_learned_from_without_the_models_that_the_pool_lacks() {
    let (site, server) = without_profile(&Upstream::scripted(three_steps).await, "").await;
    run_tasks(&server, Agent::default(), 2, |_| Some(1.0)).await;
    site.run(&server.at("export --out tasks.jsonl")).await;
    let export = site.read("tasks.jsonl");
    site.write("tasks.jsonl", export.replacen("large", "gone", 1));
    site.write("queries.jsonl", lines([json!({"query": PRODUCT})]));
    let learn = "learn --pool pool.toml --queries queries.jsonl --outcomes tasks.jsonl --max-cost 0 --out my.profile";
    assert_eq!(site.json(learn).await["agents"]["graded"], 1);
    site.write("tasks.jsonl", export.replace("\"cost_usd\":", "\"cost_usd\":-"));
    assert_has(&site.fails(learn).await, "line 1: a task has one outcome, and a `cost_usd` of 0 or more");
}

#[tokio::test]
async fn old_tasks_expire_and_a_removed_tenants_go_with_it() {
    let (site, server) = without_profile(&Upstream::scripted(three_steps).await, "").await;
    site.run(&server.at("tenant set acme")).await;
    let count = async || site.json(&server.at("compare")).await["routed"]["tasks"].clone();
    run_tasks(&server, Agent::default(), 2, |_| Some(1.0)).await;
    assert_eq!(count().await, 2);
    let age = "UPDATE tasks SET began = began - 91 * 86400000 WHERE id = (SELECT MIN(id) FROM tasks); COMMIT";
    sqlx::raw_sql(age).execute(&mut site.lock_database().await).await.unwrap();
    run_tasks(&server, Agent { tenant: "acme", ..Agent::default() }, 1, |_| None).await;
    site.run(&server.at("export --out tasks.jsonl")).await;
    assert_eq!(count().await, 2);
    site.run(&server.at("tenant remove acme")).await;
    assert_eq!(count().await, 1);
}

pub async fn replicas_give_a_task_one_model_one_record_and_its_latest_grade(site: &Site) {
    write_pool(site, &Upstream::scripted(three_steps).await);
    let (a, b) = tokio::join!(site.serve_with(NO_PROFILE), site.serve_with(NO_PROFILE));
    site.run(&a.at("tenant set default --control 0.3 --exploration 1")).await;
    site.run(&a.at("tenant set other")).await;
    b.tenant("default").await;
    let (mut paid_usd, mut control_tasks) = (0.0, 0);
    for session in 0..20 {
        let session = &format!("session {session}");
        let mut groups = BTreeSet::new();
        let mut first_steps = Vec::new();
        for servers in [[&a, &b], [&b, &a]] {
            let steps = Agent { session, ..Agent::default() }.work(&servers, "Fix the bug.").await;
            assert!(steps.iter().all(|step| step.model == steps[0].model));
            groups.extend(steps.iter().map(|step| step.path == "control"));
            paid_usd += steps.iter().map(|step| step.cost_usd).sum::<f64>();
            control_tasks += usize::from(steps[0].path == "control");
            first_steps.push(steps[0].id.clone());
        }
        assert_eq!(groups.len(), 1, "a conversation is in one group");
        let of_session = |tenant: &str, score| v1::FeedbackRequest {
            session: session.clone(),
            tenant: tenant.into(),
            ..grade("", score)
        };
        a.router().feedback(of_session("", 0.5)).await.unwrap();
        tokio::time::sleep(std::time::Duration::from_millis(2)).await;
        a.router().feedback(grade(&first_steps[1], 1.0)).await.unwrap();
        a.router().feedback(of_session("other", 0.0)).await.unwrap();
    }
    site.run(&b.at("compare")).await;
    let compared = site.json(&a.at("compare")).await;
    let from_other = site.json(&b.at("compare")).await;
    let figure = |group: &str, name: &str| compared[group][name].as_f64().unwrap();
    assert_near(from_other["saving"]["low"].as_f64().unwrap(), figure("saving", "low"));
    for (group, tasks) in [("control", control_tasks), ("routed", 40 - control_tasks)] {
        assert_eq!([figure(group, "tasks"), figure(group, "graded")], [tasks as f64; 2]);
        assert_near(figure(group, "score"), 0.75);
    }
    assert_near(figure("control", "cost_usd"), LARGE_USD);
    assert_near(
        ["control", "routed"].map(|group| figure(group, "tasks") * figure(group, "cost_usd")).iter().sum(),
        paid_usd,
    );
    b.tenant("default").await;
    let spend = site.json(&a.at("spend --by tenant")).await;
    assert_eq!(json!([spend[0]["requests"], spend[0]["tasks"]]), json!([120, 40]));
    assert_eq!(site.json(&a.at("feedback --session 'session 3' 0")).await["kept"], true);
    site.run(&b.at("export --out tasks.jsonl")).await;
    let tasks = site.records("tasks.jsonl");
    assert!(tasks.iter().all(|task| task["whole_task"]["steps"] == 3 && !task.to_string().contains("bug")));
    assert_eq!(tasks.iter().filter(|task| task["outcomes"][0]["correct"] == false).count(), 2);
}
