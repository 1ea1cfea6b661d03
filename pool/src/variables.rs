//! `${VAR}` in a setting keeps a secret out of the file, and `Secrets` keeps it out of messages.

use std::cmp::Reverse;

/// A shorter value is no key, and hiding it would garble a message.
const SHORTEST_SECRET_BYTES: usize = 4;
/// A shorter start of a secret tells nothing, and may well be the start of an ordinary word.
const SHORTEST_CUT_SECRET_BYTES: usize = 8;
const HIDDEN: &str = "[hidden]";

/// What a message must not show. Some servers quote what they were sent in their errors.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Secrets(Vec<String>);

impl Secrets {
    pub fn add(&mut self, secret: &str) {
        if secret.len() >= SHORTEST_SECRET_BYTES {
            self.0.push(secret.into());
            // The longest come first, since one may be a part of another.
            self.0.sort_by_key(|secret| Reverse(secret.len()));
        }
    }

    /// As `expand`, and notes what came from the environment.
    pub fn expand(&mut self, text: &str) -> Result<String, String> {
        expand_with(text, |name| std::env::var(name).ok().inspect(|value| self.add(value.trim())))
    }

    pub fn hide_in(&self, mut message: String) -> String {
        for secret in &self.0 {
            message = message.replace(secret, HIDDEN);
            // The message may have been shortened in the middle of the secret.
            for (end, _) in secret.char_indices().rev().filter(|(end, _)| *end >= SHORTEST_CUT_SECRET_BYTES) {
                message = message.replace(&format!("{}…", &secret[..end]), &format!("{HIDDEN}…"));
            }
        }
        message
    }
}

/// `text` with each `${VAR}`, `${env:VAR}` and `${VAR:-default}` filled in from the environment.
pub(crate) fn expand(text: &str) -> Result<String, String> {
    expand_with(text, |name| std::env::var(name).ok())
}

fn expand_with(text: &str, mut look_up: impl FnMut(&str) -> Option<String>) -> Result<String, String> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, opened)) = rest.split_once("${") {
        let Some((inside, after)) = opened.split_once('}') else { break };
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
        let name = name.strip_prefix("env:").unwrap_or(name);
        let value = look_up(name).filter(|value| !value.trim().is_empty());
        let value = value.as_deref().map(str::trim).or(default);
        expanded += before;
        expanded += value.ok_or_else(|| format!("the variable {name} is not set"))?;
        rest = after;
    }
    Ok(expanded + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_whole_within_another_and_cut_short() {
        let mut secrets = Secrets::default();
        for secret in ["no", "sk-0123", "sk-0123-456789"] {
            secrets.add(secret);
        }
        let message = "no sk-0123-456789, no sk-0123, no sk-0123-45…";
        assert_eq!(secrets.hide_in(message.into()), "no [hidden], no [hidden], no [hidden]…");
    }

    #[test]
    fn a_variable_is_filled_in_once_and_a_missing_one_is_named() {
        let expand = |text| expand_with(text, |name| (name == "KEY").then(|| "${OTHER}\n".into()));
        assert_eq!(expand("a ${KEY} ${env:KEY} ${NONE:-b} $KEY ${").unwrap(), "a ${OTHER} ${OTHER} b $KEY ${");
        assert_eq!(expand("${NONE}").unwrap_err(), "the variable NONE is not set");
    }
}
