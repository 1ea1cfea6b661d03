//! `feedback`.

use super::{Output, client::Server, inputs::share};
use crate::control::GRADE_NOT_KEPT;
use atlas_router_proto::v1;
use serde_json::json;

#[derive(clap::Args)]
#[command(allow_negative_numbers = true)]
pub struct Feedback {
    /// The `id` of the answer
    id: String,
    /// From 0 (wrong) to 1 (right)
    #[arg(value_parser = share)]
    score: f64,
    #[command(flatten)]
    server: Server,
}

impl Feedback {
    pub async fn run(self, out: Output) -> anyhow::Result<()> {
        let request = v1::FeedbackRequest { id: self.id, score: Some(self.score), ..Default::default() };
        let kept = self.server.router().await?.feedback(request).await?.into_inner().kept;
        out.show(&json!({"kept": kept}), || if kept { "Kept.".into() } else { format!("Not kept: {GRADE_NOT_KEPT}.") })
    }
}
