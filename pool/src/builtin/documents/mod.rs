//! A search over a folder of documents, with no server to run.

mod files;
mod html;
mod index;
mod passages;
mod pdf;
mod store;
mod words;

use crate::tool::{Context, Found, Run, Searcher, Tool, answer_from_search, read_settings};
use atlas_router_core::{Failure, FailureKind, Reply};
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use index::Index;
use serde::Deserialize;
use std::{
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    path: PathBuf,
}

/// It goes on if the request that began it leaves, and later ones wait for the same work.
type Indexing = Shared<BoxFuture<'static, Result<Arc<Index>, Failure>>>;

/// A reload makes a new one, which brings the index up to date.
struct Documents {
    folder: PathBuf,
    index: OnceLock<Indexing>,
}

pub(super) fn build(settings: toml::Table, pool_folder: &Path) -> Result<Arc<dyn Tool>, String> {
    let Settings { path } = read_settings(settings)?;
    Ok(Arc::new(Documents { folder: pool_folder.join(path), index: OnceLock::new() }))
}

impl Documents {
    async fn index(&self) -> Result<Arc<Index>, Failure> {
        let start = || {
            let folder = self.folder.clone();
            let off = |cause: String| FailureKind::NotReady.because(cause);
            let work =
                move || Index::up_to_date(&folder).map_err(|error| off(format!("{}: {error}", folder.display())));
            let task = tokio::task::spawn_blocking(work);
            async move { task.await.map_err(|error| off(error.to_string()))?.map(Arc::new) }.boxed().shared()
        };
        self.index.get_or_init(start).clone().await
    }
}

#[async_trait::async_trait]
impl Searcher for Documents {
    fn subject(&self) -> &'static str {
        "a folder of documents, by their words"
    }

    async fn search(&self, query: &str, context: Context<'_>) -> Result<Vec<Found>, Failure> {
        let index = self.index().await?;
        let query = query.to_owned();
        let down = |cause: String| FailureKind::ToolDown.because(format!("the index of documents: {cause}"));
        let found = context.resources.processor.run(context.caller, move || index.search(&query)).await;
        found.map_err(|error| down(error.to_string()))?.map_err(|error| down(error.to_string()))
    }
}

#[async_trait::async_trait]
impl Tool for Documents {
    async fn run(&self, run: Run<'_>) -> Result<Reply, Failure> {
        answer_from_search(run, self).await
    }

    async fn prepare(&self, _context: Context<'_>) -> Result<(), Failure> {
        self.index().await.map(drop)
    }

    fn is_private(&self) -> bool {
        true
    }

    async fn try_out(&self, _context: Context<'_>) -> Result<String, Failure> {
        let index = self.index().await?;
        if index.lacks_pdf_reader {
            return Err(FailureKind::NotReady.because(format!("its PDFs are left out: {}", pdf::NotInstalled)));
        }
        Ok(format!("{} passages of {} files", index.passages, index.files))
    }
}
