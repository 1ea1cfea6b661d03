//! Results on stdout, for people or as JSON.

use comfy_table::{Table, presets::NOTHING};
use serde::Serialize;
use std::io::{self, Write};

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
        match self.json {
            true => write(&(serde_json::to_string_pretty(result)? + "\n")),
            false => write(&(printable(&in_words()) + "\n")),
        }
    }
}

pub fn write(text: &str) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(ReaderGone.into()),
        written => Ok(written?),
    }
}

/// Without the control characters by which a query or an answer could command a terminal.
pub fn printable(text: &str) -> String {
    text.replace('\r', "").replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}

pub fn table<const N: usize>(columns: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_preset(NOTHING).set_header(columns).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 3)));
    table.trim_fmt()
}
