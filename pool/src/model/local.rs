//! A model in this process, on a thread of its own.

use super::{Call, Chunk, Chunks, Model, generate::Generator};
use atlas_router_core::{Failure, FailureKind, Prompt};
use futures::{StreamExt, channel::mpsc::UnboundedSender};
use tokio::sync::{mpsc, oneshot};

pub(super) struct LocalModel {
    jobs: mpsc::Sender<Job>,
}

pub(super) struct Job {
    pub prompt: Prompt,
    pub preamble: usize,
    /// Unbounded so that a slow reader cannot hold up the thread. The model's window bounds what it can hold.
    pub chunks: UnboundedSender<Result<Chunk, Failure>>,
}

impl LocalModel {
    pub async fn load(source: &str) -> Result<Self, Failure> {
        let (jobs, mut queue) = mpsc::channel::<Job>(1);
        let (loaded, ready) = oneshot::channel();
        let source = source.to_owned();
        std::thread::spawn(move || match Generator::load(&source) {
            Err(error) => drop(loaded.send(Err(format!("cannot load {source}: {error}")))),
            Ok(mut generator) => {
                drop(loaded.send(Ok(())));
                while let Some(job) = queue.blocking_recv() {
                    if let Err(error) = generator.run(&job) {
                        let failure =
                            error.downcast().map_or_else(|other| FailureKind::Broken.because(other), |own| *own);
                        drop(job.chunks.unbounded_send(Err(failure)));
                    }
                }
            }
        });
        ready.await.map_err(|_| stopped())?.map_err(|reason| FailureKind::NotReady.because(reason))?;
        Ok(Self { jobs })
    }
}

fn stopped() -> Failure {
    FailureKind::Broken.because("the model's thread has stopped")
}

#[async_trait::async_trait]
impl Model for LocalModel {
    async fn start(&self, call: &Call<'_>) -> Result<Chunks, Failure> {
        let (chunks, stream) = futures::channel::mpsc::unbounded();
        let job = Job { prompt: call.prompt.clone(), preamble: call.preamble, chunks };
        self.jobs.send(job).await.map_err(|_| stopped())?;
        Ok(stream.boxed())
    }
}
