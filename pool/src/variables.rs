//! `${VAR}` in a setting, which keeps a secret out of the file.

/// `text` with each `${VAR}`, `${env:VAR}` and `${VAR:-default}` filled in from the environment.
pub(crate) fn expand(text: &str) -> Result<String, String> {
    expand_with(text, |name| std::env::var(name).ok())
}

/// The values that `expand` takes from the environment.
pub(crate) fn secrets_in(text: &str) -> Vec<String> {
    let mut secrets = Vec::new();
    let note = |name: &str| std::env::var(name).ok().inspect(|value| secrets.push(value.trim().to_owned()));
    expand_with(text, note).ok();
    secrets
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
    fn a_variable_is_filled_in_once_and_a_missing_one_is_named() {
        let expand = |text| expand_with(text, |name| (name == "KEY").then(|| "${OTHER}\n".into()));
        assert_eq!(expand("a ${KEY} ${env:KEY} ${NONE:-b} $KEY ${").unwrap(), "a ${OTHER} ${OTHER} b $KEY ${");
        assert_eq!(expand("${NONE}").unwrap_err(), "the variable NONE is not set");
    }
}
