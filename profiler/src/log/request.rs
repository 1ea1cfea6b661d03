//! The request in a record: the whole of it where that was kept, and its outline in the shape of Chat Completions.

use super::Record;
use atlas_router_core::{Json, Part, Prompt, Role};
use atlas_router_dialect::{
    Allowance,
    chat::{self, TaskParameters},
};

impl Record {
    /// What makes two lines the same query. Sealed rows are filed under it, so it must not change.
    pub fn identity(&self) -> String {
        let messages = self.messages.as_ref().map(chat::canonical_messages);
        Json::of(&(&self.query, messages)).to_string() + &self.task_parameters().identity()
    }

    fn task_parameters(&self) -> TaskParameters {
        TaskParameters {
            tools: self.tools.clone(),
            tool_choice: self.tool_choice.clone(),
            parallel_tool_calls: self.parallel_tool_calls.clone(),
            response_format: self.response_format.clone(),
        }
    }

    pub(super) fn set_task(&mut self, task: TaskParameters) {
        self.tools = task.tools;
        self.tool_choice = task.tool_choice;
        self.parallel_tool_calls = task.parallel_tool_calls;
        self.response_format = task.response_format;
    }

    /// Adds the outline to a record that has only the whole request, as those of the database do.
    pub fn with_outline(mut self) -> Result<Self, String> {
        let Some(whole) = self.whole_request.as_ref().filter(|_| !self.has_outline()) else { return Ok(self) };
        let prompt = whole.prompt()?;
        self.query = sole_question(&prompt);
        self.messages = self.query.is_none().then(|| chat::write_messages(&prompt.messages));
        self.set_task(TaskParameters::of(&prompt.parameters));
        Ok(self)
    }

    fn has_outline(&self) -> bool {
        self.query.is_some() || self.messages.is_some()
    }

    /// Whoever has edited the outline, perhaps to take a name out of it, means it to be sent as it now is.
    pub fn prompt(&self) -> Result<Prompt, String> {
        let whole = self.whole_request.as_ref().map(|whole| whole.prompt()).transpose()?;
        let prompt = match whole {
            Some(whole) if !self.has_outline() || self.outlines(&whole) => whole,
            _ => self.outlined_prompt()?,
        };
        if prompt.is_blank() { Err("the query is empty".into()) } else { Ok(prompt) }
    }

    fn outlines(&self, prompt: &Prompt) -> bool {
        let has_same_conversation = match (&self.query, &self.messages) {
            (Some(_), None) => self.query == sole_question(prompt),
            (None, Some(messages)) => is_same(messages, &chat::write_messages(&prompt.messages)),
            _ => false,
        };
        has_same_conversation
            && is_same(&Json::of(&self.task_parameters()), &Json::of(&TaskParameters::of(&prompt.parameters)))
    }

    fn outlined_prompt(&self) -> Result<Prompt, String> {
        let mut prompt = match (&self.query, &self.messages) {
            (Some(_), Some(_)) => return Err("give `query` or `messages`, not both".into()),
            (Some(query), None) => Prompt::from_query(query.as_str()),
            (None, Some(messages)) if !messages.is_list() => return Err("`messages` must be a list".into()),
            (None, Some(messages)) => {
                Prompt { messages: chat::read_messages(messages, &mut Allowance::unlimited())?, ..Prompt::default() }
            }
            (None, None) => return Err("there is no `query` or `messages`".into()),
        };
        let task = self.task_parameters();
        // A server keeps whatever it passed on and got an answer to. One caller's oddity must not spoil a whole export.
        if !self.is_kept_traffic() {
            task.check_form()?;
        }
        prompt.parameters = task.into_parameters()?;
        Ok(prompt)
    }
}

/// The text of a conversation that is one user's turn of text.
fn sole_question(prompt: &Prompt) -> Option<String> {
    let [only] = prompt.messages.as_slice() else { return None };
    match only.parts.as_slice() {
        [Part::Text(text)] if only.role == Role::User => Some(text.to_str().into_owned()),
        _ => None,
    }
}

/// A program that copies a log may space, escape or order it in its own way.
fn is_same(one: &Json, other: &Json) -> bool {
    one == other || one.to_tree().is_ok_and(|one| other.to_tree().is_ok_and(|other| one == other))
}

#[cfg(test)]
mod tests {
    use super::*;
    use atlas_router_core::Dialect;
    use atlas_router_dialect::WholeRequest;
    use serde_json::json;

    #[test]
    fn the_whole_request_is_replayed_unless_its_outline_has_been_edited() {
        let body = json!({"model": "m", "max_tokens": 5, "messages": [{"role": "user", "content": "Ask Ann"}]});
        let whole = WholeRequest { dialect: Dialect::Anthropic, body: Json::of(&body), betas: Some("b".into()) };
        let mut record = Record { whole_request: Some(whole.clone()), ..Record::default() }.with_outline().unwrap();
        assert_eq!(record.query.as_deref(), Some("Ask Ann"));
        assert_eq!(record.prompt(), whole.prompt());

        record.query = Some("Ask NAME".into());
        assert_eq!(record.prompt(), Ok(Prompt::from_query("Ask NAME")));
    }
}
