//! The text of a web page.

use html5gum::{
    Span, Tokenizer,
    emitters::callback::{CallbackEmitter, CallbackEvent},
};

/// These stand within a sentence, or even a word. Any other element ends one.
const INLINE: [&str; 25] = [
    "a", "abbr", "b", "bdi", "cite", "code", "data", "del", "dfn", "em", "font", "i", "ins", "kbd", "mark", "q", "s",
    "samp", "small", "span", "strong", "sub", "time", "u", "wbr",
];
const UNSEEN: [&str; 5] = ["iframe", "noscript", "script", "style", "template"];

/// What bears on a page's text. Attributes are not kept, since one tag may have millions.
enum Token {
    Tag { name: Vec<u8>, opens: bool },
    Words(Vec<u8>),
}

fn token(event: CallbackEvent<'_>, _span: Span<()>) -> Option<Token> {
    match event {
        CallbackEvent::OpenStartTag { name } => Some(Token::Tag { name: name.into(), opens: true }),
        CallbackEvent::EndTag { name } => Some(Token::Tag { name: name.into(), opens: false }),
        CallbackEvent::String { value } => Some(Token::Words(value.into())),
        _ => None,
    }
}

/// Paragraphs are set off by blank lines. A table's row is one line, with a bar before each cell.
pub(super) fn text(html: &str) -> String {
    let mut emitter = CallbackEmitter::new(token);
    emitter.naively_switch_states(true);
    let mut text = String::new();
    let mut is_seen = true;
    let mut keeps_spaces = false;
    for Ok(token) in Tokenizer::new_with_emitter(html, emitter) {
        let (name, opens) = match token {
            Token::Tag { name, opens } => (name, opens),
            Token::Words(words) if is_seen => {
                push_words(&mut text, &String::from_utf8_lossy(&words), keeps_spaces);
                continue;
            }
            Token::Words(_) => continue,
        };
        let name = String::from_utf8_lossy(&name);
        match &*name {
            name if UNSEEN.contains(&name) => is_seen = !opens,
            name if INLINE.contains(&name) => {}
            "td" | "th" => text += if opens { " | " } else { "" },
            "sup" => text += if opens { "^" } else { "" },
            "tr" | "br" | "li" => text += if opens { "\n" } else { "" },
            _ => text += "\n\n",
        }
        if name == "pre" {
            keeps_spaces = opens;
        }
    }
    text
}

fn push_words(text: &mut String, words: &str, keeps_spaces: bool) {
    for letter in words.chars() {
        if keeps_spaces || !letter.is_whitespace() {
            text.push(letter);
        } else if !text.ends_with(char::is_whitespace) {
            text.push(' ');
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_that_a_reader_sees_is_kept_and_kept_apart() {
        let page = "<title>Shop</title><script>a<b</script><nav>Home</nav><section>Big <b>b</b>ikes\n &amp; 10<sup>3</sup>\
            </section><table><caption>Prices</caption><tr><td>Bell<td><td>9<tfoot><tr><td>Total<td>9</table>\
            <pre>if x:\n  y()</pre>";
        let text = text(page);
        let lines: Vec<&str> = text.lines().filter(|line| !line.is_empty()).collect();
        let table = ["Prices", " | Bell |  | 9", " | Total | 9"];
        assert_eq!(lines, [&["Shop", "Home", "Big bikes & 10^3"][..], &table, &["if x:", "  y()"]].concat());
    }
}
