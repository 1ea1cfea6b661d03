//! Numbers as the terminal and the report show them.

use crate::eval::{Advice, Change, CurveSummary, Evaluation, ModeResult};
use atlas_router_policy::Mode;

/// With fewer, one answer moves accuracy by more than the point that the advice may give up.
const FEWEST_QUERIES_TO_TRUST: usize = 100;
/// Shares that add up to 1 may miss it by this much.
const ROUNDING: f64 = 1e-9;
/// Cents are always shown.
const FEWEST_DECIMALS: usize = 2;
/// Keeps an amount that is next to nothing from widening its column.
const MOST_DECIMALS: usize = 9;
/// Prices span many orders of magnitude, so a fixed number of decimals would not do.
const SIGNIFICANT_DIGITS: f64 = 3.0;

pub const NO_BASELINE: &str =
    "No pair has outcomes for 95% of the log's queries, so there is nothing to compare with: `collect` makes them.";

pub fn dollars(amount: f64) -> String {
    let sign = if amount < 0.0 { "-" } else { "" };
    let amount = amount.abs();
    let mut decimals = FEWEST_DECIMALS;
    if amount > 0.0 {
        let digits_before_point = amount.log10().floor() + 1.0;
        let needed = (SIGNIFICANT_DIGITS - digits_before_point) as usize;
        decimals = needed.clamp(FEWEST_DECIMALS, MOST_DECIMALS);
    }
    format!("{sign}${amount:.decimals$}")
}

/// What 1,000 queries cost, from the cost of one.
pub fn dollars_for_1000(cost: f64) -> String {
    dollars(1000.0 * cost)
}

pub fn latency(milliseconds: Option<f64>) -> String {
    milliseconds.map_or("unknown".into(), |milliseconds| format!("{milliseconds:.0} ms"))
}

pub fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

/// As in `2 (1 to 3)`, with each number written by `show`.
pub fn with_interval(value: f64, [low, high]: [f64; 2], show: fn(f64) -> String) -> String {
    format!("{} ({} to {})", show(value), show(low), show(high))
}

/// The header of `router_rows`.
pub const ROUTER_COLUMNS: [&str; 5] =
    ["router", "score (90% interval)", "cost at parity", "paths", "calibration error"];
/// The header of `pair_rows`.
pub const PAIR_COLUMNS: [&str; 3] = ["single pair", "accuracy (90% interval)", "cost of 1,000"];

/// A row for each mode, and then for each baseline.
pub fn router_rows(evaluation: &Evaluation) -> Vec<[String; 5]> {
    let mut rows = Vec::new();
    for result in &evaluation.modes {
        rows.push([
            result.mode.label().into(),
            score(&result.summary),
            cost_at_parity(&result.summary),
            paths(result),
            format!("{:.3} on {:.0}%", result.calibration_error, 100.0 * result.with_confidence),
        ]);
    }
    rows.push(baseline_row("best mix of single pairs", &evaluation.baselines.best_mix));
    if let Some(oracle) = &evaluation.baselines.oracle {
        rows.push(baseline_row("oracle", oracle));
    }
    rows
}

/// A baseline takes no path and states no confidence.
fn baseline_row(name: &str, summary: &CurveSummary) -> [String; 5] {
    [name.into(), score(summary), cost_at_parity(summary), String::new(), String::new()]
}

fn score(summary: &CurveSummary) -> String {
    if summary.score.is_nan() {
        return "unknown".into();
    }
    with_interval(summary.score, summary.score_interval, |score| format!("{score:.1}"))
}

fn cost_at_parity(summary: &CurveSummary) -> String {
    match (summary.cost_at_parity, summary.cost_at_parity_interval) {
        (share, _) if share.is_nan() => "unknown".into(),
        (f64::INFINITY, _) => "not reached".into(),
        (share, [_, f64::INFINITY]) => format!("{share:.2} (uncertain)"),
        (share, interval) => with_interval(share, interval, |share| format!("{share:.2}")),
    }
}

fn paths(result: &ModeResult) -> String {
    let mut taken = Vec::new();
    for (path, &share) in &result.paths {
        if share > 0.0 {
            taken.push(format!("{path} {}", percent(share)));
        }
    }
    taken.join(", ")
}

pub fn pair_rows(evaluation: &Evaluation) -> Vec<[String; 3]> {
    let mut rows = Vec::new();
    for pair in &evaluation.baselines.pairs {
        let accuracy = with_interval(pair.point.accuracy, pair.accuracy_interval, percent);
        rows.push([pair.name.clone(), accuracy, dollars_for_1000(pair.point.cost)]);
    }
    rows
}

/// The saving and the change in accuracy, and then the figures behind them.
pub fn advice_in_words(advice: &Advice) -> [String; 2] {
    let Advice { setting, against, .. } = advice;
    let Change { saving, accuracy_change, .. } = setting.change;
    let role = if against.is_default { "the default model" } else { "the best single pair" };
    let effect = if saving.mean > 0.0 {
        format!("an estimated saving of {}", with_interval(saving.mean, [saving.low, saving.high], whole_percent))
    } else {
        let share = with_interval(1.0 - saving.mean, [1.0 - saving.high, 1.0 - saving.low], whole_percent);
        format!("no saving, at {share} of its cost")
    };
    let mut decision = format!(
        "Against {role}, {}, routing gives {effect}, and a change in accuracy of {} points. Use alpha {} in the mode {}.",
        against.name,
        with_interval(accuracy_change.mean, [accuracy_change.low, accuracy_change.high], points),
        setting.alpha,
        setting.mode.label(),
    );
    if advice.queries < FEWEST_QUERIES_TO_TRUST {
        decision += &format!(" This is rough, since it rests on only {} queries.", advice.queries);
    }

    let mut figures = vec![format!(
        "In brackets are 95% intervals. The router is right {} of the time, at {} for 1,000 queries, and {} {} of the time, at {}.",
        percent(setting.point.accuracy),
        dollars_for_1000(setting.point.cost),
        against.name,
        percent(against.point.accuracy),
        dollars_for_1000(against.point.cost),
    )];
    if let Some((requests, usd)) = advice.monthly_requests.zip(advice.saved_usd_a_month).filter(|_| saving.mean > 0.0) {
        figures.push(format!("That saves {} a month at {requests:.0} requests.", dollars(usd)));
    }
    figures.extend(wait_in_words(advice));
    if let Some(policy) = &advice.by_policy {
        figures.push(format!(
            "With more latency, the mode policy at alpha {} is right {} of the time, at {}.",
            policy.alpha,
            percent(policy.point.accuracy),
            dollars_for_1000(policy.point.cost),
        ));
    }
    [decision, figures.join(" ")]
}

fn whole_percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

fn points(share: f64) -> String {
    format!("{:+.1}", 100.0 * share)
}

fn wait_in_words(Advice { setting, against, .. }: &Advice) -> Option<String> {
    let mut sentences = Vec::new();
    if setting.mode == Mode::Policy {
        sentences.push(format!("The policy makes a request wait for {:.1} calls in turn, on average.", setting.rounds));
    }
    if let Some((routed, unrouted)) = setting.latency_ms.zip(against.latency_ms) {
        sentences.push(format!("The mean wait goes from {unrouted:.0} ms to {routed:.0} ms."));
    }
    (!sentences.is_empty()).then(|| sentences.join(" "))
}

/// What a reader must know about where the grades came from, and about outcomes that the log lacks.
pub fn caveats(evaluation: &Evaluation) -> Vec<String> {
    let mut caveats = Vec::new();
    if evaluation.by_consensus > 0.0 {
        caveats.push(format!(
            "The grades of {} of the queries are model-labelled, by consensus. There, accuracy is estimated from how the \
             models' answers agree, or pass their query's own checks. That cannot see a mistake that the models share, or a \
             model that alone is right.",
            percent(evaluation.by_consensus)
        ));
    }
    if evaluation.by_judge > 0.0 {
        caveats.push(format!(
            "The grades of {} of the queries are model-labelled, by a judge. There, accuracy is the judge's mean score, \
             and is only as good as the judge.",
            percent(evaluation.by_judge)
        ));
    }
    if evaluation.assumed > 0.0 {
        caveats.push(format!(
            "{} of the queries have no grades. There the default model counts as right, and any other reply as wrong.",
            percent(evaluation.assumed)
        ));
    }
    let given = 1.0 - evaluation.by_consensus - evaluation.by_judge - evaluation.assumed;
    if given > ROUNDING {
        caveats
            .push(format!("For {} of the queries, accuracy is by references, tests or given grades.", percent(given)));
    }
    if evaluation.baselines.pairs.is_empty() {
        caveats.push(NO_BASELINE.into());
    }
    for result in evaluation.modes.iter().filter(|result| !result.alphas_left_out.is_empty()) {
        caveats.push(format!(
            "In the mode {}, {} alphas are left out, since the log lacks the outcomes of the pairs that they choose. \
             `collect` runs every pair on every query.",
            result.mode.label(),
            result.alphas_left_out.len()
        ));
    }
    for result in evaluation.modes.iter().filter(|result| result.coverage < 1.0) {
        let mode = result.mode.label();
        let lacking = percent(1.0 - result.coverage);
        let remedy =
            if result.weighted { "the rest are weighted by their probabilities" } else { "those are left out" };
        caveats.push(format!(
            "In the mode {mode}, the log lacks a chosen pair's outcome for up to {lacking} of queries: {remedy}."
        ));
    }
    caveats
}
