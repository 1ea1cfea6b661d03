//! A model in this process, on a thread of its own.

use super::{
    call::{Call, Chunks, Model},
    generate::{Generator, Job},
};
use crate::limits::{FairQueue, Turn};
use atlas_router_core::{Failure, FailureKind, Part};
use futures::StreamExt;
use tokio::sync::{mpsc, oneshot};

pub(super) struct LocalModel {
    /// The thread runs one job at a time.
    queue: FairQueue,
    jobs: mpsc::UnboundedSender<(Job, Turn)>,
}

impl LocalModel {
    pub async fn load(source: &str) -> Result<Self, Failure> {
        let (jobs, waiting) = mpsc::unbounded_channel();
        let (loaded, ready) = oneshot::channel();
        let source = source.to_owned();
        std::thread::spawn(move || match Generator::load(&source) {
            Ok(generator) => {
                loaded.send(Ok(())).ok();
                work(generator, waiting);
            }
            Err(error) => {
                loaded.send(Err(format!("cannot load {source}: {error}"))).ok();
            }
        });
        ready.await.map_err(|_| stopped())?.map_err(|reason| FailureKind::NotReady.because(reason))?;
        Ok(Self { queue: FairQueue::new(1), jobs })
    }
}

fn work(mut generator: Generator, mut jobs: mpsc::UnboundedReceiver<(Job, Turn)>) {
    while let Some((job, _turn)) = jobs.blocking_recv() {
        if let Err(error) = generator.run(&job) {
            let failure = match error.downcast::<Failure>() {
                Ok(failure) => *failure,
                Err(other) => FailureKind::Broken.because(other),
            };
            job.chunks.unbounded_send(Err(failure)).ok();
        }
    }
}

fn stopped() -> Failure {
    FailureKind::Broken.because("the model's thread has stopped")
}

#[async_trait::async_trait]
impl Model for LocalModel {
    async fn start(&self, call: &Call<'_>) -> Result<Chunks, Failure> {
        let mut parts = call.prompt.messages.iter().flat_map(|message| &message.parts);
        if parts.any(|part| !matches!(part, Part::Text(_))) {
            return Err(FailureKind::Rejected.because("a local model reads text alone"));
        }
        let turn = self.queue.wait(call.caller).await;
        let (chunks, stream) = futures::channel::mpsc::unbounded();
        let prompt = call.limited_prompt().into_owned();
        let job = Job { prompt, preamble: call.preamble, billable: call.billable.clone(), chunks };
        self.jobs.send((job, turn)).map_err(|_| stopped())?;
        Ok(stream.boxed())
    }
}
