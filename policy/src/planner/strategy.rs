//! The planner in the course of one episode.

use super::{
    briefing,
    protocol::{self, FormatError, MAX_ROUTES, Move, Turn},
    stream::AnswerStream,
};
use crate::{
    Result,
    decision::Query,
    episode::{Action, CallResult, Episode, Exchange, Input, Route, Strategy, Thought},
    terms::Estimate,
};
use atlas_router_core::{Message, Needs, Offer, Prompt, Reply, Role};

/// What a turn is expected to write, in the reckoning against `max_cost_usd`: a short thought and a short answer.
const USUAL_TURN_TOKENS: u32 = 200;

/// The model that plans.
#[derive(Clone, Copy)]
pub struct PlannerModel<'a> {
    /// The profile's pairs, and after them any others, since it need not be profiled.
    pub offers: &'a [Offer],
    pub position: usize,
    /// It is being trained, so its turns cost nothing, and no pair answers in its place if it gives up.
    pub is_trainee: bool,
}

impl PlannerModel<'_> {
    fn turn_usd(&self, input_tokens: f64, max_output_tokens: Option<u32>) -> f64 {
        if self.is_trainee {
            return 0.0;
        }
        let output_tokens = max_output_tokens.map_or(USUAL_TURN_TOKENS, |most| most.min(USUAL_TURN_TOKENS));
        self.offers[self.position].prices.cost_of(input_tokens, 0.0, output_tokens.into())
    }
}

/// A composed answer is plain text, and the caller's stop texts would cut the planner's tags.
pub fn can_plan(prompt: &Prompt, needs: &Needs) -> bool {
    !needs.own_tools && !needs.own_format && prompt.parameters.stop.is_empty()
}

pub(crate) struct Planner<'a> {
    model: PlannerModel<'a>,
    /// Those on offer, in the profile's order, and their names in the protocol.
    pairs: Vec<Estimate>,
    names: Vec<String>,
    /// All that the model has read and written.
    conversation: Prompt,
    routes: usize,
    was_corrected: bool,
    has_given_up: bool,
    /// Takes over if it gives up. Without one, the ranked pairs are called in turn.
    successor: Option<Box<dyn Strategy + 'a>>,
}

impl<'a> Planner<'a> {
    pub fn new(
        model: PlannerModel<'a>,
        query: &Query,
        ranked: &[Estimate],
        successor: Option<Box<dyn Strategy + 'a>>,
    ) -> Self {
        let mut pairs = ranked.to_vec();
        pairs.sort_by_key(|estimate| estimate.pair);
        let names: Vec<_> = pairs.iter().map(|estimate| protocol::name_of(&model.offers[estimate.pair].pair)).collect();
        let conversation = briefing::opening(query.prompt, &names, &pairs, query.alpha);
        Self { model, pairs, names, conversation, routes: 0, was_corrected: false, has_given_up: false, successor }
    }

    fn say(&mut self, role: Role, text: &str) {
        self.conversation.messages.push(Message::new(role, text));
    }

    fn inform(&mut self, text: &str) {
        let last = if self.routes == MAX_ROUTES { "\nThat was the last route." } else { "" };
        self.say(Role::User, &(protocol::information(text) + last));
    }

    fn turn_estimate(&self) -> Estimate {
        let pair = self.model.position;
        let input_tokens = self.conversation.estimated_tokens() as f64;
        let cost = self.model.turn_usd(input_tokens, self.conversation.parameters.max_output_tokens);
        let latency_ms = self.pairs.iter().find(|profiled| profiled.pair == pair).and_then(|own| own.latency_ms);
        Estimate { pair, cost, latency_ms, ..Estimate::default() }
    }

    fn next_turn(&mut self, episode: &Episode) -> Result<Thought> {
        let estimate = self.turn_estimate();
        if !episode.may_consult(&estimate) {
            let thought = self.give_up(episode, "the request's limits leave no room for its turn")?;
            return Ok(Thought { is_constrained: true, ..thought });
        }
        Ok(Thought::of(Action::Consult(Route { estimate, input: Input::Turn(self.conversation.clone().into()) })))
    }

    fn give_up(&mut self, episode: &Episode, reason: &str) -> Result<Thought> {
        self.has_given_up = true;
        Ok(self.think(episode)?.noting(&format!("the planner gives up: {reason}")))
    }

    fn after_turn(&mut self, episode: &Episode, result: &CallResult) -> Result<Thought> {
        let reply = match &result.reply {
            Ok(reply) => reply,
            Err(failure) => return self.give_up(episode, &format!("its call failed ({})", failure.kind.label())),
        };
        let reasoning = reply.reasoning();
        let turn = protocol::read(&reply.text, &reasoning, &self.names);
        // What the caller has read stands, whatever came after it. So does an answer that reached the caller's limit.
        let begun = AnswerStream::default().push(&reply.text);
        let is_cut_short = reply.finish_reason.is_out_of_room() && !begun.is_empty();
        if result.streamed || is_cut_short {
            let thought = compose(episode, reply, &begun);
            return Ok(match turn {
                Ok(turn) => thought.noting(turn.thought),
                Err(_) if is_cut_short => thought,
                Err(error) => Thought { format_error: Some(error.to_string()), ..thought },
            });
        }
        match turn {
            Ok(Turn { thought, action: Move::Answer(answer), .. }) => {
                Ok(compose(episode, reply, answer).noting(thought))
            }
            Ok(_) if self.routes == MAX_ROUTES => self.correct(episode, reply, FormatError::NoRouteLeft),
            Ok(Turn { thought, action: Move::Route { pair, sub_query }, written }) => {
                self.say(Role::Assistant, written);
                Ok(self.route(episode, self.pairs[pair], sub_query)?.noting(thought))
            }
            Err(error) => self.correct(episode, reply, error),
        }
    }

    fn route(&mut self, episode: &Episode, estimate: Estimate, sub_query: &str) -> Result<Thought> {
        self.routes += 1;
        // A reply is of no use unless there is money and time left to read it.
        let turn = self.turn_estimate();
        let cost = estimate.cost + turn.cost;
        let turn_ms = turn.latency_ms.unwrap_or_else(|| episode.slowest_call_ms());
        let latency_ms = estimate.latency_ms.map(|route_ms| route_ms + turn_ms);
        if !episode.may_route(&Estimate { cost, latency_ms, ..estimate }) {
            self.inform("That pair was not run: it has failed, or the request's limits do not allow it.");
            let thought = self.next_turn(episode)?.noting("that route is not allowed");
            return Ok(Thought { is_constrained: thought.is_constrained || !episode.has_room_for(cost), ..thought });
        }
        let input = Input::SubQuery(briefing::sub_prompt(episode.transcript.prompt, sub_query).into());
        Ok(Thought::of(Action::Route(vec![Route { estimate, input }])))
    }

    fn correct(&mut self, episode: &Episode, reply: &Reply, error: FormatError) -> Result<Thought> {
        let thought = if std::mem::replace(&mut self.was_corrected, true) {
            self.give_up(episode, "a second turn is broken")?
        } else {
            self.say(Role::Assistant, &reply.text);
            self.say(Role::User, &format!("That turn is broken: {error}. Write it again."));
            self.next_turn(episode)?.noting("its turn is broken")
        };
        Ok(Thought { format_error: Some(error.to_string()), ..thought })
    }
}

/// The answer cites all that its sub-queries' replies did.
fn compose(episode: &Episode, turn: &Reply, answer: &str) -> Thought {
    let mut reply = Reply { finish_reason: turn.finish_reason.clone(), ..Reply::from_text(answer.into()) };
    let replies = episode.transcript.workings.iter().filter_map(|working| working.result.reply.as_ref().ok());
    for source in replies.flat_map(Reply::citations) {
        if reply.citations().all(|cited| cited.url != source.url) {
            reply.cite(&source.url, &source.title);
        }
    }
    Thought::of(Action::Compose(reply))
}

impl Strategy for Planner<'_> {
    fn think(&mut self, episode: &Episode<'_>) -> Result<Thought> {
        if self.has_given_up && self.model.is_trainee {
            return Ok(Thought::of(Action::GiveUp));
        }
        if self.has_given_up {
            return self.successor.as_mut().map_or(Ok(Thought::of(Action::Answer)), |next| next.think(episode));
        }
        match episode.transcript.workings.last() {
            None => {}
            Some(Exchange { call, result }) if matches!(call.route.input, Input::Turn(_)) => {
                return self.after_turn(episode, result);
            }
            Some(Exchange { result, .. }) => match &result.reply {
                Ok(reply) => self.inform(&briefing::reply_as_read(reply)),
                Err(failure) => self.inform(&format!("That pair failed ({}).", failure.kind.label())),
            },
        }
        self.next_turn(episode)
    }
}
