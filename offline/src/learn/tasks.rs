//! From agents' whole tasks to what is known of each model. No step is ever replayed.

use atlas_router_profiler::{
    log::{Outcome, Record, WholeTask},
    tasks::{Moments, TaskProfile, TaskStats},
};
use std::collections::{BTreeMap, HashSet};

/// Of a model's latest tasks. They give its success to about a point, and more would only hide a slow change.
const MOST_TASKS: usize = 2000;
/// The fewest of the latest tasks that are tried against the earlier ones for a change. It is doubled from there.
const FEWEST_SINCE_CHANGE: usize = 40;
/// The standard errors that show a change. The test is made at several lengths on every run, so it is strict.
const CLEAR_CHANGE: f64 = 3.5;

/// `tasks` are in the order in which they began. `default_tenant` owns those that name none.
pub fn task_profile(tasks: &[Record], default_tenant: &str) -> TaskProfile {
    let mut by_model: BTreeMap<[&str; 3], Vec<Sample>> = BTreeMap::new();
    let mut ids = HashSet::new();
    for record in tasks.iter().rev().filter(|record| record.id.as_ref().is_none_or(|id| ids.insert(id))) {
        if let (Some(task), Some(outcome), Some(weight)) = (&record.whole_task, record.outcomes.first(), weight(record))
        {
            let tenant = record.tenant.as_deref().unwrap_or(default_tenant);
            by_model.entry([tenant, &task.named, &outcome.model]).or_default().push(Sample { task, outcome, weight });
        }
    }
    let mut profile = TaskProfile::default();
    for ([tenant, named, model], samples) in by_model {
        let costs: Vec<_> = samples.iter().map(|sample| (sample.task.cost_usd, sample.weight)).collect();
        let stats = TaskStats { score: since_last_change(&scores(&samples)), cost_usd: since_last_change(&costs) };
        profile.evidence.entry(tenant.into()).or_default().entry(named.into()).or_default().insert(model.into(), stats);
    }
    profile
}

struct Sample<'a> {
    task: &'a WholeTask,
    outcome: &'a Outcome,
    weight: f64,
}

/// With their weights.
fn scores(samples: &[Sample]) -> Vec<(f64, f64)> {
    // A judge sees only finished tasks, which would flatter a model that often gives up.
    let is_judged = samples.iter().any(|sample| sample.outcome.judge.is_some());
    let has_failed = |it: &Sample| it.task.stuck || (is_judged && it.task.unfinished && it.outcome.correct.is_none());
    let mut gradings = HashSet::new();
    let mut grade = |it: &Sample| {
        let score = it.outcome.correct.filter(|_| !has_failed(it))?;
        it.task.grading.as_ref().is_none_or(|grading| gradings.insert(grading.clone())).then_some(score.get())
    };
    let grades: Vec<Option<f64>> = samples.iter().map(&mut grade).collect();
    // Every failure is seen, and only some of the other tasks have a grade. So a failure weighs only as much as that share.
    let others = samples.iter().filter(|sample| !has_failed(sample)).count();
    let graded_share = (grades.iter().flatten().count() + 1) as f64 / (others + 1) as f64;
    let score = |(sample, grade): (&Sample, Option<f64>)| match grade {
        Some(score) => Some((score, sample.weight)),
        None => has_failed(sample).then_some((0.0, sample.weight * graded_share)),
    };
    samples.iter().zip(grades).filter_map(score).collect()
}

/// What makes a model's tasks a fair sample of all. `None` for a task that could have gone to no other model because
/// of what it asked.
pub(super) fn weight(record: &Record) -> Option<f64> {
    let outcome = record.outcomes.first().filter(|outcome| !outcome.selected)?;
    if !record.whole_task.as_ref()?.by_text {
        return Some(1.0);
    }
    outcome.probability.filter(|chance| 0.0 < *chance && *chance < 1.0).map(f64::recip)
}

/// A model may change behind its name, or the work may. What came before that says nothing of today.
fn since_last_change(latest_first: &[(f64, f64)]) -> Moments {
    let values = &latest_first[..latest_first.len().min(MOST_TASKS)];
    let all = Moments::of(values);
    let mut length = FEWEST_SINCE_CHANGE;
    while length + FEWEST_SINCE_CHANGE <= values.len() {
        let [recent, earlier] = [&values[..length], &values[length..]].map(Moments::of);
        let standard_error = (all.variance * (recent.count.recip() + earlier.count.recip())).sqrt();
        if (recent.mean - earlier.mean).abs() > CLEAR_CHANGE * standard_error + f64::EPSILON.sqrt() {
            return recent;
        }
        length *= 2;
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    fn task(correct: bool, probability: f64, mut facts: Value) -> Record {
        facts["steps"] = 3.into();
        facts["cost_usd"] = 0.5.into();
        let outcome = json!({"model": "small", "correct": correct, "probability": probability});
        serde_json::from_str(&json!({"whole_task": facts, "outcomes": [outcome]}).to_string()).unwrap()
    }

    fn score(tasks: &[Record]) -> (f64, f64) {
        let Moments { count, mean, .. } = task_profile(tasks, "acme").evidence_for("acme", "").unwrap()["small"].score;
        (count, mean)
    }

    #[test]
    fn a_grade_that_tasks_share_counts_once() {
        let mut tasks = vec![task(true, 1.0, json!({"grading": "a"})); 9];
        tasks.push(task(false, 1.0, json!({"grading": "b"})));
        assert_eq!(score(&tasks), (2.0, 0.5));
    }

    #[test]
    fn stuck_tasks_fail_in_proportion_however_few_of_the_others_have_a_grade() {
        let mut tasks = Vec::from_iter((0..1000).map(|at| task(true, 1.0, json!({"stuck": at % 10 == 0}))));
        assert!((score(&tasks).1 - 0.9).abs() < 1e-9);
        for (at, task) in tasks.iter_mut().enumerate() {
            task.outcomes[0].correct.take_if(|_| at % 5 != 1);
        }
        assert!((score(&tasks).1 - 0.9).abs() < 0.002);
    }

    #[test]
    fn a_task_that_was_given_up_fails_where_a_judge_grades_the_finished_ones() {
        let mut tasks = [task(true, 1.0, json!({})), task(true, 1.0, json!({"unfinished": true}))];
        tasks[1].outcomes[0].correct = None;
        assert_eq!(score(&tasks).1, 1.0, "its caller has not said");
        tasks[0].outcomes[0].judge = Some("large".into());
        assert_eq!(score(&tasks).1, 0.5);
    }

    #[test]
    fn tasks_that_were_chosen_by_their_text_are_weighted_back_to_a_fair_sample() {
        let by_text = |correct, probability| task(correct, probability, json!({"by_text": true}));
        let mut tasks = vec![by_text(true, 0.75); 3];
        tasks.extend([by_text(false, 0.25), by_text(true, 1.0)]);
        assert!((score(&tasks).1 - 0.5).abs() < 1e-9);
    }

    #[test]
    fn a_model_that_gets_worse_is_known_by_its_latest_tasks() {
        let of_four = |done: usize, count| (0..count).map(move |at| task(at % 4 < done, 1.0, json!({})));
        assert_eq!(score(&Vec::from_iter(of_four(3, 1000))), (1000.0, 0.75));
        assert_eq!(score(&Vec::from_iter(of_four(3, 1000).chain(of_four(2, 100)))).1, 0.5);
    }
}
