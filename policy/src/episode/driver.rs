//! The one loop that runs an episode, between a strategy and whatever makes the calls.

use super::{
    machine::{Chosen, Episode, NextStep},
    transcript::{Call, CallResult, Exchange, Thought, Transcript},
};
use crate::Result;
use futures::future::join_all;

/// Where results come from: live calls, or a log.
#[async_trait::async_trait]
pub trait Environment: Sync {
    /// Runs a pair, and bills it. Several calls may be under way at once.
    async fn call(&self, call: &Call) -> CallResult;

    /// Shows a thought to whoever is watching.
    async fn show(&self, _transcript: &Transcript<'_>, _thought: &Thought) {}

    /// Whether it can make no more calls.
    fn is_halted(&self) -> bool;
}

/// Chooses the steps of one episode.
pub trait Strategy: Send {
    /// A strategy that needs a model in order to think asks for that as its action, so that it is billed as any call is.
    fn think(&mut self, episode: &Episode<'_>) -> Result<Thought>;
}

/// Runs an episode to its end. The result is `None` if no pair replied.
pub async fn run(
    episode: &mut Episode<'_>,
    mut strategy: Option<&mut dyn Strategy>,
    environment: &dyn Environment,
) -> Result<Option<Chosen>> {
    episode.has_strategy = strategy.is_some();
    loop {
        episode.is_halted = environment.is_halted();
        match (episode.next(), &mut strategy) {
            (NextStep::Think, Some(strategy)) => {
                let thought = strategy.think(episode)?;
                environment.show(&episode.transcript, &thought).await;
                episode.record_thought(thought);
            }
            (NextStep::Call(calls), _) => {
                let results = join_all(calls.iter().map(|call| environment.call(call))).await;
                let round = calls.into_iter().zip(results).map(|(call, result)| Exchange { call, result });
                episode.record_round(round.collect());
            }
            (NextStep::Finish(chosen), _) => return Ok(chosen),
            (NextStep::Think, None) => return Ok(None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        episode::{Action, Route},
        small::fixtures::offer,
        terms::Estimate,
    };
    use atlas_router_core::{Check, Checks, FailureKind, Prompt, Reply, answer::Answer};
    use futures::FutureExt;
    use std::{
        sync::atomic::{AtomicUsize, Ordering::Relaxed},
        task::Poll,
    };

    /// Each pair costs a dollar, and replies with its text. An empty text is a broken call,
    /// and a brace starts broken JSON.
    struct Scripted {
        replies: &'static [&'static str],
        running: AtomicUsize,
        most_at_once: AtomicUsize,
    }

    #[async_trait::async_trait]
    impl Environment for Scripted {
        async fn call(&self, call: &Call) -> CallResult {
            self.most_at_once.fetch_max(self.running.fetch_add(1, Relaxed) + 1, Relaxed);
            let mut has_waited = false;
            std::future::poll_fn(|context| {
                context.waker().wake_by_ref();
                if std::mem::replace(&mut has_waited, true) { Poll::Ready(()) } else { Poll::Pending }
            })
            .await;
            self.running.fetch_sub(1, Relaxed);
            let failed = CallResult { cost_usd: 1.0, ..CallResult::failed(FailureKind::Broken.because("broken")) };
            match self.replies[call.route.estimate.pair] {
                "" => failed,
                text => {
                    let checks = Checks::default().with(Check::ResponseFormat, Some(!text.starts_with('{')));
                    CallResult {
                        answer: Answer::in_text(text, ""),
                        checks,
                        reply: Ok(Reply::from_text(text.into())),
                        ..failed
                    }
                }
            }
        }

        fn is_halted(&self) -> bool {
            false
        }
    }

    /// Puts the query to these pairs at once, and takes the longest reply.
    struct AllAtOnce(&'static [usize]);

    impl Strategy for AllAtOnce {
        fn think(&mut self, episode: &Episode<'_>) -> Result<Thought> {
            let exchanges = &episode.transcript.exchanges;
            let routes = self.0.iter().map(|pair| Route::whole(episode.ranked[*pair]));
            let action = if exchanges.is_empty() { Action::Route(routes.collect()) } else { Action::Answer };
            let length = |at: &usize| exchanges[*at].result.reply.as_ref().map_or(0, |reply| reply.text.len());
            Ok(Thought { best: (0..exchanges.len()).max_by_key(length), ..Thought::of(action) })
        }
    }

    /// The pairs called, how many ran at once, and the answer.
    fn play(
        replies: &'static [&'static str],
        mut strategy: Option<AllAtOnce>,
        max_cost_usd: Option<f64>,
    ) -> (Vec<usize>, usize, Option<String>) {
        let offers: Vec<_> = (0..replies.len()).map(|pair| offer(pair, 1.0, replies[pair] == "writes")).collect();
        let estimate = |pair| Estimate { pair, accuracy: 0.5, cost: 1.0, ..Estimate::default() };
        let ranked: Vec<_> = (0..replies.len()).map(estimate).collect();
        let prompt = Prompt::from_query(" q");
        let mut episode = Episode { max_cost_usd, ..Episode::new(&prompt, &offers, &ranked) };
        let environment = Scripted { replies, running: 0.into(), most_at_once: 0.into() };
        let played = run(&mut episode, strategy.as_mut().map(|strategy| strategy as _), &environment);
        let chosen = futures::executor::block_on(played.boxed()).unwrap();
        let exchanges = episode.transcript.exchanges;
        let answer = chosen.map(|chosen| exchanges[chosen.exchange].result.reply.clone().unwrap().text);
        (exchanges.iter().map(Exchange::pair).collect(), environment.most_at_once.into_inner(), answer)
    }

    #[test]
    fn without_a_strategy_the_ranked_pairs_take_turns_until_four_have_failed() {
        assert_eq!(play(&["", "b", "c"], None, None), (vec![0, 1], 1, Some("b".into())));
        assert_eq!(play(&["", "", ""], None, None), (vec![0, 1, 2, 0], 1, None));
    }

    #[test]
    fn a_malformed_reply_is_given_only_if_no_other_pair_does_better() {
        assert_eq!(play(&["{a", "b"], None, None), (vec![0, 1], 1, Some("b".into())));
        assert_eq!(play(&["{aa", "b"], Some(AllAtOnce(&[0, 1])), None).2.unwrap(), "b");
        assert_eq!(play(&["{a", "b"], Some(AllAtOnce(&[0])), None).2.unwrap(), "b");
        assert_eq!(play(&["{a", "{b", "{c", "{d", "e"], None, None), (vec![0, 1, 2, 3], 1, Some("{a".into())));
    }

    #[test]
    fn a_strategy_sees_the_replies_and_its_calls_run_at_once() {
        let played = play(&["a", "bb", "c"], Some(AllAtOnce(&[0, 1, 2])), None);
        assert_eq!(played, (vec![0, 1, 2], 3, Some("bb".into())));
    }

    #[test]
    fn calls_in_flight_count_toward_the_most_that_may_be_spent() {
        assert_eq!(play(&["a", "b", "c"], Some(AllAtOnce(&[0, 1, 2])), Some(2.5)).0, [0, 1]);
    }

    #[test]
    fn a_strategy_starts_no_call_that_would_overrun() {
        let prompt = Prompt::from_query("q");
        let offers = [offer(0, 1.0, false), offer(1, 1.0, false)];
        let ranked = [0, 1].map(|pair| Estimate { pair, latency_ms: Some(600.0), ..Estimate::default() });
        let mut episode = Episode { max_latency_ms: Some(1000.0), ..Episode::new(&prompt, &offers, &ranked) };
        assert!(episode.may_route(&ranked[1]));
        let call = Call { route: Route::whole(ranked[0]), is_final: false, is_retry: false };
        let result = CallResult { latency_ms: Some(500.0), ..CallResult::failed(FailureKind::NoAnswer.because("")) };
        episode.record_round(vec![Exchange { call, result }]);
        assert!(!episode.may_route(&ranked[1]));
    }

    #[test]
    fn a_pair_of_unknown_latency_is_not_taken_to_be_instant() {
        let prompt = Prompt::from_query("q");
        let offers = [offer(0, 1.0, false), offer(1, 1.0, false)];
        let unknown = Estimate { pair: 1, ..Estimate::default() };
        let beside_known = [Estimate { latency_ms: Some(100.0), ..Estimate::default() }, unknown];
        let within = |ranked| Episode { max_latency_ms: Some(1000.0), ..Episode::new(&prompt, &offers, ranked) };
        assert!(!within(&beside_known).may_route(&unknown));

        let all_unknown = [Estimate::default(), unknown];
        let mut episode = within(&all_unknown);
        assert!(episode.may_route(&unknown));
        let call = Call { route: Route::whole(all_unknown[0]), is_final: false, is_retry: false };
        let result = CallResult { latency_ms: Some(600.0), ..CallResult::failed(FailureKind::NoAnswer.because("")) };
        episode.record_round(vec![Exchange { call, result }]);
        assert!(!episode.may_route(&unknown));
    }

    #[test]
    fn a_strategy_runs_one_pair_at_most_whose_tool_may_write() {
        assert_eq!(play(&["writes", "writes", "c"], Some(AllAtOnce(&[0, 1, 2])), None).0, [0, 2]);
    }

    #[test]
    fn a_declined_answer_is_given_only_if_no_other_pair_replies() {
        assert_eq!(play(&["I don't know", "b"], Some(AllAtOnce(&[0])), None).2.unwrap(), "b");
        assert_eq!(play(&["I don't know", ""], Some(AllAtOnce(&[0])), None).2.unwrap(), "I don't know");
    }
}
