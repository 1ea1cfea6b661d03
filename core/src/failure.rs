//! Why a pair gave no answer.

use std::time::Duration;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Failure {
    pub kind: FailureKind,
    /// May quote the upstream, and so the query: it goes to the caller and never into a log.
    pub reason: String,
    /// What the upstream said of it, in words that cannot be its own or the caller's: a status and a known code.
    pub codes: String,
    /// The parameter that it seems to be about.
    pub parameter: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// A server error, a broken connection or a reply that makes no sense. The same call may work next time.
    Broken,
    Timeout,
    RateLimited(Duration),
    /// The account has no credit.
    Billing,
    /// The upstream says so, in words that a caller might have put there.
    Unpaid,
    /// The upstream does not know the key.
    BadKey,
    /// The upstream will not serve this call, and it is not clear whether that lies with the prompt or with the model.
    Denied,
    /// The upstream finds fault with the request.
    Rejected,
    /// The prompt does not fit the model's window.
    TooLong,
    /// Not called, since the model's dialect cannot carry the request.
    Unfit,
    /// The pair worked and produced nothing: its program failed, or it ran out of tokens.
    NoAnswer,
    /// Not called, since the model is ejected for this much longer.
    Cooling(Duration),
    /// Not called, since other calls hold all of the model's concurrency, or the rest of the caller's budget.
    Busy,
    /// Not called, since it could cost more than the caller has left.
    OverBudget,
    /// The router itself is out of descriptors or memory.
    Exhausted,
    /// Not called, since a key, a back end or a sandbox is missing.
    NotReady,
    /// The tool cannot be reached.
    ToolDown,
}

impl Failure {
    /// Agents look for Anthropic's words, LiteLLM's or OpenAI's code, and then shorten their conversation.
    pub const TOO_LONG: &'static str =
        "prompt is too long (context_length_exceeded) for the model's maximum context limit";
    /// The `parameter` of a refusal of instructions that are not in one first turn.
    pub const LATER_INSTRUCTIONS: &'static str = "system";
    /// The `parameter` of a refusal to take back reasoning, which only the account that wrote it can verify.
    pub const EARLIER_REASONING: &'static str = "earlier_reasoning";
    /// The `parameter` of a reply that reached its limit on output before it had any text.
    pub const OUTPUT_LIMIT: &'static str = "max_tokens";

    /// For a log.
    pub fn summary(&self) -> String {
        let words = [self.kind.label(), &self.codes, self.parameter.unwrap_or_default()];
        words.into_iter().filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
    }
}

impl FailureKind {
    pub fn because(self, reason: impl ToString) -> Failure {
        Failure { kind: self, reason: reason.to_string(), codes: String::new(), parameter: None }
    }

    /// A name for metrics and logs.
    pub fn label(self) -> &'static str {
        match self {
            Self::Broken => "broken",
            Self::Timeout => "timeout",
            Self::RateLimited(_) => "rate_limited",
            Self::Billing | Self::Unpaid => "billing",
            Self::BadKey | Self::Denied => "denied",
            Self::Rejected => "rejected",
            Self::TooLong => "too_long",
            Self::Unfit => "unfit",
            Self::NoAnswer => "no_answer",
            Self::Cooling(_) => "cooling",
            Self::Busy => "busy",
            Self::OverBudget => "over_budget",
            Self::Exhausted => "exhausted",
            Self::NotReady => "not_ready",
            Self::ToolDown => "tool_down",
        }
    }

    pub fn reached_upstream(self) -> bool {
        use FailureKind::{Busy, Cooling, Exhausted, NotReady, OverBudget, ToolDown, Unfit};
        !matches!(self, Cooling(_) | Busy | OverBudget | Exhausted | NotReady | ToolDown | Unfit)
    }

    /// How long to wait before the model will take a call.
    pub fn wait(self) -> Option<Duration> {
        match self {
            Self::RateLimited(wait) | Self::Cooling(wait) => Some(wait),
            _ => None,
        }
    }
}

/// An error with its causes, which libraries leave out of their own text.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
