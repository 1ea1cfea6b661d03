//! Tuples, lists, intervals, sets and mappings, which are equal when their items are.

use super::Value;

/// The same for every way of writing the collection. `None` if `text` is not one.
pub(super) fn key(text: &str, depth: usize) -> Option<String> {
    let item = |text: &str| Value::at_depth(text.trim(), depth).as_item();
    let united = split(text, "\\cup")?;
    if united.len() > 1 {
        return Some(sorted(united.into_iter().map(item)).join(" or "));
    }
    let Some((open, inside, close)) = brackets(text) else { return bare_list(text, depth) };
    let mut items = split(inside, ",")?;
    // As in Python's "(1,)".
    items.pop_if(|last| last.trim().is_empty());
    let keys = if open == '{' {
        let entry = |text: &str| Some(split(text, ":")?.into_iter().map(item).collect::<Vec<_>>().join(":"));
        sorted(items.into_iter().map(entry).collect::<Option<Vec<_>>>()?)
    } else {
        items.into_iter().map(item).collect()
    };
    Some(format!("{open}{}{close}", keys.join(",")))
}

/// "1, 2 and 3". Its order may be the answer, so it counts, unless each number has a name.
fn bare_list(text: &str, depth: usize) -> Option<String> {
    let text = text.replace(", and ", ",").replace(" and ", ",");
    let items = split(&text, ",").filter(|items| items.len() > 1)?;
    let values: Vec<Value> = items.iter().map(|item| Value::at_depth(item.trim(), depth)).collect();
    if !values.iter().all(|value| value.is_number() || value.letter().is_some()) {
        return None;
    }
    let keys = values.iter().map(Value::as_item);
    let keys = if items.iter().all(|item| item.contains('=')) { sorted(keys) } else { keys.collect() };
    Some(keys.join(","))
}

fn sorted(keys: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut keys: Vec<String> = keys.into_iter().collect();
    keys.sort();
    keys
}

/// An interval's two brackets need not be of one kind.
fn brackets(text: &str) -> Option<(char, &str, char)> {
    let mut characters = text.chars();
    let (open, close) = (characters.next()?, characters.next_back()?);
    let is_pair = matches!((open, close), ('(' | '[', ')' | ']') | ('{', '}'));
    (is_pair && split(characters.as_str(), ",").is_some()).then_some((open, characters.as_str(), close))
}

/// At each `separator` that is outside all brackets and quotes. `None` if those do not pair up.
fn split<'a>(text: &'a str, separator: &str) -> Option<Vec<&'a str>> {
    let mut parts = Vec::new();
    let mut start = 0;
    let mut depth: usize = 0;
    let mut quote = None;
    let mut characters = text.char_indices();
    while let Some((at, character)) = characters.next() {
        match (quote, character) {
            (Some(_), '\\') => drop(characters.next()),
            (Some(open), _) => quote = Some(open).filter(|open| *open != character),
            (None, '"' | '\'') => quote = Some(character),
            (None, '(' | '[' | '{') => depth += 1,
            (None, ')' | ']' | '}') => depth = depth.checked_sub(1)?,
            (None, _) if depth == 0 && text[at..].starts_with(separator) => {
                parts.push(&text[start..at]);
                start = at + separator.len();
            }
            (None, _) => {}
        }
    }
    parts.push(&text[start..]);
    (depth == 0 && quote.is_none()).then_some(parts)
}
