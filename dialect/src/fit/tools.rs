//! A caller's tools as plain functions, which every model can call, and the calls of those both ways.

use super::{
    Accepts, Turns,
    accepts::{Schemas, is_plain_character},
    allowed_names, digest,
    schemas::{as_one_object, enforceable, with_items},
};
use crate::{
    caller::MAX_NAMESPACE_BYTES,
    fields::{given, items, object, patched, string, type_of},
    pricing::is_withheld_tool,
    setting::FunctionTool,
    translator,
};
use atlas_router_core::{Dialect, Json, Parameters, Raw, ToolCall, ToolDefinition};
use std::collections::{HashMap, HashSet};

/// The namespace of the tools that have none.
const DEFAULT_NAMESPACE: &str = "functions";
/// The function that stands for the tool of this type, by which a model asks the caller for more tools.
const TOOL_SEARCH: &str = "tool_search";
/// The one argument of a function that stands for a tool which takes free text.
const TEXT_ARGUMENT: &str = "input";
/// They end a name that had to be changed, and keep it apart from every other.
const NAME_DIGEST_CHARS: usize = 8;

/// One thing that a caller's tool lets a model call. A namespace has several.
pub(crate) struct Callable {
    dialect: Dialect,
    /// Empty if it is in none.
    pub namespace: String,
    pub name: String,
    pub input: Input,
    pub function: FunctionTool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Input {
    Arguments,
    FreeText,
    ToolSearch,
}

impl Callable {
    /// `None` for a tool that only its provider's models know how to call, such as their own shell.
    pub fn all_in(Raw { dialect, json: tool }: &Raw) -> Option<Vec<Self>> {
        if *dialect != Dialect::Responses || type_of(tool) != "namespace" {
            return Some(vec![Self::read(tool, *dialect, String::new())?]);
        }
        let [namespace, description, tools] = tool.pick(["name", "description", "tools"]);
        // One that stands among a turn's parts was not checked with the request's tools.
        let namespace = Some(string(namespace)).filter(|name| name.len() <= MAX_NAMESPACE_BYTES)?;
        let mut all: Vec<Self> =
            items(tools).map(|tool| Self::read(&tool, *dialect, namespace.clone())).collect::<Option<_>>()?;
        // What is said of the whole namespace is said once, since it may be long.
        if let Some(first) = all.first_mut() {
            first.describe(&string(description));
        }
        Some(all)
    }

    fn read(tool: &Json, dialect: Dialect, namespace: String) -> Option<Self> {
        let callable = |input, function: FunctionTool| Self {
            dialect,
            namespace,
            name: string(Some(function.name.clone())),
            input,
            function,
        };
        if let Some(function) = translator(dialect).read_function(tool) {
            return Some(callable(Input::Arguments, function));
        }
        match type_of(tool).as_str() {
            TOOL_SEARCH => {
                let function = FunctionTool::read(&patched(tool, &[("name", Some(Json::of(TOOL_SEARCH)))]))?;
                Some(callable(Input::ToolSearch, function))
            }
            "custom" => {
                let tool = tool.field("custom").unwrap_or_else(|| tool.clone());
                let function = FunctionTool {
                    parameters: Some(schema_of_text(tool.field("format"))),
                    ..FunctionTool::read(&tool)?
                };
                Some(callable(Input::FreeText, function))
            }
            _ => None,
        }
    }

    fn describe(&mut self, more: &str) {
        if !more.is_empty() {
            let description =
                format!("{}\n\nOf all tools in {}: {more}", string(self.function.description.take()), self.namespace);
            self.function.description = Some(Json::of(description.trim_start()));
        }
    }

    pub fn upstream_name(&self, accepts: Accepts) -> String {
        upstream_name(&self.namespace, &self.name, accepts)
    }

    /// Whether the call, as the caller gets it, is of this.
    pub fn is_called_by(&self, call: &ToolCall) -> bool {
        let is_same = |namespace: &str| without_default(namespace) == without_default(&self.namespace);
        call.name.to_str() == self.name && is_same(&string(call.json().field("namespace")))
    }

    /// The call of this that a model has made as one of a function.
    fn call(&self, made: &ToolCall) -> ToolCall {
        let arguments = made.parsed_arguments().filter(Json::is_object);
        let text = arguments.as_ref().and_then(|arguments| arguments.field(TEXT_ARGUMENT)?.text());
        let name = Json::of(&self.name);
        let namespace = (!self.namespace.is_empty()).then(|| Json::of(&self.namespace));
        let item = |kind: &str, field, value| {
            given([
                ("type", Some(Json::of(kind))),
                ("name", Some(name.clone())),
                ("namespace", namespace.clone()),
                (field, Some(value)),
            ])
        };
        let json = match (self.input, self.dialect, &text, arguments) {
            (Input::FreeText, Dialect::Chat, Some(text), _) => Some(
                object! {"type": Json::of("custom"), "custom": object! {"name": name.clone(), "input": text.to_json()}},
            ),
            (Input::FreeText, _, Some(text), _) => Some(item("custom_tool_call", "input", text.to_json())),
            (Input::ToolSearch, _, _, Some(arguments)) => Some(
                object! {"type": Json::of("tool_search_call"), "execution": Json::of("client"), "arguments": arguments},
            ),
            // Arguments that are cut short or malformed stay those of a function, so that nobody runs them as a program.
            (_, Dialect::Responses, ..) => Some(item("function_call", "arguments", made.arguments.to_json())),
            _ => None,
        };
        ToolCall {
            id: made.id.clone(),
            name: self.name.as_str().into(),
            arguments: text.filter(|_| self.input == Input::FreeText).unwrap_or_else(|| made.arguments.clone()),
            original: json.map(|json| Raw { dialect: self.dialect, json }),
        }
    }
}

fn schema_of_text(format: Option<Json>) -> Json {
    let grammar = format.and_then(|format| format.field("grammar").unwrap_or(format).field("definition"));
    let mut description = "The tool's whole input, as plain text.".to_owned();
    if grammar.is_some() {
        description += &format!(" It must follow this grammar:\n{}", string(grammar));
    }
    let text = serde_json::json!({"type": "string", "description": description});
    Json::of(&serde_json::json!({"type": "object", "properties": {TEXT_ARGUMENT: text}, "required": [TEXT_ARGUMENT]}))
}

pub(super) fn without_default(namespace: &str) -> &str {
    if namespace == DEFAULT_NAMESPACE { "" } else { namespace }
}

/// It depends on no other tool, so a call keeps its name when the tools change.
pub(crate) fn upstream_name(namespace: &str, name: &str, accepts: Accepts) -> String {
    let whole = match without_default(namespace) {
        "" => name.to_owned(),
        namespace => format!("{}__{name}", namespace.trim_end_matches('_')),
    };
    if accepts.name(&whole) {
        return whole;
    }
    // A long name's end says what the tool does, and its start only where it is from.
    let plain = whole.replace(|character| !is_plain_character(character), "_");
    let start = plain.len().saturating_sub(accepts.longest_name - NAME_DIGEST_CHARS - 1);
    let end = plain[start..].trim_start_matches(|character: char| !character.is_ascii_alphabetic());
    format!("{end}_{}", &digest(&whole)[..NAME_DIGEST_CHARS])
}

/// Whether the upstream is given the tool as functions, and not as the caller wrote it.
fn is_rewritten(tool: &Raw, accepts: Accepts) -> bool {
    let is_misnamed = |function: FunctionTool| !accepts.name(&string(Some(function.name)));
    tool.dialect != accepts.dialect || translator(tool.dialect).read_function(&tool.json).is_some_and(is_misnamed)
}

/// The error says what cannot be carried over.
pub(crate) fn write_tools(
    parameters: &Parameters,
    allow_params: &[String],
    accepts: Accepts,
) -> Result<Vec<Json>, String> {
    let is_withheld = |tool: &ToolDefinition| is_withheld_tool(tool, allow_params);
    let is_search = |tool: &ToolDefinition| matches!(tool, ToolDefinition::Hosted { kind, .. } if kind.to_str().starts_with(TOOL_SEARCH));
    let loses_search = parameters.tools.iter().any(|tool| is_search(tool) && is_withheld(tool));
    let mut writer = FunctionWriter::new(parameters, accepts);
    let mut written = Vec::new();
    for tool in parameters.tools.iter().filter(|tool| !is_withheld(tool)) {
        let unknown = || format!("a tool of the type `{:.64}`", type_of(&tool.json()));
        match tool {
            ToolDefinition::Function(function) => {
                written.push(translator(accepts.dialect).write_function(function.into()))
            }
            ToolDefinition::Hosted { definition, .. } => {
                written.push(definition.of(accepts.dialect).ok_or_else(unknown)?.clone())
            }
            ToolDefinition::InTurn(raw)
                if raw.dialect == accepts.dialect && accepts.instructions_in_place(parameters) => {}
            ToolDefinition::Callers(raw) | ToolDefinition::InTurn(raw) if is_rewritten(raw, accepts) => {
                for callable in Callable::all_in(raw).ok_or_else(unknown)? {
                    written.extend(writer.write(callable)?);
                }
            }
            ToolDefinition::Callers(raw) if !loses_search => written.push(raw.json.clone()),
            ToolDefinition::Callers(raw) | ToolDefinition::InTurn(raw) => written.push(loaded_at_once(&raw.json)),
        }
    }
    Ok(written)
}

/// A model that cannot search would never see a tool whose loading is deferred.
fn loaded_at_once(tool: &Json) -> Json {
    let loaded = |tool: &Json, inner| patched(tool, &[("defer_loading", None), ("tools", inner)]);
    loaded(tool, tool.field("tools").map(|tools| Json::list(tools.items().map(|inner| loaded(&inner, None)))))
}

struct FunctionWriter {
    accepts: Accepts,
    /// The only ones to write, if the caller allows only some.
    allowed: Option<HashSet<String>>,
    strict_tools: usize,
    has_lost_strictness: bool,
    /// For each name that the upstream is given, the caller's namespace and name.
    names: HashMap<String, (String, String)>,
}

impl FunctionWriter {
    fn new(parameters: &Parameters, accepts: Accepts) -> Self {
        // If none is allowed, the model is told to call none. Its earlier calls still need their tools.
        let allowed = allowed_names(parameters, accepts).filter(|allowed| !allowed.is_empty());
        Self { accepts, allowed, strict_tools: 0, has_lost_strictness: false, names: HashMap::new() }
    }

    /// `None` for one that is not allowed, or has been written, as one is that a search finds twice.
    fn write(&mut self, callable: Callable) -> Result<Option<Json>, String> {
        let name = callable.upstream_name(self.accepts);
        if self.allowed.as_ref().is_some_and(|allowed| !allowed.contains(&name)) {
            return Ok(None);
        }
        let Callable { namespace, name: own_name, mut function, .. } = callable;
        let own = (without_default(&namespace).to_owned(), own_name);
        match self.names.insert(name.clone(), own.clone()) {
            Some(earlier) if earlier == own => return Ok(None),
            Some(_) => return Err(format!("two tools that would both be named `{name}`")),
            None => {}
        }
        function.name = Json::of(&name);
        let was_strict = function.strict;
        if let Some(merged) = function.parameters.as_ref().and_then(as_one_object) {
            function.parameters = Some(merged);
            // To enforce it would not be to enforce the caller's.
            function.strict = false;
        }
        match self.accepts.schemas {
            Schemas::WithItems => function.parameters = function.parameters.map(with_items),
            Schemas::Closed { most_strict_tools } if function.strict => {
                let closed = enforceable(&function.schema()).filter(|_| self.strict_tools < most_strict_tools);
                function.strict = closed.is_some();
                function.parameters = closed.or(function.parameters);
                self.strict_tools += usize::from(function.strict);
            }
            Schemas::Closed { .. } => {}
        }
        self.has_lost_strictness |= was_strict && !function.strict;
        Ok(Some(translator(self.accepts.dialect).write_function(function)))
    }
}

pub(super) fn rewritten_callables(parameters: &Parameters, accepts: Accepts) -> impl Iterator<Item = Callable> {
    let callables = parameters.tools.iter().filter_map(move |tool| match tool {
        ToolDefinition::Callers(raw) | ToolDefinition::InTurn(raw) if is_rewritten(raw, accepts) => {
            Callable::all_in(raw)
        }
        _ => None,
    });
    callables.flatten()
}

/// Whether some tool is strict for the caller, and not for the upstream.
pub(crate) fn loses_strictness(parameters: &Parameters, accepts: Accepts) -> bool {
    // It is much quicker to look for the word than to read every tool.
    if !parameters.tools.iter().any(|tool| tool.json().as_str().contains(r#""strict""#)) {
        return false;
    }
    let mut writer = FunctionWriter::new(parameters, accepts);
    let mut strict = rewritten_callables(parameters, accepts).filter(|callable| callable.function.strict);
    strict.any(|callable| writer.write(callable).is_ok() && writer.has_lost_strictness)
}

/// Makes the earlier calls of tools that are rewritten into calls of their functions.
pub(super) fn rewrite_calls(turns: &mut Turns, accepts: Accepts) {
    for at in 0..turns.len() {
        for index in 0..turns[at].tool_calls.len() {
            if let Some(call) = as_call_of_function(&turns[at].tool_calls[index], accepts) {
                turns.to_mut()[at].edit().tool_calls[index] = call;
            }
        }
    }
}

/// `None` if it needs no change.
fn as_call_of_function(call: &ToolCall, accepts: Accepts) -> Option<ToolCall> {
    let original = call.original.as_ref()?;
    let own_name = call.name.to_str();
    let is_foreign = original.dialect != accepts.dialect;
    if accepts.name(&own_name) && (!is_foreign || original.dialect == Dialect::Anthropic) {
        return None;
    }
    let [kind, namespace] = original.json.pick(["type", "namespace"]).map(string);
    let is_function = matches!(kind.as_str(), "" | "function" | "function_call" | "tool_use");
    if !is_foreign && (!is_function || !namespace.is_empty()) {
        return None;
    }
    let name = upstream_name(&namespace, &own_name, accepts);
    let arguments = match kind.as_str() {
        "custom" | "custom_tool_call" => Json::object([(TEXT_ARGUMENT, call.arguments.to_json())]).into_source(),
        _ if name == own_name => return None,
        _ => call.arguments.clone(),
    };
    Some(ToolCall { id: call.id.clone(), name: name.into(), arguments, original: None })
}

pub(super) fn restore_calls(calls: &mut [ToolCall], parameters: &Parameters, accepts: Accepts) {
    // In the caller's own dialect, only a name with a digest is the router's.
    let has_digest = |name: &str| name.rsplit_once('_').is_some_and(|(_, end)| end.len() == NAME_DIGEST_CHARS);
    if !calls.iter().any(|call| parameters.dialect != accepts.dialect || has_digest(&call.name.to_str())) {
        return;
    }
    let is_changed = |(name, callable): &(String, Callable)| {
        *name != callable.name || callable.input != Input::Arguments || !callable.namespace.is_empty()
    };
    let named = rewritten_callables(parameters, accepts).map(|callable| (callable.upstream_name(accepts), callable));
    let changed: HashMap<String, Callable> = named.filter(is_changed).collect();
    for call in calls {
        if let Some(callable) = changed.get(&*call.name.to_str()) {
            *call = callable.call(call);
        }
    }
}
