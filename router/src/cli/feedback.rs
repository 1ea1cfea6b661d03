//! `feedback`.

use super::{Output, client::Server, inputs::share};
use crate::control::GRADE_NOT_KEPT;
use atlas_router_proto::v1;
use clap::builder::NonEmptyStringValueParser;
use serde_json::json;

#[derive(clap::Args)]
#[command(allow_negative_numbers = true, allow_missing_positional = true)]
pub struct Feedback {
    /// The `id` of the answer, or of any step of an agent's task
    #[arg(required_unless_present = "session")]
    id: Option<String>,
    /// From 0 (wrong) to 1 (right)
    #[arg(value_parser = share)]
    score: f64,
    /// In place of an id: grade every task that this session has begun
    #[arg(long, value_name = "NAME", conflicts_with = "id", value_parser = NonEmptyStringValueParser::new())]
    session: Option<String>,
    /// Leave the session's earlier grades as they are, as a hook that runs after each task should
    #[arg(long, requires = "session")]
    only_ungraded: bool,
    /// Whose session it is, where no key says so
    #[arg(long, requires = "session")]
    tenant: Option<String>,
    #[command(flatten)]
    server: Server,
}

impl Feedback {
    pub async fn run(self, out: Output) -> anyhow::Result<()> {
        let request = v1::FeedbackRequest {
            id: self.id.unwrap_or_default(),
            session: self.session.unwrap_or_default(),
            tenant: self.tenant.unwrap_or_default(),
            only_ungraded: self.only_ungraded,
            score: Some(self.score),
            ..Default::default()
        };
        let kept = self.server.router().await?.feedback(request).await?.into_inner().kept;
        out.show(&json!({"kept": kept}), || if kept { "Kept.".into() } else { format!("Not kept: {GRADE_NOT_KEPT}.") })
    }
}
