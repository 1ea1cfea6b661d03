//! Words in the place of parts that only one dialect has, and that say which tools there are.

use super::{Accepts, Callable, Turns, upstream_name};
use crate::fields::{items, string, type_of};
use atlas_router_core::{Json, Parameters, Part, Raw};

/// The error is the type of a part for which there are no words.
pub(super) fn replace_foreign_parts(
    turns: &mut Turns,
    parameters: &Parameters,
    accepts: Accepts,
) -> Result<(), String> {
    for at in 0..turns.len() {
        let is_moved = turns[at].is_instruction() && !accepts.instructions_in_place(parameters);
        for index in 0..turns[at].parts.len() {
            let Part::Unknown(unknown) = &turns[at].parts[index] else { continue };
            let is_foreign = unknown.dialect != accepts.dialect;
            if !is_foreign && !is_moved {
                continue;
            }
            match words_for(unknown, accepts) {
                Some(words) => turns.to_mut()[at].edit().parts[index] = Part::Text(words.into()),
                None if is_foreign => return Err(type_of(&unknown.json)),
                None => {}
            }
        }
    }
    Ok(())
}

fn words_for(Raw { dialect, json: part }: &Raw, accepts: Accepts) -> Option<String> {
    let name = |name: Option<Json>| upstream_name("", &string(name), accepts);
    let changed_tool = || {
        let tool = part.field("tool")?;
        Some(name(tool.field("definition").unwrap_or(tool).field("name")))
    };
    let names = match type_of(part).as_str() {
        "tool_reference" => vec![name(part.field("tool_name"))],
        "tool_addition" => vec![changed_tool()?],
        "tool_removal" => return Some(format!("The tool {} can no longer be called.", changed_tool()?)),
        "tool_search_output" | "additional_tools" => {
            let tools =
                items(part.field("tools")).filter_map(|json| Callable::all_in(&Raw { dialect: *dialect, json }));
            tools.flatten().map(|callable| callable.upstream_name(accepts)).collect()
        }
        // Anthropic's, when it has failed to write a summary.
        "compaction" if part.pick(["content", "encrypted_content"]) == [None, None] => return Some(String::new()),
        _ => return None,
    };
    Some(if names.is_empty() {
        "No tool was found.".into()
    } else {
        format!("These tools can now be called: {}.", names.join(", "))
    })
}
