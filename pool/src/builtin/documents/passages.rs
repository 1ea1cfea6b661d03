//! A file's text, cut into passages of about a paragraph.

use super::{html, pdf};
use atlas_router_core::text::decoded;
use std::{
    error::Error,
    fs::File,
    io::{Read, read_to_string},
    path::Path,
};

/// A book of several thousand pages. A PDF is held in memory whole, and takes several times its size to read.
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

    pub fn read(self, path: &Path) -> Result<Vec<Passage>, Box<dyn Error>> {
        let mut file = File::open(path)?;
        if file.metadata()?.len() > MAX_FILE_BYTES {
            return Err("it is over the limit of 32 MiB".into());
        }
        let passages: Vec<Passage> = match self {
            Self::Text => cut(&read_to_string(decoded(file))?, None),
            Self::Html => cut(&html::text(&read_to_string(decoded(file))?), None),
            Self::Pdf => {
                let mut bytes = Vec::new();
                file.read_to_end(&mut bytes)?;
                pdf::pages(&bytes)?.iter().flat_map(|(page, text)| cut(text, Some(*page))).collect()
            }
        };
        if passages.is_empty() { Err("it has no text".into()) } else { Ok(passages) }
    }
}

fn cut(text: &str, page: Option<u32>) -> Vec<Passage> {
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
    passages.into_iter().map(|text| Passage { page, text }).collect()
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
            let passages = cut(&text, None);
            prop_assert!(passages.iter().all(|passage| passage.text.len() <= MOST_BYTES));
            let joined: String = passages.iter().flat_map(|passage| passage.text.split_whitespace()).collect();
            prop_assert_eq!(joined, text.split_whitespace().collect::<String>());
        }
    }
}
