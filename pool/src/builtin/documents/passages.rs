//! A file's text, cut into passages of about a paragraph.

use super::{html, pdf, words};
use atlas_router_core::text::decoded;
use std::{
    error::Error,
    fs::File,
    io::{Read, read_to_string},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

/// A book of several thousand pages.
const MAX_FILE_BYTES: u64 = 32 << 20;
/// A shorter paragraph, such as a heading, says too little alone, and goes with the next.
const FEWEST_BYTES: usize = 200;
/// A longer one is cut between its sentences.
const MOST_BYTES: usize = 2000;

#[derive(Clone, Copy)]
pub(super) enum Format {
    Text,
    Html,
    Pdf,
}

pub(super) struct Passage {
    /// Only a PDF has pages.
    pub page: Option<u32>,
    pub text: String,
    /// Words that find it, and that its text does not have.
    pub keywords: String,
}

pub(super) struct Content {
    pub passages: Vec<Passage>,
    /// What part of the file could not be read, and why.
    pub losses: Vec<String>,
}

impl Format {
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_lowercase().as_str() {
            "txt" | "text" | "md" | "markdown" | "mdx" | "rst" => Some(Self::Text),
            "html" | "htm" => Some(Self::Html),
            "pdf" => Some(Self::Pdf),
            _ => None,
        }
    }

    pub fn read(self, path: &Path) -> Result<Content, Box<dyn Error>> {
        // Since it was listed, the file may have been replaced by a pipe or a link.
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW).open(path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err("it is not a regular file".into());
        }
        if metadata.len() > MAX_FILE_BYTES {
            return Err("it is over the limit of 32 MiB".into());
        }
        let text = || read_to_string(decoded(file.take(metadata.len())));
        let content = match self {
            Self::Text => Content::without_pages(&text()?),
            Self::Html => Content::without_pages(&html::text(&text()?)),
            Self::Pdf => {
                let pdf::Document { pages, losses } = pdf::read(path)?;
                Content { passages: pages.iter().flat_map(passages_of).collect(), losses }
            }
        };
        if content.passages.is_empty() && content.losses.is_empty() {
            Err("it has no text".into())
        } else {
            Ok(content)
        }
    }
}

impl Content {
    fn without_pages(text: &str) -> Self {
        let passage = |text| Passage { page: None, text, keywords: String::new() };
        Self { passages: cut(&words::plain(text)).into_iter().map(passage).collect(), losses: Vec::new() }
    }
}

fn passages_of(page: &pdf::Page) -> Vec<Passage> {
    let broken = words::BrokenWords::in_lines(&words::plain(&page.lines));
    let passage = |text: String| Passage { page: Some(page.number), keywords: broken.halves_in(&text), text };
    cut(&broken.restore_hyphens(&words::plain(&page.text))).into_iter().map(passage).collect()
}

fn cut(text: &str) -> Vec<String> {
    let mut passages = Vec::new();
    let mut open = String::new();
    for line in text.lines() {
        if !line.trim_end().is_empty() {
            open += line.trim_end();
            open.push('\n');
        } else if open.len() >= FEWEST_BYTES {
            passages.extend(pieces(&std::mem::take(&mut open)));
        }
    }
    passages.extend(pieces(&open));
    passages
}

/// Each ends with a sentence or a line if it can, and else with a word.
fn pieces(paragraph: &str) -> Vec<String> {
    let mut pieces = Vec::new();
    let mut rest = paragraph.trim();
    while rest.len() > MOST_BYTES {
        let most = &rest[..rest.floor_char_boundary(MOST_BYTES)];
        let after = |mark: &str| most.rfind(mark).filter(|at| *at >= FEWEST_BYTES).map(|at| at + mark.len());
        let end = [". ", "\n", " "].into_iter().find_map(after).unwrap_or(most.len());
        pieces.push(rest[..end].trim().to_owned());
        rest = rest[end..].trim_start();
    }
    pieces.extend((!rest.is_empty()).then(|| rest.to_owned()));
    pieces
}

#[cfg(test)]
mod tests {
    use super::*;
    use atlas_router_fakes::seeded;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn passages_are_bounded_and_lose_no_letter(pieces in prop::collection::vec(("[aé字. \n]{1,9}", 1..400usize), 0..9)) {
            let text: String = pieces.iter().map(|(piece, times)| piece.repeat(*times)).collect();
            let passages = cut(&text);
            prop_assert!(passages.iter().all(|passage| passage.len() <= MOST_BYTES));
            let joined: String = passages.iter().flat_map(|passage| passage.split_whitespace()).collect();
            prop_assert_eq!(joined, text.split_whitespace().collect::<String>());
        }
    }
}
