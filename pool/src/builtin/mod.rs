//! The built-in tools, by the name that a pool gives as `builtin`. A new one is a file in this folder, and an entry here.

mod best_of;
mod calculator;
mod documents;
mod look;
mod ocr;
mod python;
mod upright;
mod web_search;

use crate::tool::Tool;
use std::{path::Path, sync::Arc};

/// Makes a tool from the other keys of its table. Paths in them are relative to the folder.
type Build = fn(toml::Table, &Path) -> Result<Arc<dyn Tool>, String>;

const BUILTINS: &[(&str, Build)] = &[
    ("best_of", best_of::build),
    ("calculator", calculator::build),
    ("documents", documents::build),
    ("look", look::build),
    ("ocr", ocr::build),
    ("python", python::build),
    ("web_search", web_search::build),
];

pub(crate) fn build(name: &str, settings: toml::Table, folder: &Path) -> Result<Arc<dyn Tool>, String> {
    let Some((_, build)) = BUILTINS.iter().find(|(known, _)| *known == name) else {
        let known: Vec<_> = BUILTINS.iter().map(|(known, _)| *known).collect();
        return Err(format!("builtin is one of {}, and not {name:.40}", known.join(", ")));
    };
    build(settings, folder)
}
