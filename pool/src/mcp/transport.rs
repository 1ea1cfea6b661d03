//! How a server is reached.

use serde::Deserialize;
use std::{collections::BTreeMap, fmt};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Transport {
    Stdio { command: String, args: Vec<String>, env: Secrets },
    Http { url: String, api_key_env: Option<String>, headers: Secrets },
}

#[derive(Clone, Default, PartialEq, Deserialize)]
pub(crate) struct Secrets(pub BTreeMap<String, String>);

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
