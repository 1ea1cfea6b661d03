//! `collect` and `synthesize`: the commands that pay models to make data.

use super::{
    Output,
    inputs::{amount, check_not_table, check_output, count},
};
use atlas_router_offline::{
    ToolEmbedder,
    collect::{self, CollectOptions, Summary},
    figures::dollars,
};
use atlas_router_pool::{Pool, PoolSpec};
use atlas_router_profiler::log::Grader;
use serde_json::json;
use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

#[derive(clap::Args)]
pub struct Collect {
    /// The models and tools to run
    #[arg(long, value_name = "FILE")]
    pool: PathBuf,
    /// Queries, as JSON Lines or CSV
    #[arg(long, value_name = "FILE")]
    queries: PathBuf,
    /// The outcome log. What it already has is not run again
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// exact, numeric, multiple_choice, contains, json, tool_call, tests, claims, rubric, relative or consensus [default: what suits each query]
    #[arg(long)]
    grader: Option<Grader>,
    /// The pool's model that grades by claims, rubric or relative, and settles what consensus cannot
    #[arg(long, value_name = "MODEL")]
    judge: Option<String>,
    /// Stop at this cost
    #[arg(long, value_name = "DOLLARS", value_parser = amount)]
    max_cost: Option<f64>,
    /// The most tokens that each call may write
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_output_tokens: Option<u32>,
    /// Calls at a time
    #[arg(long, value_name = "N", default_value = "8", value_parser = count)]
    concurrency: usize,
    /// Run tools that may write, once for each model
    #[arg(long)]
    allow_writes: bool,
}

impl Collect {
    pub async fn run(self, out: Output) -> anyhow::Result<()> {
        check_output(&self.out, [&*self.pool, &self.queries])?;
        check_not_table(&self.out)?;
        let options = CollectOptions {
            concurrency: self.concurrency,
            max_cost: self.max_cost,
            allow_writes: self.allow_writes,
            grader: self.grader,
            judge: self.judge,
            max_output_tokens: self.max_output_tokens,
        };
        let pool = open_pool(&self.pool)?;
        let summary = collect::collect(&pool, &self.queries, &self.out, &options).await?;
        out.show(&summary, || in_words(&summary, &self.out))
    }
}

fn in_words(summary: &Summary, log: &Path) -> String {
    let Summary { queries, outcomes, missing, cost_usd } = *summary;
    let file = log.display();
    let cost = dollars(cost_usd);
    format!("{file} has {outcomes} outcomes of these {queries} queries, with {missing} missing. This run cost {cost}.")
}

#[derive(clap::Args)]
pub struct Synthesize {
    /// The pool that has the tool and the model
    #[arg(long, value_name = "FILE")]
    pool: PathBuf,
    /// The MCP tool to write queries for
    #[arg(long, value_name = "NAME")]
    tool: String,
    /// The model that writes them
    #[arg(long, value_name = "NAME")]
    model: String,
    /// How many to write
    #[arg(long, value_name = "N", value_parser = count)]
    count: usize,
    /// The query file. What it already has stays
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
}

impl Synthesize {
    pub async fn run(self, out: Output) -> anyhow::Result<()> {
        check_output(&self.out, [&*self.pool])?;
        check_not_table(&self.out)?;
        let pool = open_pool(&self.pool)?;
        let (added, cost) = collect::synthesize(&pool, &self.tool, &self.model, self.count, &self.out).await?;
        out.show(&json!({"queries": added, "cost_usd": cost}), || {
            format!("{} has {added} new queries, which cost {}.", self.out.display(), dollars(cost))
        })
    }
}

pub fn open_pool(file: &Path) -> anyhow::Result<Pool> {
    let spec = PoolSpec::load(file)?;
    let embedder = Arc::new(ToolEmbedder::default());
    Ok(Pool::new(spec, Some(embedder)))
}
