//! What a pool says of a model.

use atlas_router_core::{Abilities, Prices, Prompt};
use atlas_router_dialect::Rules;
use std::{collections::BTreeMap, fmt, time::Duration};

#[derive(Clone, Debug, PartialEq)]
pub struct ModelSpec {
    pub prices: Prices,
    pub abilities: Abilities,
    /// One for each endpoint. A model that has none can be decided on, and not run.
    pub backends: Vec<Backend>,
    pub rules: Rules,
    pub max_concurrency: usize,
    /// When set, every call streams, since only a stream shows its first token.
    pub first_token_timeout: Option<Duration>,
    /// For a whole reply, or for a silence in one that is passed on as it comes.
    pub timeout: Duration,
}

impl ModelSpec {
    /// Whether the pool has a price for that, or the prompt asks for it.
    pub fn charges_for_cache_write(&self, prompt: &Prompt) -> bool {
        self.prices.cache_write.is_some() || self.rules.asks_to_cache(prompt)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Backend {
    Remote(Box<Remote>),
    /// A hub name or a folder.
    Local(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Remote {
    pub place: Place,
    /// Its share of the model's calls is in proportion to this.
    pub weight: f64,
    pub rules: Rules,
    pub connect_timeout: Duration,
}

/// A model at a server, under an account.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub base_url: reqwest::Url,
    pub upstream_name: String,
    pub api_key_env: Option<String>,
    /// With each `${VAR}` as it was written.
    pub headers: BTreeMap<String, String>,
}

impl Backend {
    pub(crate) fn is_same_place(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Remote(own), Self::Remote(other)) => {
                own.place == other.place && own.rules.dialect == other.rules.dialect
            }
            _ => self == other,
        }
    }
}

/// Without the user, password and query of an address, which may be secret.
impl fmt::Display for Backend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(source) => formatter.write_str(source),
            Self::Remote(remote) => {
                let Place { base_url, upstream_name, .. } = &remote.place;
                write!(formatter, "{upstream_name} at {}{}", base_url.origin().ascii_serialization(), base_url.path())
            }
        }
    }
}
