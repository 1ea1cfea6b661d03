//! What each provider accepts, where that is less than callers send.

use atlas_router_core::{Dialect, Parameters};

#[derive(Clone, Copy)]
pub(crate) struct Accepts {
    pub dialect: Dialect,
    /// In bytes. A name is made of ASCII letters, digits, `_` and `-`.
    pub longest_name: usize,
    pub call_ids: CallIds,
    pub instructions: Instructions,
    /// A user's turn may not follow a tool's.
    pub needs_reply_after_results: bool,
    /// Nor may one follow another of a user's.
    pub needs_alternation: bool,
    /// It takes `temperature`, `top_p` and `top_k` while the model thinks.
    pub samples_while_thinking: bool,
    /// It caches only what the request marks.
    pub needs_cache_markers: bool,
    pub schemas: Schemas,
}

#[derive(Clone, Copy)]
pub(crate) enum CallIds {
    UpToBytes(usize),
    /// ASCII letters, digits, `_` and `-`, up to so many.
    Plain(usize),
    LettersAndDigits(usize),
}

/// Where turns of instructions may stand.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Instructions {
    Anywhere,
    /// That depends on the model. A caller of the same dialect is trusted to know, until the model refuses.
    Uncertain,
    OneFirstTurn,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Schemas {
    /// Every list must say what its items are.
    WithItems,
    /// To be enforced, one must have no bounds and no open objects, and only so many tools may ask for that.
    Closed { most_strict_tools: usize },
}

const CHAT: Accepts = Accepts {
    dialect: Dialect::Chat,
    longest_name: 64,
    call_ids: CallIds::UpToBytes(40),
    instructions: Instructions::Uncertain,
    needs_reply_after_results: false,
    needs_alternation: false,
    samples_while_thinking: true,
    needs_cache_markers: false,
    schemas: Schemas::WithItems,
};

const RESPONSES: Accepts = Accepts {
    dialect: Dialect::Responses,
    call_ids: CallIds::Plain(64),
    instructions: Instructions::Anywhere,
    samples_while_thinking: false,
    ..CHAT
};

const ANTHROPIC: Accepts = Accepts {
    dialect: Dialect::Anthropic,
    longest_name: 128,
    call_ids: CallIds::Plain(64),
    samples_while_thinking: false,
    needs_cache_markers: true,
    schemas: Schemas::Closed { most_strict_tools: 20 },
    ..CHAT
};

/// Their chat templates say so, whoever serves them.
const QWEN: Accepts = Accepts { instructions: Instructions::OneFirstTurn, ..CHAT };
const GEMMA: Accepts = Accepts { needs_alternation: true, ..QWEN };

const MISTRAL: Accepts = Accepts {
    call_ids: CallIds::LettersAndDigits(9),
    instructions: Instructions::OneFirstTurn,
    needs_reply_after_results: true,
    needs_alternation: true,
    ..CHAT
};

/// Models of Chat Completions that accept less than OpenAI's, by words in their names.
const FAMILIES: [(&[&str], Accepts); 3] = [
    (&["mistral", "mixtral", "ministral", "magistral", "codestral", "devstral", "pixtral", "voxtral"], MISTRAL),
    (&["qwen"], QWEN),
    (&["gemma"], GEMMA),
];

impl Accepts {
    pub fn of_dialect(dialect: Dialect) -> Self {
        match dialect {
            Dialect::Chat => CHAT,
            Dialect::Responses => RESPONSES,
            Dialect::Anthropic => ANTHROPIC,
        }
    }

    /// `model` is its name at its server.
    pub fn of_model(dialect: Dialect, model: &str) -> Self {
        let model = model.to_lowercase();
        let mut families = FAMILIES.iter().filter(|(_, accepts)| accepts.dialect == dialect);
        let family = families.find(|(words, _)| words.iter().any(|word| model.contains(word)));
        family.map_or(Self::of_dialect(dialect), |(_, accepts)| *accepts)
    }

    pub fn name(self, name: &str) -> bool {
        is_plain(name) && name.len() <= self.longest_name
    }

    pub fn call_id(self, id: &str) -> bool {
        match self.call_ids {
            CallIds::UpToBytes(most) => (1..=most).contains(&id.len()),
            CallIds::Plain(most) => is_plain(id) && id.len() <= most,
            CallIds::LettersAndDigits(count) => {
                id.len() == count && id.bytes().all(|byte| byte.is_ascii_alphanumeric())
            }
        }
    }

    /// Whether a request's instructions may stand where its caller has put them.
    pub fn instructions_in_place(self, parameters: &Parameters) -> bool {
        match self.instructions {
            Instructions::Anywhere => true,
            Instructions::Uncertain => parameters.dialect == self.dialect && !parameters.needs_one_system_turn,
            Instructions::OneFirstTurn => false,
        }
    }
}

pub(super) fn is_plain_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-')
}

fn is_plain(text: &str) -> bool {
    !text.is_empty() && text.chars().all(is_plain_character)
}
