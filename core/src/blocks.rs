//! Finds the blocks of a text that stand on lines of their own, between a pair of delimiters.

/// Each may take a search of the rest of the text, and no harness has more in one part of a turn.
const MOST_OPENINGS: usize = 64;
/// A line that starts and ends with one of these, with a title between, opens a block. The next such line closes it.
const RULES: [&str; 2] = ["---", "==="];

pub(crate) enum Stretch<'a> {
    Bare(&'a str),
    Block(Block<'a>),
}

pub(crate) struct Block<'a> {
    /// With its delimiters, and any heading just above it.
    pub whole: &'a str,
    /// That of an element. It is empty for any other block.
    pub name: &'a str,
    pub content: &'a str,
}

/// All of `text` but white space, in order. What lies in a code fence is bare.
pub(crate) fn stretches(text: &str) -> Vec<Stretch<'_>> {
    let mut stretches = Vec::new();
    let mut bare_start = 0;
    let mut heading_start = None;
    let mut is_fenced = false;
    let mut openings = 0;
    let mut at = 0;
    while at < text.len() && openings < MOST_OPENINGS {
        let rest = text[at..].trim_start();
        at = text.len() - rest.len();
        is_fenced ^= rest.starts_with("```");
        let may_open = !is_fenced && rest.starts_with(['<', '[', '-', '=']) && !rest.starts_with("- ");
        openings += usize::from(may_open);
        let Some((name, content, after)) = may_open.then(|| opened_by(rest)).flatten() else {
            heading_start = rest.starts_with('#').then_some(at);
            at += rest.find('\n').unwrap_or(rest.len());
            continue;
        };
        let start = heading_start.take().unwrap_or(at);
        at = text.len() - after.len();
        stretches.push(Stretch::Bare(text[bare_start..start].trim()));
        stretches.push(Stretch::Block(Block { whole: &text[start..at], name, content: content.trim() }));
        bare_start = at;
    }
    stretches.push(Stretch::Bare(text[bare_start..].trim()));
    stretches.retain(|stretch| !matches!(stretch, Stretch::Bare("")));
    stretches
}

/// The name and the content of the block that `text` starts with, and what follows it.
fn opened_by(text: &str) -> Option<(&str, &str, &str)> {
    if let Some(rest) = text.strip_prefix("<!--") {
        return closed_by(rest, "-->").map(|(content, after)| ("", content, after));
    }
    if let Some(rest) = text.strip_prefix('[') {
        // With one word, as in `[PYTHON]` or `[quote]`, it marks what a user has pasted.
        let (title, rest) = rest.split_once(']').filter(|(title, _)| title.contains([' ', '_', '-']))?;
        return closed_by(rest, &format!("[/{title}]")).map(|(content, after)| ("", content, after));
    }
    if let Some(rest) = text.strip_prefix('<') {
        let (tag, rest) = rest.split_once('>')?;
        let name = tag.split([' ', '\n', '/']).next().filter(|name| name.starts_with(char::is_alphabetic))?;
        if tag.ends_with('/') {
            return ends_line(rest).then_some((name, "", rest));
        }
        // A name of several words is closed by all of them, and attributes are not repeated.
        let closing = format!("</{}>", if tag.contains('=') { name } else { tag });
        return closed_by(rest, &closing).map(|(content, after)| (name, content, after));
    }
    let (_, rest) = text.split_once('\n').filter(|(line, _)| is_titled_rule(line))?;
    let mut lines = rest.split_inclusive('\n');
    let content_bytes: usize = lines.clone().take_while(|line| !is_titled_rule(line)).map(str::len).sum();
    let closing = lines.find(|line| is_titled_rule(line))?;
    Some(("", &rest[..content_bytes], &rest[content_bytes + closing.len()..]))
}

/// One in the middle of a line is only quoted.
fn closed_by<'a>(text: &'a str, closing: &str) -> Option<(&'a str, &'a str)> {
    let mut splits = text.match_indices(closing).map(|(at, _)| (&text[..at], &text[at + closing.len()..]));
    splits.find(|(_, after)| ends_line(after))
}

/// Another element may follow at once.
fn ends_line(after: &str) -> bool {
    after.trim_start_matches([' ', '\r']).chars().next().is_none_or(|next| next == '\n' || next == '<')
}

fn is_titled_rule(line: &str) -> bool {
    let line = line.trim();
    RULES.iter().any(|rule| line.starts_with(rule) && line.ends_with(rule)) && line.contains(char::is_alphabetic)
}
