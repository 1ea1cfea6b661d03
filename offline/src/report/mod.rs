//! An evaluation as one page that needs no other file.

mod canvas;
mod map;
mod plots;

use crate::{
    eval::{Advice, Anchors, Evaluation},
    figures::{self, percent},
    overview::{ClusterOverview, Overview},
};
use atlas_router_profiler::Profile;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use plotters::style::RGBColor;

/// `notes` say what the run that made the profile left out or could not do.
pub fn page(
    profile: &Profile,
    evaluation: &Evaluation,
    advice: Option<&Advice>,
    notes: &[String],
) -> anyhow::Result<String> {
    let overview = Overview::of(profile);
    let anchors = Anchors::of(&evaluation.baselines.points());
    let lead = advice.map(figures::advice_in_words);
    // It takes two points to draw a line.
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
                @if let Some([decision, reasons]) = lead {
                    p.lead { (decision) }
                    p { (reasons) }
                }
                @for note in figures::caveats(evaluation).iter().chain(notes) { p { (note) } }
                @if let Some((anchors, advice)) = anchors.zip(advice) {
                    figure { (PreEscaped(plots::cost_and_accuracy(evaluation, anchors, advice)?)) }
                    p.note {
                        "The figures are from " (evaluation.queries) " queries. The alpha was chosen on the same ones, to come \
                         within one point of " (advice.against.name) ", so expect a little less accuracy on others."
                    }
                }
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

fn table<const N: usize>(columns: [&str; N], rows: Vec<[String; N]>) -> Markup {
    html! {
        table {
            tr { @for column in columns { th { (column) } } }
            @for row in rows { tr { @for cell in row { td { (cell) } } } }
        }
    }
}

fn winners(overview: &Overview) -> Markup {
    let names = winner_names(overview);
    html! {
        p.legend { @for name in &names { span { i style=(background(name, &names)) {} (name) } } }
        table {
            tr { th { "cluster" } th { "queries" } th { "common words" } th { "winner as alpha rises" } }
            @for cluster in &overview.clusters {
                tr {
                    td { (cluster.cluster) }
                    td { (cluster.size) }
                    td.queries { div { (cluster.typical.join(", ")) } }
                    td { div.bar { @for segment in segments(cluster, &names) { (segment) } } }
                }
            }
        }
    }
}

/// The pairs that win anywhere, sorted.
fn winner_names(overview: &Overview) -> Vec<&str> {
    let mut names = Vec::new();
    for cluster in &overview.clusters {
        for winner in &cluster.winners {
            names.push(winner.pair.name.as_str());
        }
    }
    names.sort();
    names.dedup();
    names
}

/// The CSS that gives a pair its colour, by its place among `names`.
fn background(name: &str, names: &[&str]) -> String {
    let index = names.partition_point(|other| *other < name);
    let RGBColor(red, green, blue) = canvas::colour(index);
    format!("background: rgb({red} {green} {blue})")
}

/// The parts of a cluster's bar: one for each winner, as wide as its range of alpha.
fn segments(cluster: &ClusterOverview, names: &[&str]) -> Vec<Markup> {
    let mut segments = Vec::new();
    for (at, winner) in cluster.winners.iter().enumerate() {
        let to_alpha = cluster.winners.get(at + 1).map_or(1.0, |next| next.from_alpha.get());
        let width = percent_along_bar(to_alpha) - percent_along_bar(winner.from_alpha.get());
        let pair = &winner.pair;
        let style = format!("{}; width: {width:.1}%", background(&pair.name, names));
        let title = format!("{} from alpha {}: {} right", pair.name, winner.from_alpha, percent(pair.accuracy));
        segments.push(html! { span style=(style) title=(title) {} });
    }
    segments
}

/// The power puts alpha 0.1 in the middle.
fn percent_along_bar(alpha: f64) -> f64 {
    100.0 * alpha.powf(2_f64.log10())
}
