//! The `Episodes` service. A group lives as long as its stream, so no replica keeps anything of it.

use super::{requests::pair_from_wire, responses};
use crate::{
    refusal::{Cause, Result as Refusable},
    service::{EpisodeGroup, MAX_EPISODES, Rewarded, Service, Trainer},
    tenant::Principal,
};
use atlas_router_core::Message;
use atlas_router_offline::collect::Task;
use atlas_router_proto::v1::{self, episodes_server::Episodes, play_request, play_response};
use parking_lot::Mutex;
use std::{collections::HashMap, sync::Arc};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

type Responses = mpsc::Sender<Result<v1::PlayResponse, Status>>;

pub(super) struct EpisodesService(pub Arc<Service>);

#[tonic::async_trait]
impl Episodes for EpisodesService {
    type PlayStream = ReceiverStream<Result<v1::PlayResponse, Status>>;

    async fn play(&self, request: Request<Streaming<v1::PlayRequest>>) -> Result<Response<Self::PlayStream>, Status> {
        let service = self.0.clone();
        // An episode has one message under way at most, so no send waits for the trainer.
        let (responses, receiver) = mpsc::channel(MAX_EPISODES + 1);
        tokio::spawn(async move {
            let trainer = Peer { responses, waiting: Mutex::default(), wants_turn: Notify::new() };
            let end = tokio::select! {
                () = trainer.responses.closed() => return,
                end = play(&service, request.into_inner(), &trainer) => end,
            };
            trainer.responses.try_send(end.map(|rewards| response(play_response::Response::Rewards(rewards)))).ok();
        });
        Ok(Response::new(ReceiverStream::new(receiver)))
    }
}

async fn play(
    service: &Service,
    mut requests: Streaming<v1::PlayRequest>,
    trainer: &Peer,
) -> Result<v1::Rewards, Status> {
    let Some(play_request::Request::Start(start)) = requests.message().await?.and_then(|first| first.request) else {
        return Err(Status::invalid_argument("the first message must be `start`"));
    };
    let (rewarded, cost_usd) = tokio::select! {
        played = service.play_group(group(start, service)?, trainer) => played?,
        Err(status) = trainer.take_turns(requests) => return Err(status),
    };
    Ok(v1::Rewards { episodes: rewarded.into_iter().map(reward).collect(), cost_usd })
}

fn group(start: v1::StartGroup, service: &Service) -> Refusable<EpisodeGroup> {
    let judge = Some(start.judge).filter(|judge| !judge.is_empty());
    let task = Task::parse(&start.task, judge.as_deref());
    let task = task.map_err(|cause| Cause::Invalid.because(format!("`task`: {cause}")))?;
    Ok(EpisodeGroup {
        task,
        episodes: start.episodes as usize,
        pair: start.pair.as_ref().map(pair_from_wire),
        tenant: service.tenant(&Principal::Trusted, &start.tenant)?,
        alpha: start.alpha,
        judge,
        allows_writes: start.allow_writes,
        max_cost_usd: start.max_cost_usd,
        max_output_tokens: start.max_output_tokens,
    })
}

fn reward(Rewarded { reward, cost_usd, answer }: Rewarded) -> v1::Reward {
    v1::Reward {
        total: reward.total(),
        format: reward.format,
        outcome: reward.outcome,
        cost: reward.cost,
        cost_usd,
        answer,
    }
}

fn response(response: play_response::Response) -> v1::PlayResponse {
    v1::PlayResponse { response: Some(response) }
}

/// The trainer, at the other end of the stream.
struct Peer {
    responses: Responses,
    /// The episodes that wait for a turn.
    waiting: Mutex<HashMap<usize, oneshot::Sender<String>>>,
    wants_turn: Notify,
}

impl Peer {
    /// Hands each turn to its episode, until the trainer has no more to send.
    async fn take_turns(&self, mut requests: Streaming<v1::PlayRequest>) -> Result<(), Status> {
        while let Some(next) = requests.message().await? {
            let Some(play_request::Request::Turn(v1::Turn { episode, text })) = next.request else {
                return Err(Status::invalid_argument("every message after the first must be a `turn`"));
            };
            let unasked = || Status::invalid_argument(format!("episode {episode} is not waiting for a turn"));
            self.waiting.lock().remove(&(episode as usize)).ok_or_else(unasked)?.send(text).ok();
        }
        // The last turn may still be running its action. An episode that wants another will not get it.
        loop {
            if !self.waiting.lock().is_empty() {
                return Err(Status::invalid_argument("the trainer ended its stream while an episode waits for a turn"));
            }
            self.wants_turn.notified().await;
        }
    }
}

#[async_trait::async_trait]
impl Trainer for Peer {
    async fn turn(&self, episode: usize, messages: &[Message]) -> Option<String> {
        let (sender, turn) = oneshot::channel();
        self.waiting.lock().insert(episode, sender);
        self.wants_turn.notify_one();
        let observation =
            v1::Observation { episode: episode as u32, messages: messages.iter().map(responses::message).collect() };
        self.responses.send(Ok(response(play_response::Response::Observation(observation)))).await.ok()?;
        turn.await.ok()
    }

    async fn end(&self, episode: usize) {
        self.responses.send(Ok(response(play_response::Response::Ended(episode as u32)))).await.ok();
    }
}
