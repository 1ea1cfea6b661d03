//! `learn`: from traffic without labels to a published profile.

mod agents;
mod server;
mod summary;

use super::{
    Output,
    client::{DEFAULT_ADDRESS, Server},
    collect::open_pool,
    inputs::{amount, check_not_table, check_output, count, encoder_named, moment},
};
use crate::tenant::DEFAULT;
use agents::Agents;
use atlas_router_offline::{
    collect::CollectOptions,
    learn::{LearnOptions, Learned, Live, TooFewQueries, Toolsets, Traffic, judge_tasks, learn, task_profile},
    report,
};
use atlas_router_pool::PoolSpec;
use atlas_router_profiler::{
    ProfileFile,
    log::{LogFile, Record, tasks_in},
    tasks::TaskProfile,
    write_atomically,
};
use atlas_router_proto::v1;
use jiff::Timestamp;
use serde_json::json;
use server::Source;
use std::path::PathBuf;
use summary::Summary;

/// Of --max-cost, where there are plain questions to pay for too. What the judge of tasks leaves goes to those.
const SHARE_FOR_TASKS: f64 = 0.5;

#[derive(clap::Args)]
pub struct Learn {
    /// The models and tools to run
    #[arg(long, value_name = "FILE")]
    pool: PathBuf,
    /// Learn from these request logs or query files, in place of the server's kept queries
    #[arg(long, value_name = "FILE", num_args = 1..)]
    queries: Vec<PathBuf>,
    /// The most to spend, the judge included. With 0, it learns only from the grades that there are
    #[arg(long, value_name = "DOLLARS", value_parser = amount)]
    max_cost: f64,
    /// The profile to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// The pool's model that grades open-ended replies, answers that disagree, and agents' tasks that have no grade
    #[arg(long, value_name = "MODEL")]
    judge: Option<String>,
    /// Also write a page that shows what routing saves
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Have the server serve the profile, if it does better than what is live
    #[arg(long)]
    publish: bool,
    /// The outcome log that spares later runs these calls [default: OUT.jsonl]
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Graded outcome logs to learn from as well
    #[arg(long, value_name = "FILE", num_args = 1..)]
    outcomes: Vec<LogFile>,
    /// Learn from this tenant alone: its kept queries, and its callers' grades
    #[arg(long, conflicts_with = "queries")]
    tenant: Option<String>,
    /// Only the queries kept from this date or time on, such as 2026-03-01
    #[arg(long, value_name = "DATE", value_parser = moment, conflicts_with = "queries")]
    since: Option<Timestamp>,
    /// The most queries to pay for in one run
    #[arg(long, value_name = "N", default_value = "5000", value_parser = count)]
    max_queries: usize,
    /// The requests in a month, for the saving [default: from the traffic]
    #[arg(long, value_name = "N", value_parser = amount)]
    monthly_requests: Option<f64>,
    /// As for `profile` [default: the live profile's]
    #[arg(long, default_value = "auto", hide_default_value = true)]
    encoder: String,
    /// Calls at a time
    #[arg(long, value_name = "N", default_value = "8", value_parser = count)]
    concurrency: usize,
    /// Run tools that may write, once for each model
    #[arg(long)]
    allow_writes: bool,
    /// For clustering and training
    #[arg(long, value_name = "N", default_value = "0")]
    seed: u64,
    #[command(flatten)]
    server: Server,
}

impl Learn {
    pub async fn run(self, out: Output) -> anyhow::Result<()> {
        self.check_outputs()?;
        let pool = open_pool(&self.pool)?;
        let mut options = self.options();
        let mut source = None;
        let mut live = Live::default();
        if self.queries.is_empty() || self.publish || self.server.address.is_some() {
            let source = source.insert(Source::new(self.server.admin().await?, self.tenant.as_deref()).await?);
            live = source.live().await?;
        }
        let (mut tasks, has_graded_queries) = self.tasks(source.as_mut(), pool.spec()).await?;
        let mut traffic = self.traffic(source.as_mut(), pool.spec(), !tasks.is_empty()).await?;
        let toolsets = Toolsets::of(traffic.requests.iter().chain(&traffic.graded), &tasks, DEFAULT);
        toolsets.remove_questions(&mut tasks);
        let steps = traffic.remove_steps(&toolsets);
        traffic.monthly_requests = self.monthly_requests.or(traffic.monthly_requests);
        let has_agents = steps > 0 || !tasks.is_empty();
        let has_questions =
            !has_agents || has_graded_queries || options.log.exists() || traffic.has_questions(self.max_cost);

        let budget_for_tasks = if has_questions { self.max_cost * SHARE_FOR_TASKS } else { self.max_cost };
        let judged = judge_tasks(&pool, &mut tasks, &live, &options, budget_for_tasks).await?;
        options.collect.max_cost = Some((self.max_cost - judged.cost_usd).max(0.0));
        let mut learned = None;
        if has_questions {
            match learn(&pool, traffic, &live, &options).await {
                Err(error) if has_agents && error.is::<TooFewQueries>() => {
                    tracing::warn!("plain questions are routed as before: {error}")
                }
                result => learned = Some(result?),
            }
        }

        let evidence = self.renewed(live.tasks.clone().unwrap_or_default(), &tasks);
        let with_tasks = |questions: Option<&_>, is_new| {
            let plain_toolsets = toolsets.plain(live.tasks.as_ref(), is_new);
            let others_by_text =
                !is_new && live.profile.is_some() && live.tasks.as_ref().is_none_or(|it| it.others_by_text);
            ProfileFile::new(questions.cloned(), TaskProfile { plain_toolsets, others_by_text, ..evidence.clone() })
        };
        let renewed = with_tasks(live.profile.as_ref(), false);
        let new = learned.as_ref().map(|learned| with_tasks(Some(&learned.profile), true));
        let written = new.as_ref().unwrap_or(&renewed);
        written.save(&self.out)?;
        self.write_report(learned.as_ref())?;

        let graded = tasks.iter().filter(|task| task.outcomes.iter().any(|outcome| outcome.correct.is_some())).count();
        let better =
            new.as_ref().filter(|_| learned.as_ref().is_some_and(|it| it.assessment.verdict.is_worth_publishing()));
        let has_news = (graded > 0 || live.tasks.is_some()) && renewed.tasks() != live.tasks.as_ref();
        let mut version = None;
        if let Some(source) = source.as_mut().filter(|_| self.publish && (better.is_some() || has_news)) {
            // What is only renewed keeps the live profile's pairs, whether or not the pool still has them all.
            let request =
                v1::PublishProfileRequest { profile: better.unwrap_or(&renewed).to_bytes()?, force: better.is_none() };
            version = Some(source.admin.publish_profile(request).await?.into_inner().version);
        }

        let default_model = pool.spec().default_model.as_deref();
        let agents = Agents {
            profile: written.tasks().unwrap_or(&evidence),
            live: &live,
            default_model,
            tasks: tasks.len(),
            graded,
            steps,
            judged,
        };
        let summary = learned.as_ref().map(|learned| Summary {
            learned,
            profile: &self.out,
            log: &options.log,
            live: &live,
            was_to_publish: self.publish,
            published_version: version.filter(|_| better.is_some()),
        });
        self.show(out, summary, &agents, version)
    }

    fn show(
        &self,
        out: Output,
        questions: Option<Summary>,
        agents: &Agents,
        version: Option<u64>,
    ) -> anyhow::Result<()> {
        let mut json = questions.as_ref().map_or(json!({"queries": 0}), Summary::as_json);
        let paid_for_questions = questions.as_ref().map_or(0.0, |summary| summary.learned.gathered.cost_usd);
        json["cost_usd"] = (paid_for_questions + agents.judged.cost_usd).into();
        json["published"] = version.is_some().into();
        json["version"] = json!(version);
        json["agents"] = agents.as_json();
        out.show(&json, || {
            let mut paragraphs = Vec::from_iter(questions.as_ref().map(Summary::in_words));
            paragraphs.extend(agents.in_words());
            paragraphs.extend(questions.is_none().then(|| format!("Wrote {}.", self.out.display())));
            match version {
                Some(version) if questions.as_ref().is_none_or(|summary| summary.published_version.is_none()) => {
                    paragraphs.push(format!(
                        "Published what is known of tasks as version {version}. Plain questions are routed as before."
                    ));
                }
                None if self.publish && questions.is_none() => {
                    paragraphs.push("It has nothing new, so it was not published.".into())
                }
                _ => {}
            }
            paragraphs.join("\n\n")
        })
    }

    fn write_report(&self, learned: Option<&Learned>) -> anyhow::Result<()> {
        let Some(file) = &self.report else { return Ok(()) };
        let Some(learned) = learned else {
            tracing::warn!("there is no report, since that is about plain questions: `compare` measures agents' tasks");
            return Ok(());
        };
        let assessment = &learned.assessment;
        let page =
            report::page(&learned.profile, &assessment.evaluation, assessment.advice.as_ref().ok(), &learned.notes())?;
        Ok(write_atomically(file, |file| file.write_all(page.as_bytes()))?)
    }

    /// Agents' tasks, oldest first, and whether the graded logs have anything else.
    async fn tasks(&self, source: Option<&mut Source>, pool: &PoolSpec) -> anyhow::Result<(Vec<Record>, bool)> {
        let mut tasks = Vec::new();
        let mut has_queries = false;
        for log in &self.outcomes {
            // A pipe can be read only once, and that is for its queries.
            let (own, others) = if log.path.is_file() { tasks_in(log, &pool.pairs())? } else { (Vec::new(), 1) };
            tasks.extend(own);
            has_queries |= others > 0;
        }
        if let Some(source) = source.filter(|_| self.queries.is_empty()) {
            tasks.extend(source.tasks(self.since, self.judge.is_some() && self.max_cost > 0.0).await?);
        }
        Ok((tasks, has_queries))
    }

    /// What is live stays for the tenants whose tasks this run has not asked the server for.
    fn renewed(&self, mut live: TaskProfile, tasks: &[Record]) -> TaskProfile {
        let is_asked_for =
            |name: &String| self.queries.is_empty() && self.tenant.as_ref().is_none_or(|only| only == name);
        live.evidence.retain(|name, _| !is_asked_for(name));
        live.evidence.extend(task_profile(tasks, DEFAULT).evidence);
        live
    }

    fn log(&self) -> PathBuf {
        self.log.clone().unwrap_or_else(|| self.out.with_added_extension("jsonl"))
    }

    fn check_outputs(&self) -> anyhow::Result<()> {
        let log = self.log();
        check_not_table(&log)?;
        let outputs: Vec<&PathBuf> = [&self.out, &log].into_iter().chain(&self.report).collect();
        let inputs = self.queries.iter().chain(self.outcomes.iter().map(|log| &log.path)).chain([&self.pool]);
        for (at, output) in outputs.iter().enumerate() {
            anyhow::ensure!(!outputs[..at].contains(output), "{}: it is given for two outputs", output.display());
            check_output(output, inputs.clone().map(PathBuf::as_path))?;
        }
        Ok(())
    }

    fn options(&self) -> LearnOptions {
        let collect = CollectOptions {
            concurrency: self.concurrency,
            max_cost: Some(self.max_cost),
            allow_writes: self.allow_writes,
            grader: None,
            judge: self.judge.clone(),
            max_output_tokens: None,
        };
        LearnOptions {
            collect,
            log: self.log(),
            outcomes: self.outcomes.clone(),
            is_for_one_tenant: self.tenant.is_some(),
            max_queries: self.max_queries,
            encoder: encoder_named(&self.encoder),
            seed: self.seed,
        }
    }

    async fn traffic(&self, source: Option<&mut Source>, pool: &PoolSpec, has_tasks: bool) -> anyhow::Result<Traffic> {
        let Some(source) = source.filter(|_| self.queries.is_empty()) else {
            return Ok(Traffic::in_files(&self.queries)?);
        };
        let traffic = source.traffic(self.since, pool).await?;
        if traffic.requests.is_empty() && !has_tasks {
            let advice = source.how_to_keep_queries(self.server.address.as_deref().unwrap_or(DEFAULT_ADDRESS));
            let has_files = self.log().exists() || self.log().with_added_extension("partial").exists();
            anyhow::ensure!(has_files || !self.outcomes.is_empty(), advice);
            tracing::warn!("{advice}");
        }
        Ok(traffic)
    }
}
