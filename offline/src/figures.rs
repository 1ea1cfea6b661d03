//! Numbers as the terminal and the report show them.

use crate::eval::{Evaluation, Summary};

/// To three significant digits, since prices span many orders of magnitude.
pub fn dollars(amount: f64) -> String {
    let decimals = if amount > 0.0 { (2.0 - amount.log10().floor()).clamp(2.0, 9.0) as usize } else { 2 };
    format!("${amount:.decimals$}")
}

pub fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

pub const ROUTER_COLUMNS: [&str; 5] =
    ["router", "score (90% interval)", "cost at parity", "paths", "calibration error"];
pub const PAIR_COLUMNS: [&str; 3] = ["single pair", "accuracy (90% interval)", "cost of 1,000"];

pub fn router_rows(evaluation: &Evaluation) -> Vec<[String; 5]> {
    let row = |name: &str, summary: &Summary, paths, calibration| {
        let Summary { score, score_interval: [low, high], cost_at_parity, cost_at_parity_interval } = summary;
        let share = |share: f64| if share.is_finite() { format!("{share:.2}") } else { "never".into() };
        let parity = format!("{} ({})", share(*cost_at_parity), cost_at_parity_interval.map(share).join(" to "));
        [name.into(), format!("{score:.1} ({low:.1} to {high:.1})"), parity, paths, calibration]
    };
    let modes = evaluation.modes.iter().map(|result| {
        let paths = result.paths.iter().filter(|(_, share)| **share > 0.0);
        let paths: Vec<_> = paths.map(|(path, share)| format!("{path} {}", percent(*share))).collect();
        row(result.mode.label(), &result.summary, paths.join(", "), format!("{:.3}", result.calibration_error))
    });
    let baselines = [
        ("best mix of single pairs", Some(&evaluation.baselines.best_mix)),
        ("oracle", evaluation.baselines.oracle.as_ref()),
    ];
    let baselines =
        baselines.into_iter().filter_map(|(name, summary)| Some(row(name, summary?, String::new(), String::new())));
    modes.chain(baselines).collect()
}

pub fn pair_rows(evaluation: &Evaluation) -> Vec<[String; 3]> {
    let rows = evaluation.baselines.pairs.iter().map(|pair| {
        let accuracy =
            format!("{} ({})", percent(pair.point.accuracy), pair.accuracy_interval.map(percent).join(" to "));
        [pair.name.clone(), accuracy, dollars(1000.0 * pair.point.cost)]
    });
    rows.collect()
}

/// What a reader must know about outcomes that the log lacks.
pub fn caveats(evaluation: &Evaluation) -> Vec<String> {
    let incomplete = evaluation.modes.iter().filter(|result| result.coverage < 1.0);
    let caveats = incomplete.map(|result| {
        let (mode, lacking) = (result.mode.label(), percent(1.0 - result.coverage));
        let remedy =
            if result.weighted { "the rest are weighted by their probabilities" } else { "those are left out" };
        format!("In the mode {mode}, the log lacks a chosen pair's outcome for up to {lacking} of queries: {remedy}.")
    });
    caveats.collect()
}
