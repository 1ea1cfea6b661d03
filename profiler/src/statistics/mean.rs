//! A weighted mean that can be added to, merged, and drawn toward a prior.

#[derive(Clone, Copy, Default)]
pub(super) struct Mean {
    pub sum: f64,
    pub weight: f64,
    squared_weight: f64,
}

impl Mean {
    /// As if `value` had been added `count` times with weight 1.
    pub fn repeated(value: f64, count: f64) -> Self {
        Self { sum: value * count, weight: count, squared_weight: count }
    }

    /// The mean of all that went into `means`.
    pub fn pooled(means: &[Self]) -> Self {
        let mut pooled = Self::default();
        for mean in means {
            pooled.merge(mean);
        }
        pooled
    }

    pub fn add(&mut self, value: f64, weight: f64) {
        self.sum += value * weight;
        self.weight += weight;
        self.squared_weight += weight * weight;
    }

    pub fn merge(&mut self, other: &Self) {
        self.sum += other.sum;
        self.weight += other.weight;
        self.squared_weight += other.squared_weight;
    }

    /// How many unweighted values it is worth.
    pub fn count(&self) -> f64 {
        if self.weight > 0.0 { self.weight * self.weight / self.squared_weight } else { 0.0 }
    }

    pub fn value(&self) -> f64 {
        if self.weight > 0.0 { self.sum / self.weight } else { 0.0 }
    }

    /// The mean as if it had `pseudo_count` more values, each equal to `prior`.
    pub fn toward(&self, prior: f32, pseudo_count: f64) -> f32 {
        let trust = if self.weight > 0.0 { self.count() / (self.count() + pseudo_count) } else { 0.0 };
        (trust * self.value() + (1.0 - trust) * f64::from(prior)) as f32
    }
}
