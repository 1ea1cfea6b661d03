//! Which sets of tools belong to agents, and which to plain questions, going by what was done with them.

use atlas_router_core::Prompt;
use atlas_router_profiler::{
    log::Record,
    tasks::{TaskProfile, toolset},
};
use std::collections::BTreeSet;

pub(super) struct Toolsets {
    in_loops: BTreeSet<u64>,
    in_requests: BTreeSet<u64>,
    /// Owns the requests that name no tenant.
    default_tenant: &'static str,
}

impl Toolsets {
    pub fn of<'a>(requests: impl Iterator<Item = &'a Record>, tasks: &[Record], default_tenant: &'static str) -> Self {
        let in_loops = tasks.iter().filter(|task| is_loop(task)).filter_map(toolset_of_task).collect();
        let mut toolsets = Self { in_loops, in_requests: BTreeSet::new(), default_tenant };
        for request in requests {
            let Some((toolset, prompt)) = toolsets.read(request) else { continue };
            toolsets.in_requests.insert(toolset);
            if is_in_loop(&prompt) {
                toolsets.in_loops.insert(toolset);
            }
        }
        toolsets
    }

    /// `None` for a request that has nothing to do with tools.
    fn read(&self, request: &Record) -> Option<(u64, Prompt)> {
        if request.query.is_some() && request.tools.is_none() {
            return None;
        }
        let prompt =
            request.prompt().ok().filter(|it| !it.parameters.tools.is_empty() || !it.task_so_far().is_empty())?;
        Some((toolset(&prompt, request.tenant.as_deref().unwrap_or(self.default_tenant)), prompt))
    }

    /// Every request with the tools of a loop is a step, the one that opens it too.
    pub fn is_step(&self, request: &Record) -> bool {
        !self.in_loops.is_empty() && self.read(request).is_some_and(|(toolset, _)| self.in_loops.contains(&toolset))
    }

    /// Takes out the single calls whose tools no loop has used, where they are learned from as questions or would blur
    /// what is known of their tenant's loops.
    pub fn remove_questions(&self, tasks: &mut Vec<Record>) {
        let with_loops: BTreeSet<_> =
            tasks.iter().filter(|task| is_loop(task)).map(|task| task.tenant.clone()).collect();
        tasks.retain(|task| {
            let Some(toolset) = toolset_of_task(task).filter(|it| !self.in_loops.contains(it)) else { return true };
            !self.in_requests.contains(&toolset) && !with_loops.contains(&task.tenant)
        });
    }

    /// Those of `earlier` that no loop has used since, and with `adds_own` the others that were seen in no loop.
    pub fn plain(&self, earlier: Option<&TaskProfile>, adds_own: bool) -> BTreeSet<u64> {
        let earlier = earlier.into_iter().flat_map(|profile| &profile.plain_toolsets);
        let own = self.in_requests.iter().filter(|_| adds_own);
        earlier.chain(own).filter(|toolset| !self.in_loops.contains(toolset)).copied().collect()
    }
}

/// One call that no model made through the router may only be how an app hands over what it has looked up.
fn is_in_loop(prompt: &Prompt) -> bool {
    let mut calling = prompt.task_so_far().iter().filter(|turn| !turn.tool_calls.is_empty());
    calling.next().is_some_and(|first| first.author().is_some() || calling.next().is_some())
}

fn is_loop(task: &Record) -> bool {
    task.whole_task.as_ref().is_some_and(|task| task.steps > 1)
}

fn toolset_of_task(task: &Record) -> Option<u64> {
    u64::from_str_radix(&task.whole_task.as_ref()?.toolset, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use atlas_router_core::ModelMark;
    use serde_json::json;

    fn request(tenant: &str, call_ids: &[&str]) -> Record {
        let mut messages = vec![json!({"role": "user", "content": "Fix it."})];
        for id in call_ids {
            let call = json!({"id": id, "type": "function", "function": {"name": "make", "arguments": "{}"}});
            messages.push(json!({"role": "assistant", "tool_calls": [call]}));
            messages.push(json!({"role": "tool", "tool_call_id": id, "content": "ok"}));
        }
        let tools = json!([{"type": "function", "function": {"name": "make"}}]);
        serde_json::from_str(&json!({"tenant": tenant, "messages": messages, "tools": tools}).to_string()).unwrap()
    }

    #[test]
    fn a_loop_makes_steps_of_its_own_tenants_requests_with_those_tools() {
        let marked = ModelMark::of("small").added_to("a");
        for (call_ids, is_loop) in [(&[][..], false), (&["a"], false), (&["a", "b"], true), (&[&marked], true)] {
            let toolsets = Toolsets::of([request("acme", call_ids)].iter(), &[], "default");
            assert_eq!(toolsets.is_step(&request("acme", &[])), is_loop, "{call_ids:?}");
            assert_eq!(toolsets.plain(None, true).is_empty(), is_loop);
            assert!(!toolsets.is_step(&request("other", &[])));
        }
    }
}
