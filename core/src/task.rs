//! What a conversation shows of the task that is under way: one user's turn, and all that follows until a final answer.

use crate::{Message, Prompt, Role};

/// An agent may well try one thing again a few times. Past this, it is taken not to know what else to do.
const REPEATS_WHEN_STUCK: usize = 5;

impl Prompt {
    /// The turns from the task's first tool call on. There are none in the request that opens a task.
    pub fn task_so_far(&self) -> &[Message] {
        let is_final_answer = |turn: &Message| turn.role == Role::Assistant && turn.tool_calls.is_empty();
        let after_answer = self.messages.iter().rposition(is_final_answer).map_or(0, |at| at + 1);
        let turns = &self.messages[after_answer..];
        &turns[turns.iter().take_while(|turn| turn.role != Role::Assistant).count()..]
    }

    /// The turns before those of `task_so_far`.
    pub fn before_task(&self) -> &[Message] {
        &self.messages[..self.messages.len() - self.task_so_far().len()]
    }

    /// Whether the task is still with the model that first made one call, with one result, again and again.
    pub fn is_stuck(&self) -> bool {
        let steps: Vec<&[Message]> = self.task_so_far().chunk_by(|_, next| next.role != Role::Assistant).collect();
        let mut runs = steps.chunk_by(|step, next| is_repeat(step, next));
        let first_stuck = runs.find_map(|run| run.get(REPEATS_WHEN_STUCK - 1));
        first_stuck.zip(steps.last()).is_some_and(|(stuck, last)| stuck[0].author() == last[0].author())
    }
}

/// A step is a model's turn and those that answer it. Ids and the words around the calls do not count.
fn is_repeat(step: &[Message], next: &[Message]) -> bool {
    fn calls(step: &[Message]) -> impl Iterator<Item = impl PartialEq> {
        step[0].tool_calls.iter().map(|call| (call.name.as_written(), call.arguments.as_written()))
    }
    fn results(step: &[Message]) -> impl Iterator<Item = impl PartialEq> {
        step.iter().filter(|turn| turn.role == Role::Tool).map(|turn| &turn.parts)
    }
    calls(step).eq(calls(next)) && results(step).eq(results(next))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Content, ModelMark, ToolCall};

    /// Each step is a model, its call's arguments and the result.
    fn agent(steps: &[(&str, &str, &str)]) -> Prompt {
        let mut prompt = Prompt::from_query("Fix the build.");
        for (at, (model, arguments, result)) in steps.iter().enumerate() {
            let id = ModelMark::of(model).added_to(&format!("call_{at}"));
            let call = ToolCall { id: id.as_str().into(), ..ToolCall::new("shell", arguments) };
            prompt.messages.push(Content { tool_calls: vec![call], ..Content::new(Role::Assistant, vec![]) }.into());
            prompt.messages.push(Message::tool_result(id.into(), *result));
        }
        prompt
    }

    #[test]
    fn a_task_runs_from_the_last_final_answer_whatever_the_user_adds_meanwhile() {
        let mut prompt = agent(&[("small", "ls", "a"), ("small", "make", "b")]);
        prompt.messages.push(Message::new(Role::User, "Mind the style."));
        assert_eq!((prompt.before_task().len(), prompt.task_so_far().len()), (1, 5));
        prompt.messages.extend([Message::new(Role::Assistant, "Done."), Message::new(Role::User, "Now test it.")]);
        assert_eq!((prompt.before_task().len(), prompt.task_so_far().len()), (8, 0));
    }

    #[test]
    fn five_identical_calls_with_identical_results_are_stuck_until_the_task_has_moved() {
        let [small, large] = ["small", "large"].map(|model| (model, "make", "no rule"));
        assert!(!agent(&[small; 4]).is_stuck());
        assert!(agent(&[small; 5]).is_stuck());
        assert!(!agent(&[[small; 5], [large; 5]].concat()).is_stuck(), "it moves once");
        assert!(!agent(&["1%", "2%", "3%", "4%", "5%", "6%"].map(|result| ("small", "poll", result))).is_stuck());
        assert!(!agent(&[small, small, small, ("small", "ls", "no rule"), small, small]).is_stuck());
    }
}
