//! What routing did, measured against a control group that was drawn at random by conversation.

use crate::{
    eval::{Interval, REACH},
    figures::percent,
};

/// With fewer conversations in a group, a few dear tasks decide its mean, and the interval is not to be trusted.
const FEWEST_CONVERSATIONS: f64 = 30.0;
/// So few conversations for many tasks suggest that a whole app has one name for its session.
const SUSPICIOUSLY_FEW: f64 = 3.0;
/// Half the width of an interval that is of use: of the saving, and of the change in score.
const USEFUL_SAVING: f64 = 0.1;
const USEFUL_SCORE_CHANGE: f64 = 0.03;
/// One group is graded far more often than the other if the ratio is past this, and luck cannot explain it.
const UNEVEN_GRADING: f64 = 1.25;
const BEYOND_LUCK: f64 = 3.0;

/// Sums over the conversations of a group. In each, `x` counts tasks and `y` adds up what is measured of them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sums {
    /// Those in which `x` is above 0.
    pub conversations: f64,
    /// Without the weights that `x` and `y` have.
    pub tasks: f64,
    pub x: f64,
    pub y: f64,
    pub xx: f64,
    pub xy: f64,
    pub yy: f64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Group {
    pub cost: Sums,
    /// Of the tasks that have a grade.
    pub score: Sums,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Trial {
    pub control: Group,
    pub routed: Group,
    /// Both groups were drawn from the same traffic at the same time.
    pub is_randomised: bool,
}

impl Sums {
    /// For a task.
    pub fn mean(&self) -> Option<f64> {
        (self.x > 0.0).then(|| self.y / self.x)
    }

    /// The mean and its variance, with each conversation as one observation.
    fn estimate(&self) -> Option<(f64, f64)> {
        let mean = self.mean().filter(|_| self.conversations >= 2.0)?;
        let residuals = (self.yy - 2.0 * mean * self.xy + mean * mean * self.xx).max(0.0);
        Some((mean, residuals / (self.x * self.x) * self.conversations / (self.conversations - 1.0)))
    }
}

impl Trial {
    pub fn saving(&self) -> Option<Interval> {
        let (control, control_variance) = self.control.cost.estimate().filter(|(usd, _)| *usd > 0.0)?;
        let (routed, routed_variance) = self.routed.cost.estimate()?;
        // Costs are skewed, and the logarithm of their ratio is nearer to normal than the ratio is.
        let relative_variance =
            control_variance / control.powi(2) + routed_variance / routed.powi(2).max(f64::MIN_POSITIVE);
        let factor = (student(self.control.cost, self.routed.cost) * relative_variance.sqrt()).exp();
        let ratio = routed / control;
        Some(Interval { mean: 1.0 - ratio, low: 1.0 - ratio * factor, high: 1.0 - ratio / factor })
    }

    pub fn score_change(&self) -> Option<Interval> {
        let estimate = |sums: Sums| {
            let (mean, variance) = sums.estimate()?;
            // Grades that are all the same do not show that the next one will be.
            Some((mean, variance.max(sums.conversations.powi(-2))))
        };
        let (control, control_variance) = estimate(self.control.score)?;
        let (routed, routed_variance) = estimate(self.routed.score)?;
        let margin = student(self.control.score, self.routed.score) * (control_variance + routed_variance).sqrt();
        let mean = routed - control;
        Some(Interval { mean, low: (mean - margin).max(-1.0), high: (mean + margin).min(1.0) })
    }

    pub fn warnings(&self) -> Vec<String> {
        if !self.is_randomised && (self.control.cost.tasks == 0.0 || self.routed.cost.tasks == 0.0) {
            return vec![
                "There are too few tasks to compare: it takes both groups. With `tenant set NAME --control 0.1`, \
                 about 300 more conversations give a first figure."
                    .into(),
            ];
        }
        let apart = "The groups are of different times or tenants, so more than routing may set them apart: give \
                     --control a share between 0 and 1.";
        let warnings = [(!self.is_randomised).then(|| apart.into()), self.too_few_tasks(), self.too_few_grades()];
        warnings.into_iter().chain([self.uneven_grading()]).flatten().collect()
    }

    fn too_few_tasks(&self) -> Option<String> {
        let tasks = self.control.cost.tasks + self.routed.cost.tasks;
        let conversations = self.control.cost.conversations + self.routed.cost.conversations;
        if conversations <= SUSPICIOUSLY_FEW && tasks >= FEWEST_CONVERSATIONS {
            return Some(format!(
                "There are too few conversations: {tasks} tasks share {conversations}, and the draw is by conversation. \
                 Give each its own `x-atlas-session`."
            ));
        }
        let more = more_needed(self.control.cost, self.routed.cost, self.saving(), USEFUL_SAVING)?;
        Some(format!("There are too few tasks to trust the saving: it takes about {more} more."))
    }

    fn too_few_grades(&self) -> Option<String> {
        if self.control.score.tasks + self.routed.score.tasks == 0.0 {
            return Some("No task has a grade, so nothing is known of success: `feedback` gives one.".into());
        }
        let more = more_needed(self.control.score, self.routed.score, self.score_change(), USEFUL_SCORE_CHANGE)?;
        let points = 100.0 * USEFUL_SCORE_CHANGE;
        Some(format!(
            "There are too few graded tasks to know success within {points} points: it takes about {more} more."
        ))
    }

    fn uneven_grading(&self) -> Option<String> {
        let [control, routed] = [self.control, self.routed].map(|group| group.score.tasks / group.cost.tasks);
        let pooled =
            (self.control.score.tasks + self.routed.score.tasks) / (self.control.cost.tasks + self.routed.cost.tasks);
        let inverse_sizes = self.control.cost.conversations.recip() + self.routed.cost.conversations.recip();
        let is_real = (control - routed).abs() > BEYOND_LUCK * (pooled * (1.0 - pooled) * inverse_sizes).sqrt();
        (is_real && control.max(routed) > UNEVEN_GRADING * control.min(routed)).then(|| {
            format!(
                "One group is graded far more often than the other ({} of control tasks, {} of routed ones), so the \
                 change in success may only show which tasks get a grade.",
                percent(control),
                percent(routed)
            )
        })
    }
}

/// Student's t for a 95% interval, by the smaller group, from the first terms of its series.
fn student(one: Sums, other: Sums) -> f64 {
    let freedom = one.conversations.min(other.conversations) - 1.0;
    let first = (REACH.powi(3) + REACH) / 4.0;
    let second = (5.0 * REACH.powi(5) + 16.0 * REACH.powi(3) + 3.0 * REACH) / 96.0;
    let third = (3.0 * REACH.powi(7) + 19.0 * REACH.powi(5) + 17.0 * REACH.powi(3) - 15.0 * REACH) / 384.0;
    REACH + first / freedom + second / freedom.powi(2) + third / freedom.powi(3)
}

/// How many more tasks, at today's shares, would give each group enough conversations and the interval a useful width.
fn more_needed(one: Sums, other: Sums, interval: Option<Interval>, useful: f64) -> Option<f64> {
    let smaller = one.conversations.min(other.conversations);
    let for_width = interval.map_or(0.0, |Interval { low, high, .. }| ((high - low) / 2.0 / useful).powi(2));
    // Student's t shrinks as the groups grow.
    let growth = (for_width * (REACH / student(one, other)).powi(2)).max(FEWEST_CONVERSATIONS / smaller.max(1.0));
    let more = ((one.tasks + other.tasks) * (growth - 1.0)).ceil();
    // Two digits are more than is known of it.
    let unit = 10f64.powf((more.log10().floor() - 1.0).max(0.0));
    (growth > 1.0).then(|| (more / unit).ceil() * unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each conversation has a count of tasks and their sum.
    fn sums(conversations: &[(f64, f64)]) -> Sums {
        let sum = |term: fn(f64, f64) -> f64| conversations.iter().map(|(x, y)| term(*x, *y)).sum();
        let (x, y) = (sum(|x, _| x), sum(|_, y| y));
        let (xx, xy, yy) = (sum(|x, _| x * x), sum(|x, y| x * y), sum(|_, y| y * y));
        Sums { conversations: conversations.len() as f64, tasks: x, x, y, xx, xy, yy }
    }

    fn trial(control: Sums, routed: Sums) -> Trial {
        let group = |sums| Group { cost: sums, score: sums };
        Trial { control: group(control), routed: group(routed), is_randomised: true }
    }

    #[test]
    fn tasks_of_one_conversation_that_are_alike_count_as_one() {
        let change = |tasks: f64| {
            let group = sums(&[(tasks, 0.0), (tasks, tasks)].repeat(5));
            trial(group, group).score_change().unwrap().high
        };
        // Each mean has a standard error of 1/6, and tables give 2.262 for 9 degrees of freedom.
        assert!((change(1.0) - 2.262 * 2f64.sqrt() / 6.0).abs() < 1e-3, "{}", change(1.0));
        assert!((change(20.0) - change(1.0)).abs() < 1e-9);
    }

    #[test]
    fn it_says_how_many_more_tasks_it_needs_and_when_grading_is_uneven() {
        let [few, many] = [10, 1000].map(|count| sums(&vec![(1.0, 1.0); count]));
        assert_eq!(
            trial(few, many).warnings()[0],
            "There are too few tasks to trust the saving: it takes about 2100 more."
        );
        assert_eq!(trial(many, many).warnings(), [""; 0]);
        let mut uneven = trial(many, many);
        uneven.routed.score = sums(&[(1.0, 1.0); 500]);
        assert!(uneven.warnings()[0].contains("(100.0% of control tasks, 50.0% of routed ones)"));
    }
}
