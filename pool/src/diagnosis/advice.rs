//! Which key of the pool would fix a failed trial.

use super::trial::Trial;
use crate::{Backend, endpoint::Endpoint};
use atlas_router_core::{Dialect, Failure, FailureKind};

const ADDRESS: &str = "check base_url, which ends in /v1, and upstream_name and dialect";

/// `None` where the failure itself says what to do.
pub(super) fn for_failure(failure: &Failure, trial: Trial, endpoint: &Endpoint) -> Option<String> {
    let Backend::Remote(remote) = &endpoint.backend else { return None };
    let advice = match failure.kind {
        FailureKind::NotReady | FailureKind::Exhausted => return None,
        FailureKind::BadKey => match &remote.place.api_key_env {
            Some(variable) => return Some(format!("check the key in {variable}, which api_key_env names")),
            None => "give the key with api_key_env, or check the one in headers",
        },
        FailureKind::Billing | FailureKind::Unpaid => "add credit to the account: no key of the pool fixes this",
        FailureKind::RateLimited(_) => "try again later, lower max_concurrency, or add endpoints",
        FailureKind::Timeout => "check base_url, or raise connect_timeout_seconds or timeout_seconds",
        _ => return Some(for_parameter(failure, trial, endpoint).unwrap_or_else(|| for_trial(trial).into())),
    };
    Some(advice.into())
}

fn for_parameter(failure: &Failure, trial: Trial, endpoint: &Endpoint) -> Option<String> {
    let rules = &endpoint.spec.rules;
    let parameter = failure.parameter?;
    let blames_reasoning = trial == Trial::Tools && rules.dialect == Dialect::Chat && parameter.contains("reasoning");
    Some(match parameter {
        _ if blames_reasoning => r#"set dialect = "responses", or params = { reasoning_effort = "none" }"#.into(),
        _ if rules.params.iter().any(|(name, _)| name == parameter) => format!("change {parameter} in params"),
        "max_completion_tokens" | "max_tokens" if rules.dialect == Dialect::Chat => {
            format!("set legacy_max_tokens = {}", !rules.legacy_max_tokens)
        }
        "temperature" | "stream_options" | "include" => format!(r#"add "{parameter}" to drop_params"#),
        _ => return None,
    })
}

fn for_trial(trial: Trial) -> &'static str {
    match trial {
        Trial::Answer => ADDRESS,
        Trial::Stream => r#"add "stream_options" to drop_params, or check what stands between the router and base_url"#,
        Trial::Temperature => r#"add "temperature" to drop_params"#,
        Trial::Tools => "set native_tools = false, or turn tool calls on at the server",
        Trial::Format => "set structured_output = false",
        Trial::Image => "set vision = false",
    }
}
