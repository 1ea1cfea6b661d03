//! An HTTP service that a tool calls. Whatever goes wrong with it is the tool's failure, and no model's.

use crate::values::{variable_name, web_url};
use atlas_router_core::{Failure, FailureKind, with_causes};
use atlas_router_dialect::read_error;
use bytes::Bytes;
use reqwest::{Client, Method, RequestBuilder, Url, redirect::Policy};
use serde::de::DeserializeOwned;
use std::{sync::OnceLock, time::Duration};

/// A search takes a second or two, and a reward model not many more.
const TIMEOUT: Duration = Duration::from_secs(20);
/// Many times a page of results.
const MAX_RESPONSE_BYTES: usize = 4 << 20;

pub(crate) struct WebService {
    /// For errors.
    name: &'static str,
    pub url: Url,
    key_variable: Option<String>,
    client: OnceLock<Result<Client, String>>,
}

impl WebService {
    pub fn new(name: &'static str, url: &str, key_variable: Option<String>) -> Result<Self, String> {
        let url = web_url(url).ok_or_else(|| format!("{name}'s address must start with http:// or https://"))?;
        Ok(Self { name, url, key_variable: key_variable.map(variable_name).transpose()?, client: OnceLock::new() })
    }

    /// `None` if it takes none.
    pub fn key(&self) -> Result<Option<String>, Failure> {
        let Some(variable) = &self.key_variable else { return Ok(None) };
        let key = std::env::var(variable).ok().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
        key.map(Some).ok_or_else(|| FailureKind::NotReady.because(format!("the variable {variable} is not set")))
    }

    /// No redirect is followed, since that could take the key, or the router, anywhere.
    pub fn request(&self, method: Method, url: Url) -> Result<RequestBuilder, Failure> {
        let build = || {
            crate::http_client().timeout(TIMEOUT).redirect(Policy::none()).build().map_err(|error| with_causes(&error))
        };
        let client = self.client.get_or_init(build).as_ref().map_err(|cause| FailureKind::NotReady.because(cause))?;
        Ok(client.request(method, url).header("accept", "application/json"))
    }

    /// `cause` follows the service's name, as in "answers 500".
    pub fn down(&self, cause: &str) -> Failure {
        FailureKind::ToolDown.because(format!("{} {cause}", self.name))
    }

    /// `meaning` explains a status that is particular to the service. Its own words are left out: they may quote the key.
    pub async fn send<T: DeserializeOwned>(
        &self,
        request: RequestBuilder,
        meaning: impl Fn(u16) -> Option<&'static str>,
    ) -> Result<T, Failure> {
        let down = |cause: &str| self.down(cause);
        let broken = |error: reqwest::Error| down(&format!("cannot be reached: {}", with_causes(&error.without_url())));
        let mut response = request.send().await.map_err(broken)?;
        let status = response.status().as_u16();
        if !response.status().is_success() {
            let usual = match read_error(status, None, Bytes::new()).kind {
                FailureKind::BadKey => "it does not take the key",
                FailureKind::Denied => "it does not take the key, or the address is wrong",
                FailureKind::Billing => "the account has no credit",
                FailureKind::RateLimited(_) => "it is over its rate limit",
                _ => "it failed",
            };
            let failure = down(&format!("answers {status}: {}", meaning(status).unwrap_or(usual)));
            return Err(Failure { codes: status.to_string(), ..failure });
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(broken)? {
            body.extend(chunk);
            if body.len() > MAX_RESPONSE_BYTES {
                return Err(down("answers with more than 4 MiB"));
            }
        }
        serde_json::from_slice(&body).map_err(|_| down("answers with something other than the JSON of its API"))
    }
}
