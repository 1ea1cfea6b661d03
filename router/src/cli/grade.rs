//! `grade`.

use super::{
    Output,
    collect::open_pool,
    inputs::{amount, check_not_table, check_output, count},
};
use atlas_router_offline::{
    collect::{GradeOptions, Regraded, regrade},
    figures::dollars,
};
use atlas_router_profiler::log::Grader;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct GradeArgs {
    /// An outcome log with its replies
    #[arg(long, value_name = "FILE")]
    outcomes: PathBuf,
    /// The log to write. What only it has stays
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Any of collect's graders, for every query [default: each query's own]
    #[arg(long)]
    grader: Option<Grader>,
    /// The pool that has the judge and the voters' prices, or asks for checks
    #[arg(long, value_name = "FILE")]
    pool: Option<PathBuf>,
    /// The pool's model that grades by claims, rubric or relative, and settles what consensus cannot
    #[arg(long, value_name = "MODEL", requires = "pool")]
    judge: Option<String>,
    /// Stop asking the judge at this cost
    #[arg(long, value_name = "DOLLARS", value_parser = amount)]
    max_cost: Option<f64>,
    /// Calls at a time
    #[arg(long, value_name = "N", default_value = "8", value_parser = count)]
    concurrency: usize,
}

impl GradeArgs {
    pub async fn run(self, out: Output) -> anyhow::Result<()> {
        check_output(&self.out, [&*self.outcomes].into_iter().chain(self.pool.as_deref()))?;
        check_not_table(&self.out)?;
        let pool = self.pool.as_deref().map(open_pool).transpose()?;
        let Self { grader, judge, max_cost, concurrency, .. } = self;
        let options = GradeOptions { grader, judge, max_cost, concurrency };
        let summary = regrade(pool.as_ref(), &self.outcomes, &self.out, &options).await?;
        out.show(&summary, || {
            let Regraded { outcomes, graded, cost_usd, .. } = summary;
            let (file, cost) = (self.out.display(), dollars(cost_usd));
            format!("{file} has {outcomes} outcomes. Of those, {graded} were graded again, for {cost}.")
        })
    }
}
