//! An agent whose tasks succeed and cost as those of a table do: what `learn` finds, and whether `compare` is right.

use crate::{data, harness::*, records};
use atlas_router_core::Alpha;
use atlas_router_offline::{
    compare::{Sums, Trial},
    eval::Interval,
    learn::task_profile,
};
use atlas_router_policy::tasks::Beliefs;
use atlas_router_profiler::{
    log::{Outcome, Record, Score, WholeTask},
    tasks::TaskProfile,
};
use futures::{StreamExt, stream};
use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256Plus;
use std::{sync::Arc, time::Instant};

const TASKS: usize = 2000;
const LEARN_EVERY: usize = 250;
const EXPLORATION: f64 = 0.3;
const RUNS: u64 = 20;
const TRIALS: u64 = 200;
const SESSIONS_IN_TRIAL: usize = 600;
const CONTROL: f64 = 0.2;

#[derive(Clone, Copy)]
struct Result {
    score: f64,
    usd: f64,
    calls: usize,
}

/// The default model is the first.
struct Table {
    models: Vec<String>,
    /// By task, and then by model.
    results: Vec<Vec<Result>>,
}

impl Table {
    fn read() -> Self {
        let rows = records("agents/tasks.jsonl");
        let results = |row: &Value| row["results"].as_array().unwrap().clone();
        let result = |it: &Value| Result {
            score: f64::from(it["correct"] == true),
            usd: it["cost_usd"].as_f64().unwrap(),
            calls: it["calls"].as_u64().unwrap().max(2) as usize,
        };
        Self {
            models: results(&rows[0]).iter().map(|it| it["model"].as_str().unwrap().into()).collect(),
            results: rows.iter().map(|row| results(row).iter().map(result).collect()).collect(),
        }
    }

    fn position(&self, model: &Value) -> usize {
        self.models.iter().position(|name| model == name).unwrap()
    }

    /// A model's points of success lost, and its cost as a share, against the default model over all tasks.
    fn against_default(&self, model: usize) -> [f64; 2] {
        let mean = |model: usize, of: fn(Result) -> f64| self.results.iter().map(|task| of(task[model])).sum::<f64>();
        let lost = (mean(0, |it| it.score) - mean(model, |it| it.score)) / self.results.len() as f64;
        [100.0 * lost, mean(model, |it| it.usd) / mean(0, |it| it.usd)]
    }
}

pub async fn run() {
    let table = Arc::new(Table::read());
    for runs in [RUNS, 10 * RUNS] {
        let ends: Vec<(usize, f64)> = (0..runs).map(|seed| in_process(&table, seed)).collect();
        report(&table, &format!("{runs} runs in process"), &ends);
    }
    report(&table, "one live run", &[live(&table).await]);
    coverage(&table);
    compare_a_million().await;
}

/// Each run has the model that it ended on, and what its tasks cost as a share of the default model's bill for them.
fn report(table: &Table, name: &str, runs: &[(usize, f64)]) {
    let mean = |of: &dyn Fn([f64; 2], f64) -> f64| {
        runs.iter().map(|(model, during)| of(table.against_default(*model), *during)).sum::<f64>() / runs.len() as f64
    };
    println!(
        "{name}: afterwards {:.3} of the cost and {:.2} points lost, {:.1}% ended over 2 points worse; {:.3} of the cost meanwhile",
        mean(&|[_, cost], _| cost),
        mean(&|[lost, _], _| lost),
        mean(&|[lost, _], _| 100.0 * f64::from(lost > 2.0)),
        mean(&|_, during| during),
    );
}

fn in_process(table: &Table, seed: u64) -> (usize, f64) {
    let mut rng = Xoshiro256Plus::seed_from_u64(seed);
    let beliefs_from = |profile: TaskProfile| {
        Beliefs::new(table.models.iter().map(String::as_str), profile.evidence_for("default", ""), Alpha::DEFAULT)
    };
    let mut beliefs = beliefs_from(TaskProfile::default());
    let (mut log, mut paid, mut unrouted) = (Vec::new(), 0.0, 0.0);
    for count in 1..=TASKS {
        let task = &table.results[rng.gen_range(0..table.results.len())];
        let model = beliefs.draw(beliefs.best(0), EXPLORATION, &mut rng).model;
        let Result { score, usd, .. } = task[model];
        paid += usd;
        unrouted += task[0].usd;
        log.push(Record {
            whole_task: Some(WholeTask { cost_usd: usd, ..WholeTask::default() }),
            outcomes: vec![Outcome {
                model: table.models[model].clone(),
                correct: Score::new(score),
                ..Outcome::default()
            }],
            ..Record::default()
        });
        if count % LEARN_EVERY == 0 {
            beliefs = beliefs_from(task_profile(&log, "default"));
        }
    }
    (beliefs.best(0), paid / unrouted)
}

/// Each task takes as many steps as in the table, and its cost there is billed as their output.
async fn live(table: &Arc<Table>) -> (usize, f64) {
    let pool = std::fs::read_to_string(data("agents/pool.toml")).unwrap();
    let prices = pool.lines().filter_map(|line| line.strip_prefix("output_price = ")?.parse().ok());
    let (prices, shared): (Vec<f64>, _) = (prices.collect(), table.clone());
    let upstream = Upstream::scripted(move |request| {
        let task: usize = request["messages"][0]["content"].as_str().unwrap().parse().unwrap();
        let model = shared.position(&request["model"]);
        let Result { usd, calls, .. } = shared.results[task][model];
        let tokens = (1e6 * usd / calls as f64 / prices[model]).round() as u64;
        if results_in(request) + 1 < calls { run_make(tokens) } else { Act::billed("Done.", 100, tokens) }
    })
    .await;
    let site = Site::empty();
    let settings = format!("base_url = '{}'\nnative_tools = true\ninput_price = 0 #", upstream.base_url);
    site.write("pool.toml", pool.replace("input_price", &settings));
    let server = site.serve_with("--pool pool.toml --http 127.0.0.1:0").await;
    site.run(&server.at(&format!("tenant set default --alpha 0.1 --exploration {EXPLORATION}"))).await;
    let work = async |task: usize| {
        let steps = Agent::default().work(&[&server], &task.to_string()).await;
        let model = table.position(&json!(steps[0].model));
        server.router().feedback(grade(&steps[0].id, table.results[task][model].score)).await.unwrap();
        (model, steps.iter().map(|step| step.cost_usd).sum::<f64>(), table.results[task][0].usd)
    };
    let mut rng = Xoshiro256Plus::seed_from_u64(0);
    let (mut paid, mut unrouted) = (0.0, 0.0);
    for _ in 0..TASKS / LEARN_EVERY {
        let tasks = stream::iter(0..LEARN_EVERY).map(|_| work(rng.gen_range(0..table.results.len())));
        for (_, usd, unrouted_usd) in tasks.buffer_unordered(4).collect::<Vec<_>>().await {
            paid += usd;
            unrouted += unrouted_usd;
        }
        site.run(&server.at("learn --pool pool.toml --max-cost 0 --out my.profile --publish")).await;
    }
    site.run(&server.at("tenant set default --exploration 0")).await;
    (work(0).await.0, paid / unrouted)
}

/// A session has 1 to 8 tasks that are alike: they lie side by side when sorted by the models' results and costs.
fn coverage(table: &Table) {
    let routed_model = table.models.len() - 1;
    let [lost, cost] = table.against_default(routed_model);
    let mut sorted = table.results.clone();
    sorted.sort_by_key(|task| (task.iter().filter(|it| it.score > 0.0).count(), (1e6 * task[0].usd) as u64));
    let (mut saving_held, mut change_held) = (0, 0);
    for seed in 0..TRIALS {
        let mut rng = Xoshiro256Plus::seed_from_u64(seed);
        let mut trial = Trial::default();
        for _ in 0..SESSIONS_IN_TRIAL {
            let (group, model) =
                if rng.gen_bool(CONTROL) { (&mut trial.control, 0) } else { (&mut trial.routed, routed_model) };
            let (start, tasks) = (rng.gen_range(0..sorted.len()), rng.gen_range(1..=8));
            let results = || sorted.iter().cycle().skip(start).take(tasks).map(|task| task[model]);
            add_session(&mut group.cost, tasks as f64, results().map(|it| it.usd).sum());
            add_session(&mut group.score, tasks as f64, results().map(|it| it.score).sum());
        }
        let holds = |interval: Option<Interval>, truth| {
            u64::from(interval.is_some_and(|it| (it.low..=it.high).contains(&truth)))
        };
        saving_held += holds(trial.saving(), 1.0 - cost);
        change_held += holds(trial.score_change(), -lost / 100.0);
    }
    println!(
        "of {TRIALS} trials, the interval held the true saving in {saving_held}, and the true change of success in {change_held}"
    );
}

fn add_session(sums: &mut Sums, x: f64, y: f64) {
    sums.conversations += 1.0;
    sums.tasks += x;
    sums.x += x;
    sums.y += y;
    sums.xx += x * x;
    sums.xy += x * y;
    sums.yy += y * y;
}

/// Each task is a conversation of its own, which takes longest.
async fn compare_a_million() {
    let postgres = Postgres::new().await;
    for is_postgres in [false, true] {
        let mut site = Site::new(&Upstream::start().await, "", "").await;
        let url = if is_postgres { postgres.url() } else { format!("sqlite://{}", site.path("state.db").display()) };
        site.env.push(("ATLAS_STATE", url.clone()));
        let server = site.serve().await;
        let fill = "WITH RECURSIVE n (i) AS (SELECT CAST(1 AS BIGINT) UNION ALL SELECT i + 1 FROM n WHERE i < 1000000) \
            INSERT INTO tasks SELECT i, 'default', i * 2654435761 % 4294967296 * 1000000007, 0, $1 - i, $1, 1, i % 97 / 100.0, \
            0, 0, 1, '', 1, 0, 'small', '', 0, 1, 0, 0.1, (9 - i % 10) / 9, $1, i % 7 / 6.0 FROM n";
        sqlx::any::install_default_drivers();
        let database = sqlx::AnyPool::connect(&url).await.unwrap();
        sqlx::query(fill).bind(jiff::Timestamp::now().as_millisecond()).execute(&database).await.unwrap();
        let started = Instant::now();
        let compared = site.json(&server.at("compare")).await;
        let (control, routed) = (&compared["control"]["tasks"], &compared["routed"]["tasks"]);
        let name = if is_postgres { "PostgreSQL" } else { "SQLite" };
        println!("{name}: compare takes {:.1?} for {control} and {routed} tasks", started.elapsed());
    }
}
