//! Which model an agent's whole task is worth giving to, and which are worth trying.

use atlas_router_core::Alpha;
use atlas_router_profiler::tasks::{Evidence, Moments};
use rand::{Rng, distributions::WeightedIndex};
use std::f64::consts::PI;

/// The standard errors by which another model must lead the usual one. Luck alone does that once in ten.
const CLEAR_LEAD: f64 = 1.28;
/// With fewer graded tasks, a standard error is itself a guess.
pub const FEWEST_GRADED: f64 = 20.0;
/// What is believed of a model's score before any task: as much as two tasks would say, one done and one not.
const SCORE_PRIOR: Moments = Moments { count: 2.0, mean: 0.5, variance: 0.25 };
/// The same of its cost, as a share of the dearest model's. List prices say too little to be of use here.
const COST_PRIOR: Moments = Moments { count: 1.0, mean: 0.5, variance: 0.25 };
/// The points at which each model's belief is tried against the others'. Chances come out right to about a hundredth.
const QUANTILES: usize = 24;

/// What is believed of each of the models that could take a task. A model is known by its position among them.
pub struct Beliefs(Vec<Belief>);

struct Belief {
    score: f64,
    /// Dollars for a task, if it has had any.
    cost_usd: Option<f64>,
    has_evidence: bool,
    /// By which it gets tasks.
    shown: Utility,
    /// By which it is explored. It starts from the mean score of all models, with the weight of `FEWEST_GRADED` tasks,
    /// so that a few unlucky ones do not end a good model's trial for ever.
    hoped: Utility,
}

#[derive(Clone, Copy)]
struct Utility {
    mean: f64,
    standard_error: f64,
}

#[derive(Clone, Copy)]
pub struct TaskEstimate {
    pub score: f64,
    pub cost_usd: f64,
    pub utility: f64,
}

/// The model that gets a task.
pub struct Drawn {
    pub model: usize,
    /// That it would get the task, by being the best or by being drawn.
    pub probability: f64,
}

impl Beliefs {
    pub fn new<'a>(models: impl Iterator<Item = &'a str>, evidence: Option<&Evidence>, alpha: Alpha) -> Self {
        let costs = evidence.into_iter().flat_map(Evidence::values).map(|stats| stats.cost_usd.mean);
        let dearest = costs.reduce(f64::max).filter(|usd| *usd > 0.0).unwrap_or(1.0);
        let scores = evidence.into_iter().flat_map(Evidence::values).map(|stats| stats.score);
        let like_others =
            Moments { count: FEWEST_GRADED, mean: scores.fold(SCORE_PRIOR, Moments::with).mean, ..SCORE_PRIOR };
        let belief = |model: &str| {
            let stats = evidence.and_then(|evidence| evidence.get(model)).copied().unwrap_or_default();
            let Moments { count, mean, variance } = stats.cost_usd;
            let cost = Moments { count, mean: mean / dearest, variance: variance / dearest / dearest }.with(COST_PRIOR);
            let error = |moments: Moments| (moments.variance / moments.count).sqrt();
            let utility = |score: Moments| Utility {
                mean: alpha.utility(score.mean, cost.mean),
                standard_error: ((1.0 - alpha.get()) * error(score)).hypot(alpha.get() * error(cost)),
            };
            let score = stats.score.with(SCORE_PRIOR);
            Belief {
                score: score.mean,
                cost_usd: (count > 0.0).then_some(mean),
                has_evidence: stats.score.count.round() >= FEWEST_GRADED,
                shown: utility(score),
                hoped: utility(stats.score.with(like_others)),
            }
        };
        Self(models.map(belief).collect())
    }

    /// What is expected of a whole task, if the model has had any.
    pub fn of_task(&self, model: usize) -> Option<TaskEstimate> {
        let Belief { score, cost_usd, shown, .. } = self.0[model];
        Some(TaskEstimate { score, cost_usd: cost_usd?, utility: shown.mean })
    }

    /// Those that there is evidence on, best first.
    pub fn proven(&self) -> Vec<usize> {
        let mut models: Vec<usize> = (0..self.0.len()).filter(|model| self.0[*model].has_evidence).collect();
        models.sort_by(|a, b| self.0[*b].shown.mean.total_cmp(&self.0[*a].shown.mean));
        models
    }

    /// The `usual` model, unless there is evidence on it and on another that clearly leads it.
    pub fn best(&self, usual: usize) -> usize {
        let Belief { shown: held, has_evidence, .. } = self.0[usual];
        let leads = |model: &usize| {
            let other = self.0[*model].shown;
            other.mean - held.mean > CLEAR_LEAD * other.standard_error.hypot(held.standard_error)
        };
        self.proven().into_iter().find(|model| has_evidence && leads(model)).unwrap_or(usual)
    }

    /// `presumed` is the most accurate for all that is known otherwise, and stands until there is evidence on it.
    pub fn most_accurate(&self, presumed: usize) -> usize {
        let by_evidence = self.proven().into_iter().max_by(|a, b| self.0[*a].score.total_cmp(&self.0[*b].score));
        by_evidence.filter(|_| self.0[presumed].has_evidence).unwrap_or(presumed)
    }

    /// The share `exploration` of tasks goes to a model drawn by its chance of being the best (Thompson sampling).
    pub fn draw(&self, best: usize, exploration: f64, rng: &mut impl Rng) -> Drawn {
        let mut shares: Vec<f64> = self.chances().into_iter().map(|chance| exploration * chance).collect();
        shares[best] += 1.0 - exploration;
        match WeightedIndex::new(&shares).map(|weights| rng.sample(weights)) {
            Ok(model) => Drawn { model, probability: shares[model].min(1.0) },
            // Only a profile whose figures are not numbers comes to this.
            Err(_) => Drawn { model: best, probability: 1.0 },
        }
    }

    /// Each belief is taken as a logistic distribution, which is near the normal one and has closed forms.
    fn chances(&self) -> Vec<f64> {
        let scale = |belief: &Belief| belief.hoped.standard_error * 3f64.sqrt() / PI;
        let below = |belief: &Belief, utility: f64| 1.0 / (1.0 + ((belief.hoped.mean - utility) / scale(belief)).exp());
        let mut wins = vec![0.0; self.0.len()];
        for (model, belief) in self.0.iter().enumerate() {
            for point in 0..QUANTILES {
                let share = (point as f64 + 0.5) / QUANTILES as f64;
                let utility = belief.hoped.mean + scale(belief) * (share / (1.0 - share)).ln();
                let others = self.0.iter().enumerate().filter(|(other, _)| *other != model);
                wins[model] += others.map(|(_, other)| below(other, utility)).product::<f64>();
            }
        }
        let all: f64 = wins.iter().sum();
        wins.into_iter().map(|won| won / all).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use atlas_router_profiler::tasks::TaskStats;
    use rand::SeedableRng;
    use rand_xoshiro::Xoshiro256Plus;

    /// Each model has a count of tasks, a share of them done, and a cost.
    fn beliefs(models: &[(f64, f64, f64)]) -> Beliefs {
        let stats = |&(count, done, usd): &(f64, f64, f64)| TaskStats {
            score: Moments { count, mean: done, variance: done * (1.0 - done) },
            cost_usd: Moments { count, mean: usd, variance: usd * usd },
        };
        let evidence: Evidence = models.iter().enumerate().map(|(at, model)| (at.to_string(), stats(model))).collect();
        Beliefs::new(evidence.keys().map(String::as_str), Some(&evidence), Alpha::DEFAULT)
    }

    #[test]
    fn a_task_leaves_the_usual_model_only_for_a_clear_lead() {
        let usual = (500.0, 0.77, 0.75);
        assert_eq!(beliefs(&[usual, (500.0, 0.55, 0.01), (500.0, 0.76, 0.07)]).best(0), 2, "not the cheapest");
        assert_eq!(beliefs(&[usual, (25.0, 0.76, 0.07)]).best(0), 0, "the lead may be luck");
        assert_eq!(beliefs(&[usual, (10.0, 1.0, 0.07)]).best(0), 0, "too few tasks");
        assert_eq!(beliefs(&[(0.0, 0.0, 0.0), (500.0, 0.99, 0.07)]).best(0), 0, "nothing to compare with");
        let better_and_dearer = beliefs(&[usual, (500.0, 0.95, 1.5), (500.0, 0.76, 0.07)]);
        assert_eq!((better_and_dearer.best(0), better_and_dearer.most_accurate(0)), (1, 1));
    }

    #[test]
    fn a_models_chance_is_how_often_its_normal_belief_comes_out_on_top() {
        let beliefs = beliefs(&[(400.0, 0.77, 0.75), (30.0, 0.7, 0.07), (200.0, 0.3, 0.01), (0.0, 0.0, 0.0)]);
        let mut rng = Xoshiro256Plus::seed_from_u64(1);
        let mut wins = [0.0; 4];
        let mut drawn = [0.0; 4];
        for _ in 0..5000 {
            let mut sample = |it: &Belief| {
                it.hoped.mean + it.hoped.standard_error * rng.sample::<f64, _>(rand_distr::StandardNormal)
            };
            let utilities: Vec<f64> = beliefs.0.iter().map(&mut sample).collect();
            wins[(0..4).max_by(|a, b| utilities[*a].total_cmp(&utilities[*b])).unwrap()] += 1.0 / 5000.0;
            let Drawn { model, probability } = beliefs.draw(0, 0.5, &mut rng);
            drawn[model] += 1.0 / probability / 5000.0;
        }
        for (chance, won) in beliefs.chances().into_iter().zip(wins) {
            assert!((chance - won).abs() < 0.03, "{chance} is not {won}");
        }
        assert!(beliefs.chances()[2] < 0.001);
        assert!([0, 1, 3].iter().all(|model| (drawn[*model] - 1.0).abs() < 0.1), "as often as is recorded: {drawn:?}");
    }
}
