//! What came of `learn`, for people and as JSON.

use atlas_router_core::{Alpha, Pair};
use atlas_router_offline::{
    figures::{self, dollars},
    learn::{Gathered, Learned},
};
use serde_json::{Value, json};
use std::path::Path;

pub(super) struct Summary<'a> {
    pub learned: &'a Learned,
    pub profile: &'a Path,
    pub log: &'a Path,
    /// Those of the tenants.
    pub alphas: &'a [Alpha],
    pub was_to_publish: bool,
    pub published_version: Option<u64>,
}

impl Summary<'_> {
    pub fn as_json(&self) -> Value {
        let Learned { gathered, profile, evaluation, advice, gain } = self.learned;
        let mut json = json!(gathered);
        json["has_policy"] = profile.policy.is_some().into();
        json["advice"] = json!(advice);
        json["gain"] = json!(gain.iter().flatten().next());
        json["published"] = self.published_version.is_some().into();
        json["version"] = json!(self.published_version);
        json["evaluation"] = json!(evaluation);
        json
    }

    pub fn in_words(&self) -> String {
        let Learned { profile, evaluation, advice, .. } = self.learned;
        let mut paragraphs = Vec::new();
        paragraphs.extend(advice.as_ref().map(|advice| figures::advice_in_words(advice).join("\n")));
        paragraphs.extend(figures::caveats(evaluation));
        let mut lines = vec![self.collection()];
        let policy = if profile.policy.is_some() {
            ""
        } else {
            " It has no policy, since too few grades are by a reference or a --judge."
        };
        lines.push(format!(
            "Wrote {}, and tried it on {} held-out queries.{policy}",
            self.profile.display(),
            evaluation.queries
        ));
        lines.push(self.verdict());
        lines.extend(self.next_step());
        paragraphs.push(lines.join("\n"));
        paragraphs.join("\n\n")
    }

    fn next_step(&self) -> Option<String> {
        let advice = self.learned.advice.as_ref()?;
        let command = format!("atlas-router tenant set default --alpha {}", advice.alpha);
        if self.published_version.is_some() {
            return Some(format!("Tenants keep their alphas. To take the advice: {command}"));
        }
        let may_gain_there = advice.saved_usd_for_1000 > 0.0 && self.alphas.iter().any(|alpha| *alpha != advice.alpha);
        (self.was_to_publish && may_gain_there).then(|| {
            format!("To have it judged at the alpha above, run `{command}`, and then this again. It pays only for what is new.")
        })
    }

    fn collection(&self) -> String {
        let Gathered { queries, new_queries, cost_usd, dropped, .. } = &self.learned.gathered;
        if *queries == 0 {
            return "Nothing was collected.".into();
        }
        let log = self.log.display();
        let mut text =
            format!("This run paid {}, and added {new_queries} queries. {log} now has {queries}.", dollars(*cost_usd));
        if !dropped.is_empty() {
            let names: Vec<String> = dropped.iter().map(Pair::to_string).collect();
            text += &format!("\nClearly beaten at every alpha, and left out of the profile: {}.", names.join(", "));
        }
        text
    }

    fn verdict(&self) -> String {
        let mut alphas: Vec<String> = self.alphas.iter().map(Alpha::to_string).collect();
        alphas.sort();
        alphas.dedup();
        let finding = match &self.learned.gain {
            None => "Nothing is live to compare it with.".into(),
            Some(Err(error)) => format!("It cannot be compared with what is live: {error:#}."),
            Some(Ok(gain)) => format!(
                "At alpha {}, it shows {} gain over what is live: {:+.4} of utility, give or take {:.4}.",
                alphas.join(", "),
                if gain.is_clear() { "a" } else { "no clear" },
                gain.utility,
                gain.standard_error,
            ),
        };
        match self.published_version {
            Some(version) => format!("{finding} Published version {version}."),
            None if self.was_to_publish => format!("{finding} So it was not published."),
            None => finding,
        }
    }
}
