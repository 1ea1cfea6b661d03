//! Groups a reply's deltas into the blocks that Responses and Anthropic's Messages are made of.

use atlas_router_core::{Citation, Delta, Dialect, Json, Raw};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Text,
    Refusal,
    Reasoning,
}

pub(crate) struct Block {
    /// Its place in the response.
    pub index: usize,
    pub kind: Kind,
    /// What the upstream opened it with, if that was in the caller's dialect.
    pub opening: Option<Json>,
    pub text: String,
    /// How many characters of the reply's text came before it.
    pub first_char: usize,
    pub citations: Vec<Citation>,
    /// Reasoning as its model wants it back. A block that has no text has this from the start.
    pub reasoned: Option<Raw>,
}

/// Is told of each block as it is opened, grows and is closed.
pub(crate) trait Watcher {
    fn opened(&mut self, block: &Block);
    fn grew(&mut self, block: &Block, text: &str);
    fn closed(&mut self, block: Block);
}

pub(crate) struct Blocks<W> {
    pub watcher: W,
    /// The caller's.
    dialect: Dialect,
    open: Option<Block>,
    next_opening: Option<Json>,
    count: usize,
    chars: usize,
    /// Another dialect's reasoning that has no text. It is of use only on a tool turn, and would otherwise stand in the
    /// first place, where simple clients look for the answer.
    unshown: Vec<Raw>,
}

impl<W: Watcher> Blocks<W> {
    pub fn new(dialect: Dialect, watcher: W) -> Self {
        Self { watcher, dialect, open: None, next_opening: None, count: 0, chars: 0, unshown: Vec::new() }
    }

    pub fn add(&mut self, delta: Delta) {
        match delta {
            Delta::Start(opening) if opening.dialect == self.dialect => {
                self.close();
                self.next_opening = Some(opening.json);
            }
            Delta::Start(_) => {}
            Delta::Text(text) => self.grow(Kind::Text, &text),
            Delta::Refusal(text) => self.grow(Kind::Refusal, &text),
            Delta::Reasoning(text) => self.grow(Kind::Reasoning, &text),
            Delta::Reasoned(reasoned) => self.end_reasoning(reasoned),
            Delta::Citation(citation) => {
                self.grow(Kind::Text, "");
                if let Some(block) = &mut self.open {
                    block.citations.push(*citation);
                }
            }
        }
    }

    /// Closes the last block. Returns the index that the first tool call gets.
    pub fn finish(&mut self, has_tool_calls: bool) -> usize {
        self.close();
        if has_tool_calls {
            self.show_unshown();
        }
        self.count
    }

    fn grow(&mut self, kind: Kind, text: &str) {
        if self.open.as_ref().is_none_or(|block| block.kind != kind) {
            self.close();
            // A model wants its reasoning back in the order in which it came.
            if kind == Kind::Reasoning {
                self.show_unshown();
            }
            self.start(kind, None);
        }
        if let Some(block) = self.open.as_mut().filter(|_| !text.is_empty()) {
            block.text += text;
            self.watcher.grew(block, text);
        }
        if kind == Kind::Text {
            self.chars += text.chars().count();
        }
    }

    fn end_reasoning(&mut self, reasoned: Raw) {
        match self.open.as_mut().filter(|block| block.kind == Kind::Reasoning) {
            Some(block) => block.reasoned = Some(reasoned),
            None if reasoned.dialect != self.dialect => return self.unshown.push(reasoned),
            None => self.start(Kind::Reasoning, Some(reasoned)),
        }
        self.close();
    }

    fn show_unshown(&mut self) {
        for reasoned in std::mem::take(&mut self.unshown) {
            self.start(Kind::Reasoning, Some(reasoned));
        }
        self.close();
    }

    fn start(&mut self, kind: Kind, reasoned: Option<Raw>) {
        self.close();
        let block = Block {
            index: self.count,
            kind,
            opening: self.next_opening.take(),
            text: String::new(),
            first_char: self.chars,
            citations: Vec::new(),
            reasoned,
        };
        self.count += 1;
        self.watcher.opened(&block);
        self.open = Some(block);
    }

    fn close(&mut self) {
        if let Some(block) = self.open.take() {
            self.watcher.closed(block);
        }
    }
}
