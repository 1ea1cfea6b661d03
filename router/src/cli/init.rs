//! `init`.

use super::{Output, inputs::check_output};
use anyhow::{Context, ensure};
use atlas_router_offline::init::{Draft, PriceMap, from_litellm, from_server};
use atlas_router_pool::PoolSpec;
use atlas_router_profiler::write_atomically;
use serde_json::json;
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("source").required(true)))]
pub struct Init {
    /// The config of a LiteLLM proxy
    #[arg(long, value_name = "CONFIG.yaml", group = "source")]
    litellm: Option<PathBuf>,
    /// A server that lists its models, such as http://localhost:8000/v1
    #[arg(long, value_name = "URL", group = "source")]
    base_url: Option<String>,
    /// The environment variable that has that server's key
    #[arg(long, value_name = "NAME", conflicts_with = "litellm")]
    api_key_env: Option<String>,
    /// LiteLLM's model_prices_and_context_window.json, for the prices and windows that the source lacks
    #[arg(long, value_name = "FILE")]
    prices: Option<PathBuf>,
    /// The pool to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Replace it if it exists
    #[arg(long)]
    force: bool,
}

impl Init {
    pub async fn run(self, out: Output) -> anyhow::Result<()> {
        check_output(&self.out, self.litellm.iter().chain(&self.prices).map(PathBuf::as_path))?;
        ensure!(
            self.force || !self.out.exists(),
            "{}: it exists, and may have your edits: --force replaces it",
            self.out.display()
        );
        let prices = self.prices.as_deref().map(PriceMap::load).transpose()?.unwrap_or_default();
        let draft = match &self.litellm {
            Some(file) => from_litellm(file, &prices)?,
            None => {
                from_server(self.base_url.as_deref().unwrap_or_default(), self.api_key_env.as_deref(), &prices).await?
            }
        };
        let [models, unpriced] = draft.names();
        ensure!(models.len() + unpriced.len() > 0, "no model could be carried over:\n- {}", draft.notes.join("\n- "));
        let text = draft.to_toml();
        if !models.is_empty() {
            PoolSpec::parse(&text, &self.out).context("the pool would not load, so it was not written")?;
        }
        write_atomically(&self.out, |file| file.write_all(text.as_bytes()))?;
        let result = json!({"models": models, "without_price": unpriced, "default_model": draft.default_model(), "notes": draft.notes});
        out.show(&result, || self.in_words(&draft))
    }

    fn in_words(&self, draft: &Draft) -> String {
        let file = self.out.display();
        let [models, unpriced] = draft.names();
        let mut lines = vec![match draft.default_model() {
            Some(default) => format!(
                "Wrote {file}, with {}.\nThe most expensive, {default}, answers `auto` until there is a profile.",
                models.join(", ")
            ),
            None => format!("Wrote {file}. It cannot be served until a model has its prices."),
        }];
        if !unpriced.is_empty() {
            lines.push(format!(
                "\nThese have no price, and are commented out: {}.\n\
                 Fill in their prices, or run this again with --force and LiteLLM's price map as --prices.",
                unpriced.join(", ")
            ));
        }
        if !draft.notes.is_empty() {
            lines.push(format!("\nNot carried over, or in need of a look:\n- {}", draft.notes.join("\n- ")));
        }
        lines.push(format!("\nNext: atlas-router check --pool {file}"));
        lines.join("\n")
    }
}
