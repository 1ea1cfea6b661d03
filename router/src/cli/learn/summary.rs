//! What came of `learn`, for people and as JSON.

use atlas_router_core::Pair;
use atlas_router_offline::{
    eval::Gain,
    figures::{self, dollars, dollars_for_1000, percent},
    learn::{Assessment, Gathered, Learned, Live, TenantRules, Verdict},
};
use serde_json::{Value, json};
use std::path::Path;

pub(super) struct Summary<'a> {
    pub learned: &'a Learned,
    pub profile: &'a Path,
    pub log: &'a Path,
    pub live: &'a Live,
    pub was_to_publish: bool,
    pub published_version: Option<u64>,
}

impl Summary<'_> {
    pub fn as_json(&self) -> Value {
        let Learned { gathered, profile, policy, inflation, assessment, .. } = self.learned;
        let mut json = json!(gathered);
        json["has_policy"] = profile.policy.is_some().into();
        json["policy"] = json!(policy);
        json["inflation"] = json!(inflation);
        json["advice"] = json!(assessment.advice.as_ref().ok());
        json["gain"] = json!(assessment.verdict.gain());
        json["verdict"] = self.verdict().into();
        json["evaluation"] = json!(assessment.evaluation);
        json
    }

    pub fn in_words(&self) -> String {
        let Assessment { evaluation, advice, .. } = &self.learned.assessment;
        let mut paragraphs = Vec::new();
        paragraphs.extend(advice.iter().map(|advice| figures::advice_in_words(advice).join("\n")));
        paragraphs.extend(figures::caveats(evaluation));
        let mut lines = vec![self.collection()];
        lines.extend(self.learned.notes());
        lines.push(format!("Wrote {}. It was tried on {} queries.", self.profile.display(), evaluation.queries));
        lines.push(self.verdict());
        lines.extend(self.tenants_with_own_settings());
        paragraphs.push(lines.join("\n"));
        paragraphs.join("\n\n")
    }

    fn tenants_with_own_settings(&self) -> Option<String> {
        let has_own = |rules: &TenantRules| rules.constraints.alpha.is_some() || rules.constraints.mode.is_some();
        let names: Vec<&str> =
            self.live.tenants.iter().filter(|(_, rules)| has_own(rules)).map(|(name, _)| &**name).collect();
        Some(format!(
            "These tenants keep an alpha or a mode of their own: {}. To give one the profile's: \
             atlas-router tenant set {} --follow-profile",
            names.join(", "),
            names.first()?,
        ))
    }

    fn collection(&self) -> String {
        let Gathered { queries, new_queries, cost_usd, .. } = &self.learned.gathered;
        let (log, paid) = (self.log.display(), dollars(*cost_usd));
        match (queries, new_queries) {
            (0, _) => "Nothing was collected.".into(),
            (_, 0) => format!(
                "This run paid {paid}, and added nothing to the {queries} queries of {log}. It takes new traffic, and a \
                 --max-cost that pays for it, to learn more."
            ),
            _ => format!("This run paid {paid}, and added {new_queries} queries. {log} now has {queries} with grades."),
        }
    }

    fn verdict(&self) -> String {
        let verdict = &self.learned.assessment.verdict;
        let finding = match verdict {
            Verdict::NothingLive => "Nothing is live to compare it with.".into(),
            Verdict::Lacks(pairs) => format!(
                "It has no outcomes of {}, which some requests or tenants cannot do without: learn from queries that \
                 those can take.",
                Vec::from_iter(pairs.iter().map(Pair::to_string)).join(", ")
            ),
            Verdict::Incomparable(error) => format!("It cannot be compared with what is live: {error:#}."),
            Verdict::OverDefaultModel(_, applied) if applied.is_bargain() => {
                "At the settings that will apply, it costs less than what is live, for about the same accuracy.".into()
            }
            Verdict::OverDefaultModel(gain, _) => gain_in_words(*gain),
            Verdict::OverProfile(gain, [live, new]) => format!(
                "On the held-out queries, accuracy goes from the live profile's {} to {}, and the cost of 1,000 from {} to {}. {}",
                percent(live.accuracy),
                percent(new.accuracy),
                dollars_for_1000(live.cost),
                dollars_for_1000(new.cost),
                gain_in_words(*gain),
            ),
        };
        match self.published_version {
            Some(version) => format!("{finding} Published version {version}, for every tenant."),
            None if self.was_to_publish => format!("{finding} So it was not published."),
            None => finding,
        }
    }
}

fn gain_in_words(gain: Gain) -> String {
    format!(
        "At the settings that will apply, it shows {} gain over what is live: {:+.4} of utility, give or take {:.4}.",
        if gain.is_clear() { "a" } else { "no clear" },
        gain.utility,
        gain.standard_error,
    )
}
