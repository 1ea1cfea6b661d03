//! What an endpoint is sent from the environment: its key, and the variables in its headers and parameters.

use super::spec::Remote;
use crate::variables::Secrets;
use atlas_router_core::{Dialect, Failure, FailureKind, Json};
use atlas_router_dialect::Rules;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

/// Anthropic requires a version. Servers that copy its API know this one, and a later one takes no `temperature`.
pub const ANTHROPIC_VERSION: &str = "2023-06-01";

pub(super) struct Credentials {
    /// The values are marked sensitive, so they never print.
    pub headers: HeaderMap,
    pub rules: Rules,
    secrets: Secrets,
}

impl Credentials {
    pub fn read(remote: &Remote) -> Result<Self, Failure> {
        let mut credentials =
            Self { headers: HeaderMap::new(), rules: remote.rules.clone(), secrets: Secrets::default() };
        credentials.fill_in(remote).map_err(|cause| FailureKind::NotReady.because(cause))?;
        Ok(credentials)
    }

    fn fill_in(&mut self, remote: &Remote) -> Result<(), String> {
        self.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if remote.rules.dialect == Dialect::Anthropic {
            self.headers.insert("anthropic-version", HeaderValue::from_static(ANTHROPIC_VERSION));
        }
        if let Some(variable) = &remote.place.api_key_env {
            self.add_key(variable)?;
        }
        for (name, template) in &remote.place.headers {
            let value = self.secrets.expand(template).map_err(|cause| format!("the header {name}: {cause}"))?;
            let name = HeaderName::try_from(name).map_err(|error| error.to_string())?;
            self.add_header(&name, &value).ok_or_else(|| format!("{name} holds characters that no header has"))?;
        }
        self.rules.params.clear();
        for (name, template) in &remote.rules.params {
            let mut value = template.to_tree()?;
            self.expand_strings(&mut value).map_err(|cause| format!("the parameter {name}: {cause}"))?;
            self.rules.params.push((name.clone(), Json::of(&value)));
        }
        Ok(())
    }

    fn add_key(&mut self, variable: &str) -> Result<(), String> {
        let key = std::env::var(variable).unwrap_or_default().trim().to_owned();
        if key.is_empty() {
            return Err(format!("the API key is missing: set {variable}"));
        }
        let added = match self.rules.dialect {
            Dialect::Anthropic => self.add_header(&HeaderName::from_static("x-api-key"), &key),
            Dialect::Chat | Dialect::Responses => self.add_header(&AUTHORIZATION, &format!("Bearer {key}")),
        };
        self.secrets.add(&key);
        added.ok_or_else(|| format!("{variable} holds characters that no API key has"))
    }

    fn add_header(&mut self, name: &HeaderName, value: &str) -> Option<()> {
        let mut value = HeaderValue::try_from(value).ok()?;
        value.set_sensitive(true);
        self.headers.insert(name, value);
        Some(())
    }

    fn expand_strings(&mut self, value: &mut Value) -> Result<(), String> {
        match value {
            Value::String(text) => self.secrets.expand(text).map(|expanded| *text = expanded),
            Value::Array(items) => items.iter_mut().try_for_each(|item| self.expand_strings(item)),
            Value::Object(fields) => fields.values_mut().try_for_each(|field| self.expand_strings(field)),
            Value::Null | Value::Bool(_) | Value::Number(_) => Ok(()),
        }
    }

    pub fn without_secrets(&self, failure: Failure) -> Failure {
        Failure { reason: self.secrets.hide_in(failure.reason), ..failure }
    }
}
