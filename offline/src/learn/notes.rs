//! What a run of `learn` left out or could not do, for its summary and its report.

use super::{Learned, LeftOut, PolicySource};
use crate::figures::percent;
use atlas_router_core::{Mode, Pair};

impl Learned {
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if let Err(cause) = &self.assessment.advice {
            notes.push(format!(
                "No saving can be stated, and tenants keep the alpha and the mode that they have: {cause:#}."
            ));
        }
        if let Some(recommended) = self.profile.recommended.filter(|recommended| recommended.mode == Mode::Policy) {
            let wait = recommended.policy_wait_ms.map_or(String::new(), |wait| format!(" under {wait:.0} ms"));
            notes.push(format!(
                "Steps of tool loops, calls of Decide and requests with a limit on latency{wait} get the mode auto at alpha {}.",
                recommended.quick_alpha
            ));
        }
        if self.inflation.answers > 0 && self.assessment.evaluation.by_consensus > 0.0 {
            let answers = self.inflation.answers;
            let [expected, right] =
                [self.inflation.expected, self.inflation.right].map(|sum| percent(sum / answers as f64));
            notes.push(format!(
                "Where the models disagree, {answers} answers also have a reference, a judge's verdict or a caller's grade. \
                 By agreement {expected} of them are right, and by those grades {right}. The rest are corrected by that."
            ));
        }
        if self.named > 0 {
            notes.push(format!(
                "{} of the requests name a model, and save nothing until they ask for `auto`, or their tenant has --route-named.",
                self.named
            ));
        }
        match &self.policy {
            PolicySource::Trained => {}
            PolicySource::Kept { cause } => notes.push(format!("The live profile's policy was kept, since {cause}.")),
            PolicySource::None { cause } => notes.push(format!("The profile has no policy, since {cause}.")),
        }
        for LeftOut { queries, cause } in &self.gathered.left_out {
            let subject = if *queries == 1 { "1 query is".into() } else { format!("{queries} queries are") };
            notes.push(format!("{subject} left out, since {cause}."));
        }
        if !self.gathered.dropped.is_empty() {
            let names: Vec<String> = self.gathered.dropped.iter().map(Pair::to_string).collect();
            notes.push(format!("Clearly beaten at every alpha, and left out of the profile: {}.", names.join(", ")));
        }
        notes
    }
}
