//! Why a request was not served, in terms that gRPC and HTTP each translate.

use std::time::Duration;

pub type Result<T> = std::result::Result<T, Refusal>;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub cause: Cause,
    /// May quote the query, so it is never logged.
    pub message: String,
    pub retry_after: Option<Duration>,
    pub cost_usd: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Invalid,
    TooLarge,
    /// For the models' context windows.
    TooLong,
    /// For the request's `max_cost_usd`.
    TooExpensive,
    NotFound,
    Unauthenticated,
    Forbidden,
    /// The operator must change something first.
    NotReady,
    Overloaded,
    BudgetSpent,
    Unavailable,
    /// A tool may have changed something, so a blind retry is unsafe.
    Aborted,
    Expired,
    Cancelled,
    Internal,
}

impl Cause {
    pub fn because(self, message: impl ToString) -> Refusal {
        Refusal { cause: self, message: message.to_string(), retry_after: None, cost_usd: 0.0 }
    }

    /// A name for metrics, logs and HTTP errors.
    pub fn label(self) -> &'static str {
        match self {
            Self::Invalid | Self::TooLarge | Self::TooExpensive => "invalid_argument",
            // Agents know it by OpenAI's code.
            Self::TooLong => "context_length_exceeded",
            Self::NotFound => "not_found",
            Self::Unauthenticated => "unauthenticated",
            Self::Forbidden => "permission_denied",
            Self::NotReady => "failed_precondition",
            Self::Overloaded => "overloaded",
            Self::BudgetSpent => "budget_spent",
            Self::Unavailable => "unavailable",
            Self::Aborted => "aborted",
            Self::Expired => "deadline_exceeded",
            Self::Cancelled => "cancelled",
            Self::Internal => "internal",
        }
    }
}

impl Refusal {
    pub fn retry_after(self, retry_after: Option<Duration>) -> Self {
        Self { retry_after, ..self }
    }
}

impl From<atlas_router_policy::Error> for Refusal {
    fn from(error: atlas_router_policy::Error) -> Self {
        use atlas_router_policy::Error;
        let cause = match error {
            Error::Unfit(_) => Cause::Invalid,
            Error::TooLong(_) => Cause::TooLong,
            Error::NoPairAllowed | Error::Refused(_) => Cause::NotReady,
            Error::Profile(_) | Error::Network(_) => Cause::Internal,
        };
        cause.because(error)
    }
}

/// Refuses as invalid unless `holds`.
pub fn require(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Cause::Invalid.because(otherwise)) }
}
