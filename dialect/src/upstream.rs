//! A request for one model, in that model's dialect and by its rules.
//!
//! What the caller asked for is carried over, or named as withheld, or else rules the model out.

use crate::{
    fields::string,
    fit::{self, Accepts},
    history::reasoning_in,
    pricing::{find_alike, is_allowed, is_free_beta, is_withheld_tool, withheld_as},
    setting::{Fields, Setting, ToolChoice},
    translator,
};
use atlas_router_core::{Dialect, Failure, FailureKind, Json, JsonWriter, Message, ModelMark, Prompt, Raw, Role};
use bytes::Bytes;
use std::borrow::Cow;

/// These say nothing of what the answer should be, so another dialect does without them.
#[rustfmt::skip]
const HINTS: [&str; 18] = [
    "user", "safety_identifier", "metadata", "client_metadata", "store", "include", "prediction",
    "prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", "cache_control", "diagnostics",
    "usage", "reasoning_summary", "text_verbosity", "max_tool_calls",
    // The router cuts no prompt, and refuses one that is too long.
    "truncation", "context_management",
];
/// Its verdicts come in a field of the reply that is not passed on. Without it, Claude Code judges its tool calls itself.
const SAFEGUARDS: &str = "safeguards";
/// With `HINTS`, the parameters of Anthropic's that are known to need no beta, or one that is always passed on.
const WITHOUT_BETA: [&str; 6] = ["top_p", "top_k", "thinking", "tool_choice", "output_config", "output_format"];
const SAMPLING: [&str; 3] = ["temperature", "top_p", "top_k"];
/// Servers refuse these in a request that has no tools.
const TOOL_PARAMETERS: [&str; 2] = ["tool_choice", "parallel_tool_calls"];
const OUTPUT_LIMITS: [&str; 3] = ["max_tokens", "max_completion_tokens", "max_output_tokens"];
/// No call could be made or read if an operator changed these.
const FIXED: [&str; 8] = ["model", "messages", "input", "system", "instructions", "tools", "stream", "n"];
/// The name under which a caller's `anthropic-beta` header is allowed or withheld.
const BETAS: &str = "anthropic-beta";

/// What a pool says of the requests for one model.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules {
    pub dialect: Dialect,
    /// The one on the ids of this model's own calls.
    pub mark: ModelMark,
    /// A higher limit on output is lowered to this.
    pub max_output_tokens: Option<u32>,
    /// The server knows `max_tokens`, and not `max_completion_tokens`.
    pub legacy_max_tokens: bool,
    /// What the caller may send although it changes the model or the price.
    pub allow_params: Vec<String>,
    pub drop_params: Vec<String>,
    /// Added to every call, in place of the caller's own.
    pub params: Vec<(String, Json)>,
    /// The fields of reasoning that a tool turn gets if it has none, for a model that would refuse it.
    pub default_reasoning: Option<Json>,
}

impl Rules {
    pub fn check(&self) -> Result<(), String> {
        if self.default_reasoning.is_some() && self.dialect != Dialect::Chat {
            return Err("default_reasoning is for the dialect chat alone".into());
        }
        let own = translator(self.dialect).own_parameters();
        if let Some(name) = self.allow_params.iter().find_map(|name| find_alike(own, name)) {
            return Err(format!("allow_params cannot have `{name}`, which the router itself sets"));
        }
        let mut changed = self.params.iter().map(|(name, _)| name).chain(&self.drop_params);
        if let Some(name) = changed.find_map(|name| find_alike(&FIXED, name)) {
            return Err(format!("params and drop_params cannot have `{name}`, which the router itself sets"));
        }
        match self.params.iter().find(|(name, value)| is_output_limit(name) && value.scalar::<u32>().is_none()) {
            Some((name, _)) => Err(format!("`{name}` in params must be a whole number")),
            None => Ok(()),
        }
    }

    /// The limit on output that the model is sent with this prompt, if it is sent one.
    pub fn output_limit(&self, prompt: &Prompt) -> Option<u64> {
        let fields = self.fields(prompt, false).ok()?;
        fields.values.iter().filter(|(name, _)| is_output_limit(name)).filter_map(|(_, limit)| limit.scalar()).max()
    }

    /// Whether a limit on output reaches the model, and is not among its `drop_params`.
    pub fn takes_output_limit(&self) -> bool {
        let mut prompt = Prompt::default();
        prompt.parameters.max_output_tokens = Some(1);
        self.output_limit(&prompt).is_some()
    }

    pub fn asks_for_thought(&self, prompt: &Prompt) -> bool {
        self.fields(prompt, false).is_ok_and(|fields| fields.asks_for_thought())
    }

    /// Whether the model would be sent instructions in any turn but one first system turn.
    pub fn sends_later_instructions(&self, prompt: &Prompt) -> bool {
        let is_later =
            |(at, turn): (usize, &Message)| turn.role == Role::Developer || (turn.role == Role::System && at > 0);
        let accepts = Accepts::of_dialect(self.dialect);
        let may_be_moved = self.dialect != Dialect::Responses && accepts.instructions_in_place(&prompt.parameters);
        may_be_moved && prompt.messages.iter().enumerate().any(is_later)
    }

    /// What the model may have of the caller's `anthropic-beta` header.
    pub fn betas(&self, prompt: &Prompt) -> Option<String> {
        let sent: Vec<_> = betas_in(prompt).filter(|beta| self.takes_beta(beta)).collect();
        (!sent.is_empty()).then(|| sent.join(","))
    }

    fn takes_beta(&self, beta: &str) -> bool {
        let is_let_through =
            is_free_beta(beta) || [BETAS, beta].iter().any(|name| is_allowed(name, &self.allow_params));
        self.dialect == Dialect::Anthropic && is_let_through
    }

    fn withholds_beta(&self, prompt: &Prompt) -> bool {
        betas_in(prompt).any(|beta| !self.takes_beta(beta))
    }

    /// A field is refused without its beta. Which belongs to which is not known for betas that are new.
    fn may_need_withheld_beta(&self, name: &str, prompt: &Prompt) -> bool {
        let is_known = WITHOUT_BETA.contains(&name) || HINTS.contains(&name) || is_allowed(name, &self.allow_params);
        prompt.parameters.dialect == Dialect::Anthropic && !is_known && self.withholds_beta(prompt)
    }

    /// Whether the operator sets the parameter, or drops it.
    pub(crate) fn settles(&self, name: &str) -> bool {
        self.dropped_as(name).is_some() || self.params.iter().any(|(set, _)| set == name)
    }

    /// What of the prompt the model is not sent. The names are never the caller's text.
    pub fn withheld(&self, prompt: &Prompt) -> Vec<String> {
        let mut names = self.fields(prompt, false).map(|fields| fields.withheld).unwrap_or_default();
        if prompt.parameters.tools.iter().any(|tool| is_withheld_tool(tool, &self.allow_params)) {
            names.push("tools".into());
        }
        if self.withholds_beta(prompt) {
            names.push(BETAS.into());
        }
        if fit::loses_strictness(&prompt.parameters, Accepts::of_dialect(self.dialect)) {
            names.push("strict".into());
        }
        for message in &prompt.messages {
            for foreign in message.original().iter().filter(|piece| piece.dialect != self.dialect) {
                names.extend(translator(foreign.dialect).hints_in(&foreign.json).into_iter().map(Cow::from));
            }
            let is_lost = |(_, marker): &(usize, Raw)| ![marker.dialect, Dialect::Anthropic].contains(&self.dialect);
            if message.cache_markers.iter().any(is_lost) {
                names.push("cache_control".into());
            }
        }
        names.sort_unstable();
        names.dedup();
        names.into_iter().map(Cow::into_owned).collect()
    }

    /// The entry of `drop_params` that names it.
    fn dropped_as(&self, name: &str) -> Option<&str> {
        self.drop_params.iter().map(String::as_str).find(|dropped| dropped.eq_ignore_ascii_case(name))
    }

    /// The error is the name of a parameter that cannot be carried over.
    fn fields<'a>(&'a self, prompt: &'a Prompt, stream: bool) -> Result<Fields<'a>, &'a str> {
        let accepts = Accepts::of_dialect(self.dialect);
        let mut fields = Fields { most_output_tokens: self.max_output_tokens, ..Fields::default() };
        let mut settings = self.typed_settings(prompt);
        self.add_raw(prompt, &mut fields, &mut settings)?;
        let is_foreign = prompt.parameters.dialect != self.dialect;
        if is_foreign && let Some(effort) = fit::effort_in_turns(&prompt.messages) {
            let name = if prompt.parameters.dialect == Dialect::Anthropic { "output_config" } else { "reasoning" };
            settings.push((name, Setting::Effort(effort)));
        }
        for (_, setting) in &mut settings {
            let Setting::ToolChoice(choice) = setting else { continue };
            let allows_none = fit::allowed_names(&prompt.parameters, accepts).is_some_and(|names| names.is_empty());
            match choice {
                ToolChoice::Named(name) => *name = Json::of(&fit::forced_name(name, &prompt.parameters, accepts)),
                ToolChoice::Required if allows_none => return Err("tool_choice"),
                _ if allows_none => *choice = ToolChoice::None,
                _ => {}
            }
        }
        // The tools are still sent, since earlier calls refer to them and the cached prompt starts with them.
        if self.compacts_in_words(prompt) && self.sends_tools(prompt) {
            settings.retain(|(name, _)| *name != "tool_choice");
            settings.push(("tool_choice", Setting::ToolChoice(ToolChoice::None)));
        }
        let forbids_tools =
            settings.iter().any(|(_, setting)| matches!(setting, Setting::ToolChoice(ToolChoice::None)));
        settings.retain(|(_, setting)| !(forbids_tools && matches!(setting, Setting::ParallelToolCalls(_))));
        settings.sort_by_key(|(_, setting)| !setting.is_general());
        for (name, setting) in settings {
            self.add_setting(name, &setting, &mut fields)?;
        }
        self.add_params(&mut fields);
        translator(self.dialect).complete(prompt, stream, &mut fields);
        fields.values.retain(|(name, _)| self.dropped_as(name).is_none());
        // A caller of the model's own dialect knows what its server takes, unless it is the operator who asks for thought.
        let is_routers_mix = is_foreign || !self.params.is_empty();
        if is_routers_mix && !accepts.samples_while_thinking && fields.asks_for_thought() {
            for name in SAMPLING.into_iter().filter(|name| !self.settles(name)) {
                fields.leave_out(name);
            }
        }
        Ok(fields)
    }

    fn sends_tools(&self, prompt: &Prompt) -> bool {
        prompt.parameters.tools.iter().any(|tool| !is_withheld_tool(tool, &self.allow_params))
    }

    /// An operator's limit on output is the default, and the most that a caller gets.
    fn typed_settings<'a>(&self, prompt: &Prompt) -> Vec<(&'a str, Setting)> {
        let parameters = &prompt.parameters;
        let limits = self.params.iter().filter(|(name, _)| is_output_limit(name));
        let limit = limits.filter_map(|(_, value)| value.scalar()).chain(parameters.max_output_tokens).min();
        let limit = limit.map(|limit| limit.min(self.max_output_tokens.unwrap_or(limit)));
        let mut settings = Vec::new();
        settings.extend(limit.map(|limit| ("max_tokens", Setting::MaxOutputTokens(limit))));
        settings.extend(parameters.temperature.map(|temperature| ("temperature", Setting::Temperature(temperature))));
        if !parameters.stop.is_empty() {
            settings.push(("stop", Setting::Stop(parameters.stop.clone())));
        }
        settings
    }

    /// Passes on the parameters that are in the model's dialect, and reads the others into `settings`.
    fn add_raw<'a>(
        &'a self,
        prompt: &'a Prompt,
        fields: &mut Fields<'a>,
        settings: &mut Vec<(&'a str, Setting)>,
    ) -> Result<(), &'a str> {
        let parameters = &prompt.parameters;
        let has_tools = self.sends_tools(prompt);
        let mut raw = Vec::new();
        // The other dialects have the format inside a parameter with more in it.
        let format = parameters.response_format.as_ref().filter(|format| format.dialect == Dialect::Chat);
        raw.extend(format.map(|format| ("response_format", format)));
        for (name, value) in &parameters.unknown {
            let is_as_given = parameters.tools.is_empty() && value.dialect == self.dialect;
            match withheld_as(name, translator(self.dialect).own_parameters(), &self.allow_params) {
                Some(usual_name) => fields.withhold(usual_name),
                None if name == SAFEGUARDS => fields.withhold(SAFEGUARDS),
                None if self.may_need_withheld_beta(name, prompt) => fields.withhold(BETAS),
                None if TOOL_PARAMETERS.contains(&name.as_str()) && !has_tools && !is_as_given => {}
                None => raw.push((name.as_str(), value)),
            }
        }
        for (name, Raw { dialect, json }) in raw {
            if let Some(dropped) = self.dropped_as(name) {
                fields.withhold(dropped);
            } else if *dialect == self.dialect && !self.names_refused_tool(name, json) {
                fields.values.push((name.into(), json.clone()));
            } else if matches!(json.as_str(), "null" | "[]" | "{}") {
                continue;
            } else if let Some(hint) = find_alike(&HINTS, name) {
                fields.withhold(hint);
            } else {
                // Of a parameter that is given twice, servers read the last.
                settings.retain(|(earlier, _)| *earlier != name);
                let read = translator(*dialect).read_setting(name, json).ok_or(name)?;
                settings.extend(read.into_iter().map(|setting| (name, setting)));
            }
        }
        Ok(())
    }

    fn names_refused_tool(&self, name: &str, value: &Json) -> bool {
        let is_refused = |setting: &Setting| match setting {
            Setting::ToolChoice(ToolChoice::Named(tool)) => {
                !Accepts::of_dialect(self.dialect).name(&string(Some(tool.clone())))
            }
            _ => false,
        };
        name == "tool_choice" && translator(self.dialect).read_setting(name, value).iter().flatten().any(is_refused)
    }

    fn add_setting<'a>(&'a self, name: &'a str, setting: &Setting, fields: &mut Fields<'a>) -> Result<(), &'a str> {
        // A limit goes by three names, and dropping one of them must not lose the others.
        if let Some(dropped) = self.dropped_as(name).filter(|_| !is_output_limit(name)) {
            fields.withhold(dropped);
            return Ok(());
        }
        let translated = translator(self.dialect).write_setting(setting);
        // These are only hints, which clients send unasked.
        let hint = match setting {
            Setting::Verbosity(_) => Some("verbosity"),
            Setting::Thinking(_) => Some("thinking"),
            Setting::Hint(name) => Some(*name),
            _ => None,
        };
        let Some(translated) = translated else {
            fields.withhold(hint.ok_or(name)?);
            return Ok(());
        };
        for (mut written, value) in translated {
            if written == "max_completion_tokens" && self.legacy_max_tokens {
                written = "max_tokens";
            }
            match self.dropped_as(written) {
                Some(dropped) => fields.withhold(dropped),
                None => fields.merge(written, value),
            }
        }
        Ok(())
    }

    fn add_params<'a>(&'a self, fields: &mut Fields<'a>) {
        for (name, value) in self.params.iter().filter(|(name, _)| !is_output_limit(name)) {
            // An object with a type is one of several shapes, which do not mix.
            let is_whole = !value.is_object() || value.field("type").is_some();
            if fields.get(name).is_some_and(|callers| overrides(value, callers, is_whole)) {
                fields.withhold(name);
            }
            if is_whole { fields.set(name, value.clone()) } else { fields.merge(name, value.clone()) }
        }
    }

    fn turns<'a>(&self, prompt: &'a Prompt) -> Cow<'a, [Message]> {
        let mut turns = Cow::Borrowed(prompt.messages.as_slice());
        let Some(default) = &self.default_reasoning else { return turns };
        for (at, turn) in prompt.messages.iter().enumerate() {
            let has_own = turn.has_reasoning() && reasoning_in(turn, self.dialect).next().is_some();
            if !turn.tool_calls.is_empty() && !has_own {
                turns.to_mut()[at].replace_reasoning(Raw { dialect: self.dialect, json: default.clone() });
            }
        }
        turns
    }
}

fn betas_in(prompt: &Prompt) -> impl Iterator<Item = &str> {
    prompt.parameters.betas.iter().flat_map(|betas| betas.split(',')).map(str::trim)
}

fn is_output_limit(name: &str) -> bool {
    OUTPUT_LIMITS.contains(&name)
}

/// Whether the operator's value changes any of the caller's.
fn overrides(operators: &Json, callers: &Json, is_whole: bool) -> bool {
    if is_whole {
        return operators.compact() != callers.compact();
    }
    operators
        .fields()
        .any(|(name, value)| callers.field(&name.to_str()).is_some_and(|own| overrides(&value, &own, true)))
}

/// One model at one server.
pub struct Target<'a> {
    /// Its name there.
    pub model: &'a str,
    pub rules: &'a Rules,
}

impl Target<'_> {
    /// The body, as slices to send one after another.
    pub fn write_request(&self, prompt: &Prompt, stream: bool) -> Result<Vec<Bytes>, Failure> {
        let dialect = self.rules.dialect;
        let unfit = |what: String| {
            FailureKind::Unfit
                .because(format!("not called, since its dialect, {}, cannot carry {what}", dialect.label()))
        };
        let accepts = Accepts::of_model(dialect, self.model);
        let turns = fit::turns(self.rules.turns(prompt), prompt, self.rules, accepts);
        let turns = turns.map_err(|kind| unfit(format!("content of the type `{kind:.64}`")))?;
        let tools = fit::write_tools(&prompt.parameters, &self.rules.allow_params, accepts).map_err(unfit)?;
        let fields = self.rules.fields(prompt, stream).map_err(|name| unfit(format!("this `{name:.64}`")))?;
        let mut writer = JsonWriter::default();
        writer.object(|writer| {
            writer.field("model").value(self.model);
            translator(dialect).write_conversation(writer, &turns);
            if !tools.is_empty() {
                writer.field("tools").list(&tools, JsonWriter::json);
            }
            for (name, value) in &fields.values {
                writer.field(name).json(value);
            }
            if stream {
                writer.field("stream").value(&true);
            }
        });
        Ok(writer.finish())
    }
}
