//! Choosing between the static encoder and the transformer by their held-out errors.

use super::{
    embedded::EmbeddedRows,
    options::FitOptions,
    search::{Clustering, best_clustering},
};
use crate::{
    Result,
    encoder::{Encoder, EncoderName},
    log::Row,
};
use serde::Serialize;

/// The transformer is slow, so the two are compared on no more queries than this.
const COMPARISON_QUERIES: usize = 2000;
/// A gain of fewer standard errors may be chance.
const LEAST_STANDARD_ERRORS: f64 = 2.0;
/// A gain of a smaller share of the error is not worth the transformer's time.
const LEAST_RELATIVE_GAIN: f64 = 0.03;

/// An encoder's held-out squared error in predicting which pairs do better.
#[derive(Debug, Serialize)]
pub struct EncoderError {
    pub encoder: String,
    pub error: f64,
}

/// The static encoder, unless the transformer, which is hundreds of times slower, is clearly better.
pub(super) fn choose_encoder(rows: &[Row], pairs: usize, options: &FitOptions) -> Result<(Encoder, Vec<EncoderError>)> {
    let fast = Encoder::load(&EncoderName::default_static(), options.fetch)?;
    let slow = match Encoder::load(&EncoderName::default_transformer(), options.fetch) {
        Ok(slow) => slow,
        Err(error) => {
            tracing::warn!("the static encoder is taken without a comparison: {error}");
            return Ok((fast, Vec::new()));
        }
    };
    let rows = &rows[..rows.len().min(COMPARISON_QUERIES)];
    let by_fast = best_clustering(&EmbeddedRows::new(rows, &fast, options.progress)?, pairs, options)?;
    let by_slow = best_clustering(&EmbeddedRows::new(rows, &slow, options.progress)?, pairs, options)?;
    let comparison = vec![
        EncoderError { encoder: "static".into(), error: by_fast.mean_error() },
        EncoderError { encoder: "transformer".into(), error: by_slow.mean_error() },
    ];
    let chosen = if is_clearly_better(&by_slow, &by_fast) { slow } else { fast };
    Ok((chosen, comparison))
}

/// A paired test, since both were scored on the same rows.
fn is_clearly_better(candidate: &Clustering, baseline: &Clustering) -> bool {
    let gain = baseline.mean_error() - candidate.mean_error();
    let mut squared_deviations = 0.0;
    for (baseline_error, candidate_error) in baseline.errors.iter().zip(&candidate.errors) {
        squared_deviations += (baseline_error - candidate_error - gain).powi(2);
    }
    let noise = LEAST_STANDARD_ERRORS * squared_deviations.sqrt() / baseline.errors.len() as f64;
    gain > noise && gain > LEAST_RELATIVE_GAIN * baseline.mean_error()
}
