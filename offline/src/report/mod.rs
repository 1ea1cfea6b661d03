//! An evaluation as one page that needs no other file.

mod map;
mod plots;

use crate::{
    eval::{Anchors, Evaluation},
    figures::{self, dollars, percent},
    overview::{Cluster, Overview},
};
use anyhow::Context;
use atlas_router_profiler::Profile;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use plots::colour;

pub fn page(profile: &Profile, evaluation: &Evaluation) -> anyhow::Result<String> {
    let overview = Overview::of(profile);
    let anchors = Anchors::of(&evaluation.baselines.points()).context("there are no single pairs")?;
    let training = profile.policy.as_ref().map(|policy| &policy.training).filter(|training| training.len() > 1);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "What routing saves" }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { "What routing saves" }
                p.lead { (verdict(evaluation, anchors)) }
                @for caveat in figures::caveats(evaluation) { p { (caveat) } }
                figure { (PreEscaped(plots::cost_and_accuracy(evaluation, anchors)?)) }
                (table(figures::ROUTER_COLUMNS, figures::router_rows(evaluation)))
                p.note {
                    "The score is the mean accuracy over budgets from the cheapest pair's cost to the best pair's. Cost at \
                     parity is what it takes to come within one point of the best pair, as a share of that pair's cost. The \
                     oracle knows every outcome in advance. Queries that the profile was made from would flatter it."
                }
                (table(figures::PAIR_COLUMNS, figures::pair_rows(evaluation)))
                h2 { "The kinds of query" }
                p { "Each circle is a cluster. Similar ones lie close together, and larger ones hold more queries." }
                figure { (PreEscaped(plots::cluster_map(&map::positions(profile), &overview)?)) }
                h2 { "Which pair wins where" }
                p { "Each bar runs from alpha 0 (the best answer) to alpha 1 (the cheapest). Its middle is alpha 0.1." }
                (winners(&overview))
                @if let Some(training) = training {
                    h2 { "How the policy was trained" }
                    figure { (PreEscaped(plots::training(training)?)) }
                }
            }
        }
    };
    Ok(page.into_string())
}

fn verdict(evaluation: &Evaluation, Anchors { best, .. }: Anchors) -> String {
    let name = evaluation.baselines.pairs.iter().find(|pair| pair.point == best).map_or("", |pair| &pair.name);
    let (share, price) = (evaluation.headline.summary.cost_at_parity, 1000.0 * best.cost);
    let outcome = match share {
        ..1.0 => format!(
            "comes within one point of it for {}: a saving of {:.0}%",
            dollars(share * price),
            100.0 * (1.0 - share)
        ),
        f64::INFINITY => "does not come within one point of it".into(),
        _ => "saves nothing at that accuracy".into(),
    };
    format!(
        "On {} queries, the best single pair, {name}, is right {} of the time at {} for 1,000. Routing in the mode {} {outcome}.",
        evaluation.queries,
        percent(best.accuracy),
        dollars(price),
        evaluation.headline.mode.label(),
    )
}

fn table<const N: usize>(columns: [&str; N], rows: Vec<[String; N]>) -> Markup {
    html! {
        table {
            tr { @for column in columns { th { (column) } } }
            @for row in rows { tr { @for cell in row { td { (cell) } } } }
        }
    }
}

fn winners(overview: &Overview) -> Markup {
    let mut names: Vec<&str> =
        overview.clusters.iter().flat_map(|cluster| &cluster.winners).map(|winner| &*winner.pair.name).collect();
    names.sort();
    names.dedup();
    let paint = |name: &str| {
        let plotters::style::RGBColor(red, green, blue) = colour(names.partition_point(|other| *other < name));
        format!("background: rgb({red} {green} {blue})")
    };
    let bar = |cluster: &Cluster| {
        let place = |alpha: f64| 100.0 * alpha.powf(2_f64.log10());
        let starts: Vec<_> =
            cluster.winners.iter().map(|winner| place(winner.from_alpha.get())).chain([100.0]).collect();
        html! {
            @for (winner, span) in cluster.winners.iter().zip(starts.windows(2)) {
                span style=(format!("{}; width: {:.1}%", paint(&winner.pair.name), span[1] - span[0]))
                    title=(format!("{} from alpha {}: {} right", winner.pair.name, winner.from_alpha, percent(winner.pair.accuracy))) {}
            }
        }
    };
    html! {
        p.legend { @for name in &names { span { i style=(paint(name)) {} (name) } } }
        table {
            tr { th { "cluster" } th { "queries" } th { "typical queries" } th { "winner as alpha rises" } }
            @for cluster in &overview.clusters {
                tr {
                    td { (cluster.cluster) }
                    td { (cluster.size) }
                    td.queries { @for query in cluster.typical.iter().take(2) { div title=(query) { (query) } } }
                    td { div.bar { (bar(cluster)) } }
                }
            }
        }
    }
}
