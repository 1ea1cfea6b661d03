//! The progress bar of long commands. It is drawn on stderr, and only on a terminal.

use atlas_router_core::progress::{Progress, Stage};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Shows each stage of a job as a bar.
pub struct Terminal;

impl Progress for Terminal {
    fn stage(&self, doing: &'static str, steps: usize) -> Box<dyn Stage> {
        Box::new(Bar(progress_bar(doing, steps)))
    }
}

struct Bar(ProgressBar);

impl Stage for Bar {
    fn advance(&self, steps: usize) {
        self.0.inc(steps as u64);
    }
}

pub(crate) fn progress_bar(doing: &'static str, length: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {pos}/{len} {eta} {msg}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(length as u64).with_style(style).with_prefix(doing).with_finish(ProgressFinish::AndClear)
}
