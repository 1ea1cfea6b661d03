//! Results on stdout, for people or as JSON.

use comfy_table::{Row, Table, presets::NOTHING};
use serde::Serialize;
use std::io::{self, Write};

/// Tables have no rules, so spaces alone keep their columns apart.
const COLUMN_GAP: u16 = 3;

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

/// As when the output is piped to `head`.
#[derive(Debug, thiserror::Error)]
#[error("stdout is closed")]
pub struct ReaderGone;

impl Output {
    pub fn show(self, result: &impl Serialize, in_words: impl FnOnce() -> String) -> anyhow::Result<()> {
        let text = if self.json { serde_json::to_string_pretty(result)? } else { printable(&in_words()) };
        write(&(text + "\n"))
    }
}

pub fn write(text: &str) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    let written = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush());
    match written {
        Ok(()) => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(ReaderGone.into()),
        Err(error) => Err(error.into()),
    }
}

/// Without the control characters by which a query or an answer could command a terminal.
pub fn printable(text: &str) -> String {
    let is_unsafe = |c: char| c.is_control() && c != '\n' && c != '\t';
    text.replace('\r', "").replace(is_unsafe, "\u{fffd}")
}

pub fn table<'a>(columns: impl IntoIterator<Item = &'a str>, rows: impl IntoIterator<Item: Into<Row>>) -> String {
    let mut table = Table::new();
    table.load_preset(NOTHING).set_header(Vec::from_iter(columns)).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, COLUMN_GAP));
    }
    table.trim_fmt()
}
