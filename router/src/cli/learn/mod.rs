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
use atlas_router_offline::{
    collect::CollectOptions,
    learn::{LearnOptions, Learned, Lesson, Live, Publication, Traffic, learn},
    report,
};
use atlas_router_pool::PoolSpec;
use atlas_router_profiler::{log::LogFile, write_atomically};
use atlas_router_proto::v1;
use jiff::Timestamp;
use server::Source;
use std::path::PathBuf;
use summary::Summary;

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
        let options = self.options();
        let mut source = None;
        let mut live = Live::default();
        if self.queries.is_empty() || self.publish || self.server.address.is_some() {
            let source = source.insert(Source::new(self.server.admin().await?, self.tenant.as_deref()).await?);
            live = source.live().await?;
        }
        let mut traffic = self.traffic(source.as_mut(), pool.spec()).await?;
        traffic.monthly_requests = self.monthly_requests.or(traffic.monthly_requests);

        let lesson = learn(&pool, traffic, &live, &options, DEFAULT).await?;
        lesson.profile.save(&self.out)?;
        self.write_report(lesson.questions.as_ref())?;
        let mut published_version = None;
        if let Some(source) = source.as_mut().filter(|_| self.publish) {
            published_version = publish(source, &lesson).await?;
        }
        let summary = Summary {
            lesson: &lesson,
            profile: &self.out,
            log: &options.log,
            live: &live,
            default_model: pool.spec().default_model.as_deref(),
            was_to_publish: self.publish,
            published_version,
        };
        out.show(&summary.as_json(), || summary.in_words())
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

    async fn traffic(&self, source: Option<&mut Source>, pool: &PoolSpec) -> anyhow::Result<Traffic> {
        let Some(source) = source.filter(|_| self.queries.is_empty()) else {
            return Ok(Traffic::in_files(&self.queries)?);
        };
        let traffic = source.traffic(self.since, pool, self.judge.is_some() && self.max_cost > 0.0).await?;
        if traffic.requests.is_empty() && traffic.tasks.is_empty() {
            let advice = source.how_to_keep_queries(self.server.address.as_deref().unwrap_or(DEFAULT_ADDRESS));
            let has_files = self.log().exists() || self.log().with_added_extension("partial").exists();
            anyhow::ensure!(has_files || !self.outcomes.is_empty(), advice);
            tracing::warn!("{advice}");
        }
        Ok(traffic)
    }
}

/// Gives the new version, if anything was worth publishing.
async fn publish(source: &mut Source, lesson: &Lesson) -> anyhow::Result<Option<u64>> {
    let (profile, force) = match &lesson.publication {
        Publication::Nothing => return Ok(None),
        Publication::Whole => (&lesson.profile, false),
        // It keeps the live profile's pairs, whether or not the pool still has them all.
        Publication::Renewal(profile) => (profile, true),
    };
    let request = v1::PublishProfileRequest { profile: profile.to_bytes()?, force };
    Ok(Some(source.admin.publish_profile(request).await?.into_inner().version))
}
