//! From outcome logs to a profile.

mod embedded;
mod encoder_choice;
mod kmeans;
mod labels;
mod options;
mod search;

pub use encoder_choice::EncoderError;
pub use options::{FALSE_ALARMS, FitOptions};

use crate::{
    Clusters, Error, Placement, Profile, Result, View,
    encoder::Encoder,
    gate::{FEWEST_QUERIES, Gate, HeldOutQuery},
    log::{Log, LogFile, Row, Sample},
    profile::PAIR_LIST_BYTES,
    statistics::{GroupStats, PairStats, Statistics, Tally},
    vector::dot_rows,
};
use atlas_router_core::{Offer, Pair, progress::Stage, text::shorten};
use embedded::EmbeddedRows;
use encoder_choice::choose_encoder;
use foldhash::HashSet;
use rayon::prelude::*;
use search::{Clustering, FOLDS, best_clustering};

/// Settings, clusters and the gate come from this many queries. Accuracy and tokens come from all.
const SAMPLE_QUERIES: usize = 20_000;
/// The most rows of one query in the sample, so that a query that repeats endlessly cannot fill it.
const SAMPLE_REPEATS: usize = 8;
/// Each cluster has a table that grows with the square of the number of pairs.
const MAX_PAIRS: usize = 256;
/// Where everything is free, any scale will do.
const COST_SCALE_WHEN_FREE: f64 = 0.01;

/// The profile, and the comparison of encoders if one was made. `old` lends its encoder, cost scale and policy.
pub fn profile(
    offers: &[Offer],
    sources: &[LogFile],
    old: Option<Profile>,
    options: &FitOptions,
) -> Result<(Profile, Vec<EncoderError>)> {
    let offered: Vec<Pair> = offers.iter().map(|offer| offer.pair.clone()).collect();
    let log = Log { sources, pairs: &offered, skip_unknown: options.skip_unknown, examples: options.examples };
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
    let embedded = EmbeddedRows::new(&sample.rows, &encoder, options.progress)?;

    let Clustering { clusters, shrinkage, is_fine, homes, .. } = best_clustering(&embedded, pairs.len(), options)?;
    let count = clusters.centroids().len();
    if let Some(asked) = options.clusters
        && asked > count
    {
        tracing::warn!("the queries are too few or too alike for {asked} clusters, so there are {count}");
    }

    let mut tallies = vec![Tally::new(pairs.len()); count];
    tally_sample(&sample, &homes, &mut tallies);
    if !sample.whole {
        let stage = options.progress.stage("counting outcomes", sample.rows_read);
        let whole_log = Log { sources, pairs: &pairs, skip_unknown: true, examples: None };
        tally_whole_log(whole_log, &encoder, &clusters, &mut tallies, &*stage)?;
    }
    let mut statistics = Statistics::new(&tallies, shrinkage);
    if options.shrinkage.is_none() && !is_fine {
        statistics.drop_chance_leads();
    }

    let seen_offers: Vec<Offer> = offers.iter().filter(|offer| pairs.contains(&offer.pair)).cloned().collect();
    let cost_scale = match &old {
        Some(old) => old.cost_scale,
        None => highest_mean_cost(&seen_offers, &statistics.overall),
    };
    let texts = sample.rows.iter().map(|row| row.view.text.as_str());
    let profile = Profile {
        encoder: encoder.identity,
        gate: calibrate_gate(&embedded, &clusters, options)?,
        clusters,
        typical: vec![Vec::new(); count],
        words: labels::shared_words(texts.zip(homes), count),
        pairs: seen_offers,
        statistics,
        cost_scale,
        scale_context: Some(old.as_ref().map_or(0.0, Profile::context_in_scale)),
        runs_examples: options.examples.is_some(),
        recommended: old.as_ref().and_then(|old| old.recommended),
        tasks: old.as_ref().and_then(|old| old.tasks.clone()),
        policy: old.and_then(|old| old.policy),
    };
    Ok((profile, comparison))
}

/// Each query's cluster by its text, among up to `count`. The queries come in random order.
pub fn clusters_of(views: &[&View], count: usize, encoder: &Encoder, options: &FitOptions) -> Result<Vec<usize>> {
    let embedded = EmbeddedRows::of_views(views, encoder, options.progress)?;
    let centroids = kmeans::centroids(embedded.points(), count, options.seed)?;
    Ok(embedded.points().map(|point| Placement::new(&dot_rows(&centroids, point), 1).cluster()).collect())
}

/// The pairs that have outcomes. The sample is renumbered to match.
fn keep_seen_pairs(offered: &[Pair], sample: &mut Sample) -> Result<Vec<Pair>> {
    let (seen, unseen): (Vec<usize>, Vec<usize>) = (0..offered.len()).partition(|pair| sample.seen[*pair]);
    if seen.len() > MAX_PAIRS {
        return Err(Error::Refused(format!("the log has {} pairs, and the limit is {MAX_PAIRS}", seen.len())));
    }
    if !unseen.is_empty() {
        let names: Vec<_> = unseen.iter().map(|pair| offered[*pair].to_string()).collect();
        let names = shorten(&names.join(", "), PAIR_LIST_BYTES);
        tracing::warn!("these pairs have no outcomes, and will not be chosen: {names}");
    }
    for row in &mut sample.rows {
        for outcome in &mut row.outcomes {
            outcome.pair = seen.partition_point(|pair| *pair < outcome.pair);
        }
    }
    Ok(seen.into_iter().map(|pair| offered[pair].clone()).collect())
}

/// Agreement always comes from the sample, in which a query's outcomes are joined. The outcomes themselves come from it
/// only if it is the whole log.
fn tally_sample(sample: &Sample, homes: &[usize], tallies: &mut [Tally]) {
    let mut counted = HashSet::default();
    for (row, home) in sample.rows.iter().zip(homes) {
        let tally = &mut tallies[*home];
        tally.add_agreement(row);
        if sample.whole {
            let new_query = counted.insert(row.hash);
            tally.add_outcomes(row, new_query);
        }
    }
}

/// Reads the logs again, for the outcomes that the sample had no room for.
fn tally_whole_log(
    log: Log,
    encoder: &Encoder,
    clusters: &Clusters,
    tallies: &mut [Tally],
    stage: &dyn Stage,
) -> Result<()> {
    let cluster_of = |row: &Row| {
        let embedding = encoder.embed(&row.view.text)?;
        Ok(clusters.place(embedding.vector, row.view.has_image, clusters.kind_of(&row.view)).cluster())
    };
    let mut counted = HashSet::default();
    let mut tally_batch = |rows: Vec<Row>| {
        let row_clusters: Vec<usize> = rows.par_iter().map(cluster_of).collect::<Result<_>>()?;
        for (row, cluster) in rows.iter().zip(row_clusters) {
            let new_query = counted.insert(row.hash);
            tallies[cluster].add_outcomes(row, new_query);
        }
        stage.advance(rows.len());
        Ok(())
    };
    // The first reading gave the warnings.
    let silence = tracing::subscriber::NoSubscriber::new();
    tracing::subscriber::with_default(silence, || log.stream(&mut tally_batch))
}

/// Of the questions without their context, which each request brings to the scale itself.
fn highest_mean_cost(offers: &[Offer], overall: &GroupStats) -> f64 {
    let tokens = f64::from(overall.length - overall.context);
    let bare = |cell: &PairStats| PairStats { cached: (cell.cached - overall.context).max(0.0), ..*cell };
    let costs = overall.cells.iter().zip(offers).map(|(cell, offer)| bare(cell).cost(&offer.prices, tokens));
    costs.filter(|cost| cost.is_normal()).reduce(f64::max).unwrap_or(COST_SCALE_WHEN_FREE)
}

/// Each query is measured against centroids that were fitted without it, as a new query would be.
fn calibrate_gate(embedded: &EmbeddedRows, clusters: &Clusters, options: &FitOptions) -> Result<Gate> {
    let mut seen = HashSet::default();
    let mut distinct = Vec::new();
    for (row, embedding) in embedded.rows.iter().zip(&embedded.embeddings) {
        if seen.insert((&row.view.text, row.view.has_image)) {
            distinct.push((embedding, clusters.kind_of(&row.view)));
        }
    }
    if distinct.len() < FEWEST_QUERIES {
        tracing::warn!(
            "with under {FEWEST_QUERIES} distinct queries the gate is off, and every query counts as familiar"
        );
        return Ok(Gate::fit(&[], options.false_alarms));
    }

    let mut held_out = Vec::new();
    for fold in 0..FOLDS {
        let mut inside = Vec::new();
        let mut outside = Vec::new();
        for (at, (embedding, kind)) in distinct.iter().enumerate() {
            if at % FOLDS == fold {
                inside.push(*embedding);
            } else {
                outside.push((embedding.vector.as_slice(), *kind));
            }
        }
        let (centroids, _kinds) = kmeans::centroids_by_kind(&outside, clusters.centroids().len(), options.seed)?;
        for embedding in inside {
            let placement = Placement::new(&dot_rows(&centroids, &embedding.vector), 1);
            held_out.push(HeldOutQuery { tokens: &embedding.tokens, similarity: placement.similarity });
        }
    }
    Ok(Gate::fit(&held_out, options.false_alarms))
}
