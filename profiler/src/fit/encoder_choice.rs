//! Choosing among the encoders by their held-out errors.

use super::{embedded::EmbeddedRows, options::FitOptions, search::best_clustering};
use crate::{
    Result,
    encoder::{Encoder, EncoderName},
    log::Row,
};
use serde::Serialize;

/// The transformer is slow, so encoders are compared on no more queries than this.
const COMPARISON_QUERIES: usize = 2000;
/// The English table has whole words for about four fifths of English text, and for a third of French or Spanish.
const LEAST_COVERAGE: f64 = 0.5;
/// If a smaller share of the queries is covered badly, the multilingual table is not worth its download.
const LEAST_FOREIGN_SHARE: f64 = 0.1;

/// An encoder's held-out squared error in predicting which pairs do better.
#[derive(Debug, Serialize)]
pub struct EncoderError {
    pub encoder: &'static str,
    pub error: f64,
}

/// The better of the static encoders, unless the transformer, which is hundreds of times slower, is clearly better.
pub(super) fn choose_encoder(rows: &[Row], pairs: usize, options: &FitOptions) -> Result<(Encoder, Vec<EncoderError>)> {
    let rows = &rows[..rows.len().min(COMPARISON_QUERIES)];
    let mut chosen = Encoder::load(&EncoderName::default_static(), options.fetch)?;
    let foreign = rows.iter().filter(|row| coverage(&chosen, &row.view.text) < LEAST_COVERAGE).count();
    let mut names = vec![("transformer", EncoderName::default_transformer())];
    if foreign as f64 >= LEAST_FOREIGN_SHARE * rows.len() as f64 {
        names.insert(0, ("multilingual", EncoderName::multilingual()));
    }
    let mut rivals = Vec::new();
    for (label, name) in names {
        match Encoder::load(&name, options.fetch) {
            Ok(encoder) => rivals.push((label, encoder)),
            Err(error) => tracing::warn!("the {label} encoder is left out of the comparison: {error}"),
        }
    }
    if rivals.is_empty() {
        return Ok((chosen, Vec::new()));
    }

    let fit = |encoder: &Encoder| best_clustering(&EmbeddedRows::new(rows, encoder, options.progress)?, pairs, options);
    let mut best = fit(&chosen)?;
    let mut comparison = vec![EncoderError { encoder: "static", error: best.mean_error() }];
    for (label, rival) in rivals {
        let fitted = fit(&rival)?;
        comparison.push(EncoderError { encoder: label, error: fitted.mean_error() });
        let wins =
            if rival.is_slow() { fitted.is_clearly_better(&best) } else { fitted.mean_error() < best.mean_error() };
        if wins {
            (chosen, best) = (rival, fitted);
        }
    }
    Ok((chosen, comparison))
}

/// The share of the text's letters that are in words which the encoder knows whole. It is NaN if there are none.
fn coverage(encoder: &Encoder, text: &str) -> f64 {
    let words = || text.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty());
    let known_bytes: usize = words().filter(|word| encoder.knows(word)).map(str::len).sum();
    known_bytes as f64 / words().map(str::len).sum::<usize>() as f64
}
