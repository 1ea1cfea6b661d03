//! What came of `learn`, for people and as JSON.

use super::agents::Agents;
use atlas_router_core::Pair;
use atlas_router_offline::{
    eval::Gain,
    figures::{self, dollars, dollars_for_1000, percent},
    learn::{Assessment, Gathered, Learned, Lesson, Live, Publication, TenantRules, Verdict},
};
use serde_json::{Value, json};
use std::path::Path;

pub(super) struct Summary<'a> {
    pub lesson: &'a Lesson,
    pub profile: &'a Path,
    pub log: &'a Path,
    pub live: &'a Live,
    pub default_model: Option<&'a str>,
    pub was_to_publish: bool,
    pub published_version: Option<u64>,
}

/// The part on plain questions.
struct Questions<'a> {
    run: &'a Summary<'a>,
    learned: &'a Learned,
}

impl Summary<'_> {
    fn questions(&self) -> Option<Questions<'_>> {
        self.lesson.questions.as_ref().map(|learned| Questions { run: self, learned })
    }

    fn agents(&self) -> Agents<'_> {
        let Self { lesson, live, default_model, .. } = *self;
        Agents { profile: lesson.profile.tasks(), counts: &lesson.agents, live, default_model }
    }

    pub fn as_json(&self) -> Value {
        let mut json = self.questions().map_or(json!({"queries": 0}), |questions| questions.as_json());
        let paid_for_questions = self.lesson.questions.as_ref().map_or(0.0, |learned| learned.gathered.cost_usd);
        json["cost_usd"] = (paid_for_questions + self.lesson.agents.judge.cost_usd).into();
        json["published"] = self.published_version.is_some().into();
        json["version"] = json!(self.published_version);
        json["agents"] = self.agents().as_json();
        json
    }

    pub fn in_words(&self) -> String {
        let questions = self.questions().map(|questions| questions.in_words());
        let written = questions.is_none().then(|| format!("Wrote {}.", self.profile.display()));
        let published = match (&self.lesson.publication, self.published_version) {
            (Publication::Renewal(_), Some(version)) => Some(format!(
                "Published what is known of tasks as version {version}. Plain questions are routed as before."
            )),
            (Publication::Nothing, _) if self.was_to_publish && questions.is_none() => {
                Some("It has nothing new, so it was not published.".into())
            }
            _ => None,
        };
        Vec::from_iter([questions, self.agents().in_words(), written, published].into_iter().flatten()).join("\n\n")
    }
}

impl Questions<'_> {
    fn as_json(&self) -> Value {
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

    fn in_words(&self) -> String {
        let Assessment { evaluation, advice, .. } = &self.learned.assessment;
        let mut paragraphs = Vec::new();
        paragraphs.extend(advice.iter().map(|advice| figures::advice_in_words(advice).join("\n")));
        paragraphs.extend(figures::caveats(evaluation));
        let mut lines = vec![self.collection()];
        lines.extend(self.learned.notes());
        lines.push(format!("Wrote {}. It was tried on {} queries.", self.run.profile.display(), evaluation.queries));
        lines.push(self.verdict());
        lines.extend(self.tenants_with_own_settings());
        paragraphs.push(lines.join("\n"));
        paragraphs.join("\n\n")
    }

    fn tenants_with_own_settings(&self) -> Option<String> {
        let has_own = |rules: &TenantRules| rules.constraints.alpha.is_some() || rules.constraints.mode.is_some();
        let names: Vec<&str> =
            self.run.live.tenants.iter().filter(|(_, rules)| has_own(rules)).map(|(name, _)| &**name).collect();
        Some(format!(
            "These tenants keep an alpha or a mode of their own: {}. To give one the profile's: \
             atlas-router tenant set {} --follow-profile",
            names.join(", "),
            names.first()?,
        ))
    }

    fn collection(&self) -> String {
        let Gathered { queries, new_queries, cost_usd, .. } = &self.learned.gathered;
        let (log, paid) = (self.run.log.display(), dollars(*cost_usd));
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
        match self.run.published_version.filter(|_| verdict.is_worth_publishing()) {
            Some(version) => format!("{finding} Published version {version}, for every tenant."),
            None if self.run.was_to_publish => format!("{finding} So it was not published."),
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
