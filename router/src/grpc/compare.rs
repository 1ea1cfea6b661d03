//! The routed tasks against the control group, as a message.

use super::spend::day;
use crate::{control::Control, refusal::Result};
use atlas_router_offline::{compare::Group, eval::Interval};
use atlas_router_proto::v1;
use jiff::civil::{self, Date};

const MS_A_DAY: i64 = 86_400_000;

pub(super) async fn report(control: &Control, request: &v1::CompareRequest) -> Result<v1::CompareResponse> {
    let start_ms = |date: Date| date.duration_since(civil::date(1970, 1, 1)).as_millis() as i64;
    let start = start_ms(day("since", &request.since, Date::MIN)?);
    let end = start_ms(day("until", &request.until, Date::MAX)?) + MS_A_DAY;
    let trial = control.trial(&request.tenant, start..end).await?;
    Ok(v1::CompareResponse {
        control: Some(group(trial.control)),
        routed: Some(group(trial.routed)),
        saving: trial.saving().map(interval),
        score_change: trial.score_change().map(interval),
        warnings: trial.warnings(),
    })
}

fn group(Group { cost, score }: Group) -> v1::TaskGroup {
    v1::TaskGroup { tasks: cost.tasks as u64, graded: score.tasks as u64, cost_usd: cost.mean(), score: score.mean() }
}

fn interval(Interval { mean, low, high }: Interval) -> v1::Interval {
    v1::Interval { mean, low, high }
}
