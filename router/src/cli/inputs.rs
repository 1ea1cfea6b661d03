//! Arguments that several commands take.

use atlas_router_policy::Mode;
use atlas_router_pool::PoolSpec;
use atlas_router_profiler::{Profile, encoder::EncoderName, log::LogFile};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use jiff::{
    Timestamp,
    civil::{Date, DateTime},
    tz::Offset,
};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Period {
    /// The first day, in UTC, such as 2026-03-01 [default: the first there is]
    #[arg(long, value_name = "DATE")]
    since: Option<Date>,
    /// The last day, which is included [default: today]
    #[arg(long, value_name = "DATE")]
    until: Option<Date>,
}

impl Period {
    /// The first and the last, as a request has them.
    pub fn days(&self) -> [String; 2] {
        [self.since, self.until].map(|date| date.map(|date| date.to_string()).unwrap_or_default())
    }
}

#[derive(clap::Args)]
pub struct PricedProfile {
    /// The profile
    #[arg(long, value_name = "FILE")]
    pub profile: PathBuf,
    /// Take today's prices, limits and checks from this pool
    #[arg(long, value_name = "FILE")]
    pub pool: Option<PathBuf>,
}

impl PricedProfile {
    pub fn load(&self) -> anyhow::Result<Profile> {
        let mut profile = Profile::load(&self.profile)?;
        if let Some(pool) = &self.pool {
            let pool = PoolSpec::load(pool)?;
            profile.reprice(&pool.offers())?;
            profile.runs_examples = pool.checks.examples;
        }
        Ok(profile)
    }
}

#[derive(clap::Args)]
pub struct Outcomes {
    /// Outcome logs: JSON Lines, CSV or TSV, or MODEL=FILE for lm-evaluation-harness samples
    #[arg(long, value_name = "FILE", num_args = 1.., required = true)]
    pub outcomes: Vec<LogFile>,
}

impl Outcomes {
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.outcomes.iter().map(|source| &*source.path)
    }
}

/// Refuses, before any work is done, an output that cannot be written or that would replace one of `inputs`.
pub fn check_output<'a>(out: &Path, inputs: impl IntoIterator<Item = &'a Path>) -> anyhow::Result<()> {
    let folder = match out.parent() {
        Some(folder) if folder != Path::new("") => folder,
        _ => Path::new("."),
    };
    anyhow::ensure!(folder.is_dir(), "{}: there is no such folder", folder.display());
    anyhow::ensure!(!out.is_dir(), "{}: this is a folder", out.display());
    // A file that does not exist yet is no input.
    let Ok(target) = out.canonicalize() else { return Ok(()) };
    let is_input = inputs.into_iter().any(|input| input.canonicalize().is_ok_and(|input| input == target));
    anyhow::ensure!(!is_input, "{}: the output would replace an input", out.display());
    Ok(())
}

/// A log has lists within its lines, so a name that promises a table would mislead.
pub fn check_not_table(out: &Path) -> anyhow::Result<()> {
    let extension = out.extension().unwrap_or_default().to_ascii_lowercase();
    let is_table = ["csv", "tsv", "xls", "xlsx"].iter().any(|table| extension == *table);
    anyhow::ensure!(!is_table, "{}: this command writes JSON Lines, so give a name that ends in .jsonl", out.display());
    Ok(())
}

/// A date or a time, in UTC unless it has an offset.
pub fn moment(text: &str) -> Result<Timestamp, jiff::Error> {
    if let Ok(with_offset) = text.parse::<Timestamp>() {
        return Ok(with_offset);
    }
    let without_offset: DateTime = text.parse()?;
    Offset::UTC.to_timestamp(without_offset)
}

/// `None` leaves the choice to a comparison.
pub fn encoder_named(name: &str) -> Option<EncoderName> {
    name.parse().ok().filter(|_| name != "auto")
}

pub fn mode() -> impl TypedValueParser<Value = Mode> {
    let described = Mode::ALL.map(|mode| {
        let help = match mode {
            Mode::Auto => "The gate chooses",
            Mode::Fast => "Always the best pair of the query's clusters",
            Mode::Policy => "Always think and route in turn",
            Mode::Planner => "Have the pool's planner split the query",
        };
        PossibleValue::new(mode.label()).help(help)
    });
    PossibleValuesParser::new(described).try_map(|name| Mode::named(&name).ok_or("it is not a mode"))
}

pub fn share(text: &str) -> Result<f64, &'static str> {
    match text.parse() {
        Ok(share) if (0.0..=1.0).contains(&share) => Ok(share),
        _ => Err("it must be a number from 0 to 1"),
    }
}

pub fn amount(text: &str) -> Result<f64, &'static str> {
    match text.parse::<f64>() {
        Ok(amount) if amount.is_finite() && amount >= 0.0 => Ok(amount),
        _ => Err("it must be a number, 0 or more"),
    }
}

pub fn count(text: &str) -> Result<usize, &'static str> {
    match text.parse::<u32>() {
        Ok(count) if count >= 1 => Ok(count as usize),
        _ => Err("it must be a whole number, 1 or more"),
    }
}
