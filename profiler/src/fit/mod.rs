//! From outcome logs to a profile.

mod kmeans;
mod search;

use crate::{
    Clusters, Error, Placement, Profile, Result,
    encoder::{Encoder, EncoderName, Fetch},
    gate::{FEWEST_QUERIES, Gate},
    log::{self, Log, Row, Sample},
    statistics::{Statistics, Tally},
    vector::dot_rows,
};
use atlas_router_core::{
    Offer, Pair,
    progress::{Progress, Stage},
    text::shorten,
};
use foldhash::HashSet;
use rayon::prelude::*;
use search::{Clustering, Embedded, FOLDS};
use serde::Serialize;

/// Settings, clusters and the gate come from this many queries. Accuracy and tokens come from all.
const SAMPLE_QUERIES: usize = 20_000;
const SAMPLE_REPEATS: usize = 8;
const COMPARISON_QUERIES: usize = 2000;
const MAX_PAIRS: usize = 256;
const TYPICAL_QUERIES: usize = 3;
const TYPICAL_BYTES: usize = 160;

/// What is left as `None` is chosen by cross-validation.
pub struct Options<'a> {
    pub encoder: Option<EncoderName>,
    pub clusters: Option<usize>,
    pub nearest: Option<usize>,
    pub shrinkage: Option<f64>,
    pub false_alarms: f64,
    pub skip_unknown: bool,
    pub seed: u64,
    pub fetch: Fetch,
    pub progress: &'a dyn Progress,
}

/// An encoder's held-out squared error in predicting which pairs do better.
#[derive(Debug, Serialize)]
pub struct EncoderError {
    pub encoder: String,
    pub error: f64,
}

/// The profile, and the comparison of encoders if one was made. `old` lends its encoder, cost scale and policy.
pub fn profile(
    offers: &[Offer],
    sources: &[log::LogFile],
    old: Option<Profile>,
    options: &Options,
) -> Result<(Profile, Vec<EncoderError>)> {
    let offered: Vec<Pair> = offers.iter().map(|offer| offer.pair.clone()).collect();
    let log = Log { sources, pairs: &offered, skip_unknown: options.skip_unknown };
    let mut sample = log.sample(SAMPLE_QUERIES, SAMPLE_REPEATS)?;
    if !sample.unbiased {
        return Err(Error::Refused(
            "this is traffic served without exploration, which shows each pair only where it already wins: \
             add a collected log, or give the tenant an exploration rate"
                .into(),
        ));
    }
    let pairs = keep_seen_pairs(&offered, &mut sample)?;
    let (encoder, comparison) = match (&options.encoder, &old) {
        (Some(source), _) => (Encoder::load(source, options.fetch)?, Vec::new()),
        (None, Some(old)) => (Encoder::load_same(&old.encoder, options.fetch)?, Vec::new()),
        (None, None) => choose_encoder(&sample.rows, pairs.len(), options)?,
    };
    let embedded = Embedded::new(&sample.rows, &encoder, options.progress)?;
    let Clustering { clusters, shrinkage, .. } = embedded.best(pairs.len(), options)?;
    let count = clusters.centroids().len();
    if let Some(asked) = options.clusters.filter(|asked| *asked > count) {
        tracing::warn!("the queries are too few or too alike for {asked} clusters, so there are {count}");
    }
    let placements = embedded.place(&clusters.centroids, 1);
    let mut tallies = vec![Tally::new(pairs.len()); count];
    let mut counted = HashSet::default();
    for (row, placement) in sample.rows.iter().zip(&placements) {
        tallies[placement.cluster()].add_agreement(row);
        if sample.whole {
            tallies[placement.cluster()].add_outcomes(row, counted.insert(row.hash));
        }
    }
    if !sample.whole {
        let stage = options.progress.stage("counting outcomes", sample.rows_read);
        tally_all(Log { pairs: &pairs, skip_unknown: true, ..log }, &encoder, &clusters, &mut tallies, &*stage)?;
    }
    let statistics = Statistics::new(&tallies, shrinkage);
    let pairs: Vec<Offer> = offers.iter().filter(|offer| pairs.contains(&offer.pair)).cloned().collect();
    let costs = statistics
        .overall
        .cells
        .iter()
        .zip(&pairs)
        .map(|(cell, offer)| cell.cost(&offer.prices, statistics.overall.length.into()));
    // Where everything is free, any scale will do.
    let dearest = costs.filter(|cost| cost.is_normal()).reduce(f64::max).unwrap_or(0.01);
    let (cost_scale, policy) = old.map_or((dearest, None), |old| (old.cost_scale, old.policy));
    let (gate, typical) = (calibrate_gate(&embedded, count, options)?, typical(&sample.rows, &placements, count));
    Ok((
        Profile { encoder: encoder.identity, clusters, typical, gate, pairs, statistics, cost_scale, policy },
        comparison,
    ))
}

/// The pairs that have outcomes. The sample is renumbered to match.
fn keep_seen_pairs(offered: &[Pair], sample: &mut Sample) -> Result<Vec<Pair>> {
    let (seen, unseen): (Vec<usize>, Vec<usize>) = (0..offered.len()).partition(|pair| sample.seen[*pair]);
    if seen.len() > MAX_PAIRS {
        return Err(Error::Refused(format!("the log has {} pairs, and the limit is {MAX_PAIRS}", seen.len())));
    }
    if !unseen.is_empty() {
        let names: Vec<_> = unseen.iter().map(|pair| offered[*pair].to_string()).collect();
        tracing::warn!("these pairs have no outcomes, and will not be chosen: {}", shorten(&names.join(", "), 500));
    }
    for outcome in sample.rows.iter_mut().flat_map(|row| &mut row.outcomes) {
        outcome.pair = seen.partition_point(|pair| *pair < outcome.pair);
    }
    Ok(seen.into_iter().map(|pair| offered[pair].clone()).collect())
}

/// The static encoder, unless the transformer, which is hundreds of times slower, is clearly better.
fn choose_encoder(rows: &[Row], pairs: usize, options: &Options) -> Result<(Encoder, Vec<EncoderError>)> {
    let fast = Encoder::load(&EncoderName::default_static(), options.fetch)?;
    let slow = match Encoder::load(&EncoderName::default_transformer(), options.fetch) {
        Ok(slow) => slow,
        Err(error) => {
            tracing::warn!("the static encoder is taken without a comparison: {error}");
            return Ok((fast, Vec::new()));
        }
    };
    let rows = &rows[..rows.len().min(COMPARISON_QUERIES)];
    let trial = |encoder| Embedded::new(rows, encoder, options.progress)?.best(pairs, options);
    let (by_fast, by_slow) = (trial(&fast)?, trial(&slow)?);
    let gain = by_fast.error() - by_slow.error();
    let scatter: f64 =
        by_fast.errors.iter().zip(&by_slow.errors).map(|(fast, slow)| (fast - slow - gain).powi(2)).sum();
    let clearly_better = gain > 2.0 * scatter.sqrt() / rows.len() as f64 && gain > 0.03 * by_fast.error();
    let comparison = [("static", by_fast), ("transformer", by_slow)];
    let comparison = comparison.map(|(encoder, trial)| EncoderError { encoder: encoder.into(), error: trial.error() });
    Ok((if clearly_better { slow } else { fast }, comparison.into()))
}

/// Reads the logs again, for the outcomes that the sample had no room for.
fn tally_all(log: Log, encoder: &Encoder, clusters: &Clusters, tallies: &mut [Tally], stage: &dyn Stage) -> Result<()> {
    let mut counted = HashSet::default();
    // The first reading gave the warnings.
    tracing::subscriber::with_default(tracing::subscriber::NoSubscriber::new(), || {
        log.stream(&mut |rows| {
            let place = |row: &Row| Ok(clusters.place(encoder.embed(&row.text)?.vector).cluster());
            let places: Vec<usize> = rows.par_iter().map(place).collect::<Result<_>>()?;
            rows.iter()
                .zip(places)
                .for_each(|(row, cluster)| tallies[cluster].add_outcomes(row, counted.insert(row.hash)));
            stage.advance(rows.len());
            Ok(())
        })
    })
}

fn calibrate_gate(embedded: &Embedded, clusters: usize, options: &Options) -> Result<Gate> {
    let mut seen = HashSet::default();
    let distinct = embedded.rows.iter().zip(&embedded.embeddings).filter(|(row, _)| seen.insert(&row.text));
    let distinct: Vec<_> = distinct.map(|(_, embedding)| embedding).collect();
    if distinct.len() < FEWEST_QUERIES {
        tracing::warn!(
            "with under {FEWEST_QUERIES} distinct queries the gate is off, and every query counts as familiar"
        );
        return Ok(Gate::fit(&[], options.false_alarms));
    }
    let mut held_out = Vec::new();
    for fold in 0..FOLDS {
        let others = distinct.iter().enumerate().filter(|(at, _)| at % FOLDS != fold);
        let centroids = kmeans::centroids(others.map(|(_, other)| other.vector.as_slice()), clusters, options.seed)?;
        let similarity = |vector| Placement::new(&dot_rows(&centroids, vector), 1).similarity;
        held_out.extend(
            distinct.iter().skip(fold).step_by(FOLDS).map(|own| (own.tokens.as_slice(), similarity(&own.vector))),
        );
    }
    Ok(Gate::fit(&held_out, options.false_alarms))
}

fn typical(rows: &[Row], placements: &[Placement], clusters: usize) -> Vec<Vec<String>> {
    let mut central: Vec<_> = rows.iter().zip(placements).collect();
    central.sort_by(|(_, a), (_, b)| b.similarity.total_cmp(&a.similarity));
    let mut typical = vec![Vec::new(); clusters];
    for (row, placement) in central {
        let (kept, start) = (&mut typical[placement.cluster()], shorten(&row.text, TYPICAL_BYTES));
        if kept.len() < TYPICAL_QUERIES && !kept.contains(&start) {
            kept.push(start);
        }
    }
    typical
}
