//! The pool file.

mod aliases;
mod tools;

pub use aliases::AUTO;
pub(crate) use tools::Kind;
pub use tools::ToolSpec;

use crate::{
    model::{ModelSpec, ModelTable},
    read_text,
    tool::{Effort, Helper, Tool},
};
use aliases::Aliases;
use atlas_router_core::{Needs, Offer, Pair, Prices};
use serde::Deserialize;
use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};
use tools::ToolTables;

#[derive(Debug, thiserror::Error)]
#[error("{file}: {cause}")]
pub struct SpecError {
    file: PathBuf,
    cause: String,
}

#[derive(Clone, Default)]
pub struct PoolSpec {
    pub models: BTreeMap<String, ModelSpec>,
    pub tools: BTreeMap<String, ToolSpec>,
    pub checks: ChecksSpec,
    /// Answers `auto` until there is a profile.
    pub default_model: Option<String>,
    /// Splits queries in the mode `planner`.
    pub planner: Option<String>,
    pub aliases: Aliases,
}

/// The checks that are made only on request.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ChecksSpec {
    /// Run a reply's Python on the examples that its query shows.
    pub examples: bool,
}

impl PoolSpec {
    pub fn load(file: &Path) -> Result<Self, SpecError> {
        let text = read_text(file).map_err(|error| SpecError { file: file.into(), cause: error.to_string() })?;
        Self::parse(&text, file)
    }

    /// `file` names the text in errors, and paths in the text are relative to it.
    pub fn parse(text: &str, file: &Path) -> Result<Self, SpecError> {
        Self::resolve(text, file.parent().unwrap_or(file)).map_err(|cause| SpecError { file: file.into(), cause })
    }

    fn resolve(text: &str, folder: &Path) -> Result<Self, String> {
        let at = |offset: usize| format!("line {}", 1 + text.bytes().take(offset).filter(|b| *b == b'\n').count());
        // The parser's own rendering quotes the line, which may hold a secret.
        let file: PoolFile = toml::from_str(text)
            .map_err(|error| format!("{}: {}", at(error.span().map_or(0, |span| span.start)), error.message()))?;
        if file.models.is_empty() {
            return Err("the pool has no models: add a [models.NAME] table".into());
        }
        if file.models.keys().chain(file.tools.keys()).any(|name| name.trim().is_empty()) {
            return Err("a model or tool has an empty name".into());
        }
        let mut models = BTreeMap::new();
        for (name, table) in file.models {
            let start = table.span().start;
            let model = table.into_inner().resolve(&name, folder);
            models.insert(name.clone(), model.map_err(|cause| format!("{}: model {name}: {cause}", at(start)))?);
        }
        let model_of = |key: &str, name: Option<toml::Spanned<String>>| match name {
            Some(name) if !models.contains_key(name.get_ref()) => {
                Err(format!("{}: {key}: no model is named {}", at(name.span().start), name.get_ref()))
            }
            name => Ok(name.map(toml::Spanned::into_inner)),
        };
        let default_model = model_of("default_model", file.default_model)?;
        let planner = model_of("planner", file.planner)?;
        let mut aliases = BTreeMap::new();
        for (alias, meaning) in file.aliases {
            if alias == AUTO || alias.trim().is_empty() {
                return Err(format!("{}: aliases: no alias can be empty or `{AUTO}`", at(meaning.span().start)));
            }
            let model = model_of("aliases", Some(meaning).filter(|meaning| meaning.get_ref() != AUTO))?;
            aliases.insert(alias, model.unwrap_or_else(|| AUTO.into()));
        }
        let aliases = Aliases::new(aliases);
        let mut tools = ToolTables::new(models.keys().cloned().collect(), folder);
        if let Some(path) = file.mcp_servers {
            tools.read_servers_file(&folder.join(path))?;
        }
        for (name, table) in file.tools {
            let place = format!("{}: tool {name}", at(table.span().start));
            tools.add(name, table.into_inner(), place)?;
        }
        let spec = Self { models, tools: tools.resolve()?, checks: file.checks, default_model, planner, aliases };
        spec.check_helpers()?;
        Ok(spec)
    }

    fn check_helpers(&self) -> Result<(), String> {
        for (name, tool) in &self.tools {
            let Some(Helper { model, needs_vision }) = tool.implementation().and_then(Tool::helper) else { continue };
            let spec = self.models.get(model).ok_or_else(|| format!("tool {name}: no model is named {model}"))?;
            if needs_vision && !spec.abilities.vision {
                return Err(format!("tool {name}: its model {model} is not marked `vision`"));
            }
        }
        Ok(())
    }

    /// `AUTO` or a model, if the name that a client asks for is an alias. Otherwise it is that name.
    pub fn meaning_of<'a>(&'a self, name: &'a str) -> &'a str {
        self.meaning_among(name, |_| true)
    }

    /// For a caller who may use only some models. A glob for any other means `AUTO`, since the caller never chose that one.
    pub fn meaning_among<'a>(&'a self, name: &'a str, may_use: impl Fn(&str) -> bool) -> &'a str {
        self.aliases.meaning_of(name, self.models.contains_key(name), may_use)
    }

    /// Each model alone, and with each tool that pairs with it.
    pub fn pairs(&self) -> Vec<Pair> {
        let tools = || std::iter::once(None).chain(self.tools.keys().map(|tool| Some(tool.as_str())));
        let all = self.models.keys().flat_map(|model| tools().map(move |tool| Pair::new(model, tool)));
        all.filter(|pair| self.contains(pair)).collect()
    }

    /// The terms of each pair.
    pub fn offers(&self) -> Vec<Offer> {
        let offer = |pair: Pair| {
            let model = &self.models[&pair.model];
            let tool = pair.tool.as_ref().and_then(|tool| self.tools[tool].implementation());
            let abilities = tool.map_or(model.abilities, |tool| tool.abilities(model.abilities));
            let may_write = tool.is_some_and(|tool| tool.may_write());
            let helper = tool.and_then(Tool::helper).map(|helper| helper.model.to_owned());
            let prices = Prices { tool_use: self.call_price(&pair), ..model.prices };
            let is_private = tool.is_some_and(|tool| tool.is_private());
            Offer { pair, prices, abilities, may_write, helper, is_private, withdrawn: false }
        };
        self.pairs().into_iter().map(offer).collect()
    }

    pub fn contains(&self, pair: &Pair) -> bool {
        let takes_model =
            |tool: &ToolSpec| tool.terms.models.as_ref().is_none_or(|models| models.contains(&pair.model));
        self.models.contains_key(&pair.model)
            && pair.tool.as_ref().is_none_or(|tool| self.tools.get(tool).is_some_and(takes_model))
    }

    /// Dollars for a run of which nothing is known yet, if each reply has `reply_tokens`.
    pub fn estimate(&self, pair: &Pair, needs: &Needs, reply_tokens: f64) -> f64 {
        let tokens = needs.tokens as f64;
        let turn_usd = self.token_cost(&pair.model, tokens, reply_tokens);
        let tool = pair.tool.as_ref().and_then(|tool| self.tools.get(tool)?.implementation());
        let Some(tool) = tool else { return turn_usd };
        let Effort { turns, uses, helper_calls, helper_reads } = tool.effort(needs);
        let read_tokens = tokens + f64::from(helper_reads) * reply_tokens;
        let helper_usd = tool
            .helper()
            .map_or(0.0, |helper| self.token_cost(helper.model, read_tokens, f64::from(helper_calls) * reply_tokens));
        f64::from(turns) * turn_usd + f64::from(uses) * self.call_price(pair) + helper_usd
    }

    /// Dollars, with nothing cached. It is 0 for a model that the pool lacks.
    pub fn token_cost(&self, model: &str, input_tokens: f64, output_tokens: f64) -> f64 {
        self.models.get(model).map_or(0.0, |model| model.prices.cost_of(input_tokens, 0.0, output_tokens))
    }

    /// Dollars for each use of the pair's tool.
    pub fn call_price(&self, pair: &Pair) -> f64 {
        pair.tool.as_ref().and_then(|tool| self.tools.get(tool)).map_or(0.0, ToolSpec::call_price)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PoolFile {
    default_model: Option<toml::Spanned<String>>,
    planner: Option<toml::Spanned<String>>,
    #[serde(default)]
    aliases: BTreeMap<String, toml::Spanned<String>>,
    #[serde(default)]
    models: BTreeMap<String, toml::Spanned<ModelTable>>,
    #[serde(default)]
    tools: BTreeMap<String, toml::Spanned<toml::Table>>,
    mcp_servers: Option<PathBuf>,
    #[serde(default)]
    checks: ChecksSpec,
}

#[cfg(test)]
mod tests {
    use super::*;

    const MODEL: &str = "[models.a]\ninput_price = 1\noutput_price = 2\n";

    #[test]
    fn a_bad_pool_names_the_file_the_line_and_the_cause() {
        for (extra, expected) in [
            ("colour = 1", "pool.toml: line 4: unknown field `colour`"),
            ("cached_input_price = -1", "line 4: a price is 0 or more"),
            ("cached_input_price = nan", "line 4: a price is 0 or more"),
            ("timeout_seconds = 0", "line 4: a timeout is above 0"),
            ("base_url = 'localhost:8000'", "line 1: model a: base_url must be"),
            ("base_url = 'http://h'\nlocal = 'x/y'", "not both"),
            ("base_url = 'http://h'\napi_key_env = 'sk-secret'", "not the key"),
            ("api_key = 'sk-secret'", "unknown field `api_key`"),
            ("[tools.t]\nbuiltin = 'ruby'", "line 4: tool t: builtin is one of best_of, calculator"),
            ("[tools.t]\nmodels = ['b']", "tool t: models: no model is named b"),
            ("[tools.t]\ncall_price = -1", "call_price is 0 or more"),
            ("[tools.t]\nbuiltin = 'look'\nmodel = 'a'\ntask = 'chart'", "a is not marked `vision`"),
            ("[tools.t]\nbuiltin = 'best_of'\nsamples = 3\nverifier = 'b'", "no model is named b"),
            ("[tools.t]\nbuiltin = 'best_of'\nsamples = 99", "samples is from 2 to 16"),
            ("[tools.t]\nbuiltin = 'ocr'\nlanguages = ['-c x']", "a language is"),
            ("[tools.t]\nbuiltin = 'documents'", "missing field `path`"),
            ("[tools.t]\nbuiltin = 'web_search'\nprovider = 'searxng'", "searxng needs a url"),
            ("[tools.t]\nbuiltin = 'web_search'\nprovider = 'brave'\napi_key_env = 'sk-secret'", "not the key"),
            ("[tools.t]\nbuiltin = 'python'\ncommand = 'x'", "line 4: tool t: give only one of"),
            ("[tools.t]\nbuiltin = 'python'\ncolour = 1", "line 4: tool t: unknown field `colour`"),
            ("[tools.t]\nbuiltin = 'calculator'\nargs = []", "line 4: tool t: unknown field `args`"),
            ("[checks]\nexample = true", "line 5: unknown field `example`"),
            ("allow_params = ['Model']", "allow_params cannot have `model`"),
            ("dialect = 'gemini'", "line 4: unknown variant `gemini`"),
            ("params = { stream = true }", "cannot have `stream`"),
            ("[aliases]\n'gpt-*' = 'b'", "line 5: aliases: no model is named b"),
            ("[aliases]\nauto = 'a'", "line 5: aliases: no alias can be"),
            ("max_output_tokens = 0", "line 4: invalid value"),
            ("endpoints = []", "endpoints is empty"),
            ("endpoints = [{ weight = 2 }]", "an endpoint has no base_url"),
            ("endpoints = [{ base_url = 'http://h', weight = 0 }]", "a weight is above 0"),
            ("base_url = 'http://h'\nendpoints = [{}, {}]", "twice"),
            ("base_url = 'http://h'\nheaders = { 'Bearer sk-secret' = '' }", "a name that no header can have"),
            ("long_context = { above = 9, input_price = 1 }", "missing field `output_price`"),
            ("[tools.t]\nservers = ['nowhere']", "no server is named nowhere"),
            ("[tools.t]\ncommand = 'x'\nprograms = ['b']", "no model is named b"),
        ] {
            let error = PoolSpec::parse(&format!("{MODEL}{extra}"), Path::new("pool.toml")).err().unwrap().to_string();
            assert!(error.contains(expected) && !error.contains("sk-secret"), "{extra}: {error}");
        }
    }

    #[test]
    fn an_exact_alias_comes_first_then_a_model_and_then_the_glob_that_says_most() {
        let aliases = "'*' = 'auto'\n'claude-*' = 'b'\n'claude-haiku-*' = 'a'\n'b' = 'auto'";
        let pool = format!("{MODEL}{}[aliases]\n{aliases}", MODEL.replace(".a", ".b"));
        let spec = PoolSpec::parse(&pool, Path::new("pool.toml")).unwrap();
        let meanings = ["a", "b", "claude-haiku-5", "claude-opus-5", "gpt-6"].map(|name| spec.meaning_of(name));
        assert_eq!(meanings, ["a", "auto", "a", "b", "auto"]);
    }

    #[test]
    fn every_model_pairs_with_every_tool_and_with_none() {
        let spec = PoolSpec::parse(&format!("{MODEL}[tools.code]"), Path::new("pool.toml")).unwrap();
        assert_eq!(spec.pairs(), [Pair::new("a", None), Pair::new("a", Some("code"))]);
    }
}
