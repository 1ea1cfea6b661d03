//! A request, apart from any protocol.

use crate::{
    refusal::{Cause, Result, require},
    tenant::Tenant,
};
use atlas_router_core::{Alpha, Needs, Prompt, Role};
use atlas_router_dialect::MAX_STOPS;
use atlas_router_policy::{Mode, Query};
use atlas_router_profiler::{Classification, view};
use std::time::Duration;

pub struct Request {
    pub prompt: Prompt,
    needs: Needs,
    /// The text by which it is routed.
    pub view: String,
    pub options: Options,
}

/// What a caller may say besides the prompt.
#[derive(Default)]
pub struct Options {
    pub alpha: Option<f64>,
    pub mode: Option<Mode>,
    pub max_cost_usd: Option<f64>,
    pub timeout: Option<Duration>,
}

impl Request {
    /// Takes time in proportion to the prompt.
    pub fn new(prompt: Prompt, options: Options) -> Result<Self> {
        check_prompt(&prompt)?;
        if let Some(alpha) = options.alpha.filter(|alpha| Alpha::try_from(*alpha).is_err()) {
            return Err(Cause::Invalid.because(format!("`alpha` must be from 0 to 1, not {alpha}")));
        }
        require(options.max_cost_usd.is_none_or(|most| most >= 0.0), "`max_cost_usd` must be 0 or more")?;
        Ok(Self { needs: prompt.needs(), view: view(&prompt.messages).into_owned(), prompt, options })
    }

    pub(super) fn query<'a>(&'a self, tenant: &Tenant, classification: &'a Classification) -> Query<'a> {
        Query {
            prompt: &self.prompt,
            classification,
            needs: self.needs,
            alpha: tenant.alpha(self.options.alpha.map(Alpha::nearest)),
            mode: self.options.mode.unwrap_or(tenant.settings.mode),
            max_cost_usd: self.options.max_cost_usd,
            will_run: true,
        }
    }
}

fn check_prompt(prompt: &Prompt) -> Result<()> {
    let parameters = &prompt.parameters;
    require(!prompt.is_blank(), "`query` or `messages` must hold some text or an image")?;
    let roles_are_known = prompt.messages.iter().all(|message| message.role != Role::Other);
    require(roles_are_known, "`role` must be system, developer, user, assistant or tool")?;
    require(parameters.max_output_tokens != Some(0), "`max_output_tokens` (`max_tokens` over HTTP) must be 1 or more")?;
    require((0.0..=2.0).contains(&parameters.temperature.unwrap_or(0.0)), "`temperature` must be from 0 to 2")?;
    require(parameters.stop.len() <= MAX_STOPS, "`stop` is over the limit of 16")?;
    require(!parameters.stop.iter().any(String::is_empty), "`stop` must not hold an empty text")
}
