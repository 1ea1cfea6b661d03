//! The names that clients ask for, and what each means in this pool.

use std::collections::BTreeMap;
use wildmatch::WildMatch;

/// In place of a model's name, it asks the router to choose.
pub const AUTO: &str = "auto";
/// No model's name is longer, and a caller's name is matched against every glob.
const MAX_GLOBBED_BYTES: usize = 256;
const WILDCARDS: [char; 2] = ['*', '?'];

#[derive(Clone, Default)]
pub struct Aliases {
    exact: BTreeMap<String, String>,
    /// Those that spell out the most come first.
    globs: Vec<(WildMatch, String)>,
}

impl Aliases {
    /// Each alias is a name or a glob, with the model that it means or `AUTO`.
    pub(super) fn new(aliases: BTreeMap<String, String>) -> Self {
        let (mut globs, exact): (Vec<_>, Vec<_>) = aliases.into_iter().partition(|(name, _)| name.contains(WILDCARDS));
        globs.sort_by_key(|(glob, _)| std::cmp::Reverse(glob.replace('*', "").len()));
        let globs = globs.into_iter().map(|(glob, meaning)| (WildMatch::new(&glob), meaning)).collect();
        Self { exact: exact.into_iter().collect(), globs }
    }

    /// A glob never takes the name of a model away from it. An exact alias does.
    pub(super) fn meaning_of<'a>(
        &'a self,
        name: &'a str,
        is_of_model: bool,
        may_use: impl Fn(&str) -> bool,
    ) -> &'a str {
        let is_globbed = !is_of_model && name != AUTO && name.len() <= MAX_GLOBBED_BYTES;
        let by_glob = || {
            let (_, meaning) = self.globs.iter().find(|(glob, _)| is_globbed && glob.matches(name))?;
            Some(if may_use(meaning) { meaning.as_str() } else { AUTO })
        };
        self.exact.get(name).map(String::as_str).or_else(by_glob).unwrap_or(name)
    }
}
