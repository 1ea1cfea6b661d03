//! The pairs that can still serve a request, and why each of the others cannot.

use atlas_router_core::Lack;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exclusion {
    Withdrawn,
    NotAllowed,
    MayWrite,
    Lacks(Lack),
    NoRoom,
    UnknownWindow,
    CannotRun,
    Cooling,
    /// A whole task goes to a model alone.
    HasTool,
    /// It may get a whole task only by a draw.
    Unproven,
}

impl Exclusion {
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Withdrawn => "the pool no longer has it",
            Self::NotAllowed => "the tenant may not use it",
            Self::MayWrite => "its tool may write",
            Self::Lacks(Lack::Image) => "it reads images, and the request has none",
            Self::Lacks(Lack::Vision) => "it takes no images",
            Self::Lacks(Lack::NativeTools) => "it cannot call the request's tools",
            Self::Lacks(Lack::StructuredOutput) => "it cannot keep to the response format",
            Self::NoRoom => "its context window is too small",
            Self::UnknownWindow => "the prompt is long, and its context window is not known",
            Self::CannotRun => "its model or its tool cannot be run here",
            Self::Cooling => "it was cooling down after failures",
            Self::HasTool => "a whole task goes to a model alone",
            Self::Unproven => "it has too few graded tasks",
        }
    }
}

/// Pairs are positions among the offers.
pub struct Shortlist {
    pub pairs: Vec<usize>,
    pub ruled_out: Vec<(usize, Exclusion)>,
}

impl Shortlist {
    pub fn of_first(count: usize) -> Self {
        Self { pairs: (0..count).collect(), ruled_out: Vec::new() }
    }

    pub fn rule_out(&mut self, exclusion: Exclusion, applies_to: impl Fn(usize) -> bool) {
        self.rule_out_by(|pair| applies_to(pair).then_some(exclusion));
    }

    pub fn rule_out_by(&mut self, exclusion_of: impl Fn(usize) -> Option<Exclusion>) {
        self.pairs.retain(|&pair| {
            let exclusion = exclusion_of(pair);
            self.ruled_out.extend(exclusion.map(|exclusion| (pair, exclusion)));
            exclusion.is_none()
        });
    }
}
