//! How a long job tells of its progress, without knowing who is watching.

pub trait Progress: Sync {
    /// Starts a stage of the job, which ends when the result is dropped.
    fn stage(&self, doing: &'static str, steps: usize) -> Box<dyn Stage>;
}

pub trait Stage: Sync {
    fn advance(&self, steps: usize);
}

/// Tells nobody.
pub struct Silent;

impl Progress for Silent {
    fn stage(&self, _doing: &'static str, _steps: usize) -> Box<dyn Stage> {
        Box::new(Self)
    }
}

impl Stage for Silent {
    fn advance(&self, _steps: usize) {}
}
