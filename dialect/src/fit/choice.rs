//! The tools that a `tool_choice` names, by the names that the upstream knows.

use super::{
    Accepts,
    tools::{rewritten_callables, upstream_name, without_default},
};
use crate::{
    caller::find,
    fields::{items, string, type_of},
};
use atlas_router_core::{Json, Parameters};
use std::collections::{HashMap, HashSet};

/// Of the one tool that the model must call.
pub(crate) fn forced_name(name: &Json, parameters: &Parameters, accepts: Accepts) -> String {
    let namespace = find(&parameters.unknown, "tool_choice").and_then(|choice| choice.field("namespace"));
    let key = key(namespace, string(Some(name.clone())));
    upstream_names(parameters, accepts).remove(&key).unwrap_or_else(|| upstream_name(&key.0, &key.1, accepts))
}

/// Of those that `allowed_tools` lists, if the caller has sent that and the upstream's dialect is another.
pub(crate) fn allowed_names(parameters: &Parameters, accepts: Accepts) -> Option<HashSet<String>> {
    let choice = find(&parameters.unknown, "tool_choice").filter(|_| parameters.dialect != accepts.dialect)?;
    let choice = Some(choice).filter(|choice| type_of(choice) == "allowed_tools")?;
    let list = choice.field("allowed_tools").unwrap_or_else(|| choice.clone()).field("tools");
    let mut names = upstream_names(parameters, accepts);
    let allowed = items(list).filter_map(|tool| {
        let kind = type_of(&tool);
        let [namespace, name] = tool.field(&kind).unwrap_or(tool).pick(["namespace", "name"]);
        // A tool that has no name, such as `tool_search`, goes by its type.
        names.remove(&key(namespace, name.map_or(kind, |name| string(Some(name)))))
    });
    Some(allowed.collect())
}

fn key(namespace: Option<Json>, name: String) -> (String, String) {
    (without_default(&string(namespace)).into(), name)
}

/// By namespace and name. A name alone means the tool that is in no namespace, or else the first of that name.
fn upstream_names(parameters: &Parameters, accepts: Accepts) -> HashMap<(String, String), String> {
    let mut names = HashMap::new();
    for callable in rewritten_callables(parameters, accepts) {
        let name = callable.upstream_name(accepts);
        names.entry((String::new(), callable.name.clone())).or_insert_with(|| name.clone());
        names.insert((without_default(&callable.namespace).into(), callable.name), name);
    }
    names
}
