//! The built-in tools, by the name that a pool gives as `builtin`. A new one is a file in this folder, and an entry here.

mod calculator;
mod python;

use crate::tool::Tool;
use std::sync::Arc;

/// Makes a tool from the other keys of its table.
type Build = fn(toml::Table) -> Result<Arc<dyn Tool>, String>;

const BUILTINS: &[(&str, Build)] = &[("calculator", calculator::build), ("python", python::build)];

pub(crate) fn build(name: &str, settings: toml::Table) -> Result<Arc<dyn Tool>, String> {
    let Some((_, build)) = BUILTINS.iter().find(|(known, _)| *known == name) else {
        let known: Vec<_> = BUILTINS.iter().map(|(known, _)| *known).collect();
        return Err(format!("builtin is {}, not {name:.40}", known.join(" or ")));
    };
    build(settings)
}
