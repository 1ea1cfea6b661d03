//! A chat template, rendered as transformers renders it with Python's Jinja.

use super::{Result, tojson::tojson};
use atlas_router_core::{Failure, FailureKind, answer::pattern};
use minijinja::{Environment, Error, ErrorKind};
use regex::Regex;
use serde_json::{Map, Value, json};
use std::sync::LazyLock;

const NAME: &str = "chat";
/// A message by which to see whether a template shows what it is given. No filter of case changes it.
const PROBE: &str = "31415926";

pub(in crate::model) struct Turn {
    pub role: &'static str,
    pub content: String,
}

pub(in crate::model) struct ChatTemplate {
    environment: Environment<'static>,
    special_tokens: Map<String, Value>,
    /// Whether a message's content is a list of typed parts, and not a string.
    takes_parts: bool,
}

impl ChatTemplate {
    pub(super) fn new(source: &str, special_tokens: Map<String, Value>) -> Result<Self> {
        let mut environment = Environment::new();
        environment.set_trim_blocks(true);
        environment.set_lstrip_blocks(true);
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", raise_exception);
        environment.add_function("strftime_now", strftime_now);
        environment.add_filter("tojson", tojson);
        let compiled = environment.add_template_owned(NAME, in_plain_jinja(source));
        compiled.map_err(|error| format!("its chat template cannot be read: {error}"))?;

        // A template that loops over parts finds none in a string, and would leave the question out in silence.
        let mut template = Self { environment, special_tokens, takes_parts: false };
        template.takes_parts = !template.shows_probe(false) && template.shows_probe(true);
        Ok(template)
    }

    /// With `for_reply`, the text ends by opening the model's own turn.
    ///
    /// A failure lies with the conversation, and so does not take the model from other callers.
    pub fn render(&self, turns: &[Turn], for_reply: bool) -> std::result::Result<String, Failure> {
        let text = self.render_as(turns, for_reply, self.takes_parts);
        text.map_err(|error| FailureKind::Rejected.because(format!("the chat template refuses the messages: {error}")))
    }

    fn shows_probe(&self, as_parts: bool) -> bool {
        let turns = [Turn { role: "user", content: PROBE.into() }];
        self.render_as(&turns, true, as_parts).is_ok_and(|text| text.contains(PROBE))
    }

    fn render_as(&self, turns: &[Turn], for_reply: bool, as_parts: bool) -> std::result::Result<String, Error> {
        let message = |Turn { role, content }: &Turn| {
            let content = if as_parts { json!([{"type": "text", "text": content}]) } else { json!(content) };
            json!({"role": role, "content": content})
        };
        let mut context = self.special_tokens.clone();
        context.insert("messages".into(), turns.iter().map(message).collect());
        context.insert("add_generation_prompt".into(), for_reply.into());
        // Templates test these with `is none`, which is false of an undefined name.
        context.insert("tools".into(), Value::Null);
        context.insert("documents".into(), Value::Null);
        self.environment.get_template(NAME)?.render(context)
    }
}

/// Python's Jinja reads every line ending as a newline, and transformers adds a tag that marks replies for training.
fn in_plain_jinja(source: &str) -> String {
    static GENERATION: LazyLock<Regex> = LazyLock::new(|| pattern(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})"));
    GENERATION.replace_all(&source.replace("\r\n", "\n"), "${1}with${2}").into_owned()
}

fn raise_exception(message: String) -> std::result::Result<String, Error> {
    Err(Error::new(ErrorKind::InvalidOperation, message))
}

fn strftime_now(format: &str) -> std::result::Result<String, Error> {
    let text = jiff::fmt::strtime::format(format, &jiff::ZonedDateTime::now());
    text.map_err(|error| Error::new(ErrorKind::InvalidOperation, error.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(source: &str) -> std::result::Result<String, Failure> {
        let turns = [("user", " <é> "), ("assistant", "Yes")].map(|(role, text)| Turn { role, content: text.into() });
        ChatTemplate::new(source, Map::from_iter([("bos_token".into(), "^".into())])).unwrap().render(&turns, true)
    }

    #[test]
    fn a_template_gives_the_text_that_it_gives_in_python() {
        for (source, text) in [
            (
                "{% for m in messages %}\r\n  {% if m %}\r\n{{ m.role }}\r\n  {% endif %}\r\n{% endfor %}\n",
                "user\nassistant\n",
            ),
            ("{{ messages[0].content.strip().split('é')[-1] }}{{ messages[1].get('name', '?') }}", ">?"),
            ("{% for m in messages[::-1] %}{{ m.role.title() }}{% break %}{% endfor %}", "Assistant"),
            ("{{ bos_token }}{{ pad_token }}{{ tools is none }} {{ add_generation_prompt }}", "^True True"),
            ("a {%- generation -%} b {% endgeneration %}c", "ab c"),
            ("{{ strftime_now('%d %b %Y') | length }}", "11"),
            ("{{ messages[0] | tojson }}", r#"{"role": "user", "content": " <é> "}"#),
            ("{{ {'b': [1], 'a': {}} | tojson(indent=1, sort_keys=true) }}", "{\n \"a\": {},\n \"b\": [\n  1\n ]\n}"),
            (
                "{{ ['é😀', none] | tojson(ensure_ascii=true, separators=(',', ':')) }}",
                r#"["\u00e9\ud83d\ude00",null]"#,
            ),
            ("{% for m in messages %}{% for part in m.content %}{{ part.text }}{% endfor %}{% endfor %}", " <é> Yes"),
        ] {
            assert_eq!(render(source).unwrap(), text, "{source}");
        }
    }

    #[test]
    fn a_templates_refusal_is_the_requests_fault_and_gives_its_reason() {
        let failure = render("{{ raise_exception('Roles must alternate') }}").unwrap_err();
        assert!(failure.kind == FailureKind::Rejected && failure.reason.contains("Roles must alternate"), "{failure}");
    }
}
