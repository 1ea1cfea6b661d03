//! What has been asked, thought and said so far.

use crate::terms::Estimate;
use atlas_router_core::{Checks, Failure, Prompt, Reply, Usage, answer::Answer};

pub struct Transcript<'a> {
    pub prompt: &'a Prompt,
    /// In the order in which the calls were asked for.
    pub exchanges: Vec<Exchange>,
    /// The strategy's latest thought, until the calls that it asked for have been made.
    pub thought: Option<Thought>,
    /// What all its thoughts have cost.
    pub thinking_usd: f64,
    /// How many times it has waited for calls, which may have been several at once.
    pub rounds: usize,
    /// The slowest call of each round, added up.
    pub waited_ms: f64,
}

impl Transcript<'_> {
    pub fn spent_usd(&self) -> f64 {
        self.exchanges.iter().fold(self.thinking_usd, |sum, exchange| sum + exchange.result.cost_usd)
    }

    /// Each with its pair's position in the profile.
    pub fn failures(&self) -> impl DoubleEndedIterator<Item = (usize, &Failure)> {
        self.exchanges.iter().filter_map(|exchange| Some((exchange.pair(), exchange.result.reply.as_ref().err()?)))
    }
}

#[derive(Clone, Debug)]
pub struct Thought {
    /// For each exchange, the chance that its reply is right.
    pub beliefs: Vec<f32>,
    /// The exchange whose reply to give if the episode ends now.
    pub best: Option<usize>,
    pub action: Action,
    /// Of any calls that the strategy made in order to think.
    pub cost_usd: f64,
}

#[derive(Clone, Debug)]
pub enum Action {
    /// Ask these pairs, all at once.
    Route(Vec<Route>),
    /// Ask this pair, and give its reply as it comes.
    Commit(Route),
    Answer,
}

#[derive(Clone, Debug)]
pub struct Route {
    /// The pair, and what is expected of it.
    pub estimate: Estimate,
    /// What to ask, in place of the caller's own messages.
    pub input: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub route: Route,
    /// Any reply to it is the answer, so its text may go to the caller as it comes.
    pub is_final: bool,
    /// It is load that an upstream's trouble adds.
    pub is_retry: bool,
}

#[derive(Debug)]
pub struct CallResult {
    pub reply: Result<Reply, Failure>,
    /// What the reply comes to. That of a final call is never compared, and so may be left open.
    pub answer: Answer,
    pub checks: Checks,
    pub usage: Usage,
    pub cost_usd: f64,
    /// A log may have none.
    pub latency_ms: Option<f64>,
    /// A tool may have changed something, so the work must not be repeated.
    pub wrote: bool,
    /// Some of the reply has reached the caller, so no other pair can take over.
    pub streamed: bool,
    /// If the pair chose among several samples, the share that gave its answer.
    pub agreement: Option<f64>,
}

impl CallResult {
    /// Of a call that cost nothing.
    pub fn failed(failure: Failure) -> Self {
        let usage = Usage::default();
        Self {
            reply: Err(failure),
            answer: Answer::Missing,
            checks: Checks::default(),
            usage,
            cost_usd: 0.0,
            latency_ms: None,
            wrote: false,
            streamed: false,
            agreement: None,
        }
    }

    /// It has an answer, in a form that the caller can use.
    pub fn is_usable(&self) -> bool {
        self.answer != Answer::Missing && !self.checks.is_malformed()
    }
}

#[derive(Debug)]
pub struct Exchange {
    pub call: Call,
    pub result: CallResult,
}

impl Exchange {
    /// Its position in the profile.
    pub fn pair(&self) -> usize {
        self.call.route.estimate.pair
    }
}
