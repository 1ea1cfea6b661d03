//! The Python in a reply, and the examples of its use that a query shows.

use crate::answer::{pattern, without_reasoning};
use regex::Regex;
use serde::Serialize;
use std::sync::LazyLock;

/// Bounds the work of a check. A query shows a handful.
const MOST_EXAMPLES: usize = 64;
/// Of one example, with the value that it expects.
const MOST_EXAMPLE_LINES: usize = 40;
const FENCE: &str = "```";

/// Whether it is Python is for an interpreter to say.
#[derive(Debug, PartialEq, Serialize)]
pub struct Example {
    pub source: String,
    /// What the interactive prompt would show. Empty where the source asserts or prepares something.
    pub expected: String,
}

/// The blocks of Python in Markdown, or the whole text if it is a bare program.
pub fn programs(text: &str) -> Vec<&str> {
    static DEFINITION: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?m)^(?:(?:async )?def \w+ *\(|class \w+.*:\r?$|import [\w.]+(?:, [\w.]+)*(?: as \w+)?\r?$|from [\w.]+ import )",
        )
    });
    let text = without_reasoning(text);
    if !text.contains(FENCE) {
        let is_preamble = |line: &str| line.is_empty() || line.starts_with(['#', '@']);
        let is_bare = DEFINITION.find(text).is_some_and(|first| text[..first.start()].lines().all(is_preamble));
        return if is_bare { vec![text] } else { Vec::new() };
    }
    let mut programs = Vec::new();
    for block in text.split(FENCE).skip(1).step_by(2) {
        let Some((language, code)) = block.split_once('\n') else { continue };
        let is_python = match language.trim().to_lowercase().as_str() {
            "python" | "python3" | "py" => true,
            "" => DEFINITION.is_match(code),
            _ => false,
        };
        if is_python && !code.trim_start().starts_with(">>>") {
            programs.push(code);
        }
    }
    programs
}

/// Doctests, asserts, and calls that are shown with their results.
pub fn examples(query: &str) -> Vec<Example> {
    let mut examples = Vec::new();
    let mut lines = query.lines().map(str::trim).peekable();
    while let Some(line) = lines.next().filter(|_| examples.len() < MOST_EXAMPLES) {
        if let Some(source) = line.strip_prefix(">>> ") {
            let mut source = source.to_owned();
            while let Some(more) = lines.next_if(|next| next.starts_with("... ")) {
                source.extend(["\n", &more["... ".len()..]]);
            }
            let ends_output =
                |next: &str| next.is_empty() || [">>>", "\"\"\"", "'''", FENCE].iter().any(|end| next.starts_with(end));
            let output: Vec<&str> = std::iter::from_fn(|| lines.next_if(|next| !ends_output(next))).collect();
            examples.push(call_with_result(&source).unwrap_or(Example { source, expected: output.join("\n") }));
        } else if line.starts_with("assert ") {
            let mut source = line.to_owned();
            let mut depth = bracket_balance(line);
            for _ in 0..MOST_EXAMPLE_LINES {
                let Some(more) = lines.next_if(|next| depth > 0 && !next.starts_with("assert ")) else { break };
                depth += bracket_balance(more);
                source.extend(["\n", more]);
            }
            // A question mark stands where the query asks for a value, and gives none.
            if !source.ends_with('?') {
                examples.push(Example { source, expected: String::new() });
            }
        } else {
            examples.extend(call_with_result(line));
        }
    }
    examples
}

/// "f(2) == 4", "f(2) => 4" or "f(2) returns 4".
fn call_with_result(line: &str) -> Option<Example> {
    static CALL: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r#"^(?:[-*] )?([A-Za-z_]\w+\(.*\)) *(?:# *)?(?:==>|==|=>|->|➞|(?:should )?returns?) *([-\d\[({'"TFN].*?)\.?$"#,
        )
    });
    let found = CALL.captures(line)?;
    Some(Example { source: found[1].into(), expected: found[2].into() })
}

fn bracket_balance(line: &str) -> isize {
    line.matches(['(', '[', '{']).count() as isize - line.matches([')', ']', '}']).count() as isize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn examples_are_found_as_people_write_them() {
        let query = "def f(n) -> int:\n  \"\"\"Doubles.\n  >>> f(1)\n  2\n  >>> f(2) == 4\n  \"\"\"\n\
                     f(3) => 6\nhalf(4) => 2.\nassert f(\n5) == 10\nassert f(6) == ??\nSo f(7) is large.";
        let found = examples(query);
        let found: Vec<_> = found.iter().map(|example| (&*example.source, &*example.expected)).collect();
        assert_eq!(found, [("f(1)", "2"), ("f(2) == 4", ""), ("half(4)", "2"), ("assert f(\n5) == 10", "")]);
    }

    #[test]
    fn only_python_is_a_program() {
        let reply = "<think>```python\nx\n```</think>Run:\n```sh\nls\n```\n```\ndef f(): 1\n```\n```Python\nf(";
        assert_eq!(programs(reply), ["def f(): 1\n", "f("]);
        assert_eq!(programs("def f(): 1"), ["def f(): 1"]);
        assert_eq!(programs("# Adds.\nimport math as m").len(), 1);
        assert!(programs("Use a loop.").is_empty());
    }
}
