//! The text of a PDF.

use pdf_extract::{Document, Object, PlainTextOutput, output_doc_page};
use std::error::Error;

/// A font has no more, so a longer range is damage.
const MAX_GLYPHS: i64 = 1 << 16;

/// Each with its number.
pub(super) fn pages(bytes: &[u8]) -> Result<Vec<(u32, String)>, Box<dyn Error>> {
    // The library panics on what it does not understand.
    std::panic::catch_unwind(|| read(bytes)).map_err(|_| "it is not a PDF that can be read")?
}

fn read(bytes: &[u8]) -> Result<Vec<(u32, String)>, Box<dyn Error>> {
    let mut document = Document::load_mem(bytes)?;
    // One that is only protected against changes opens with no password.
    if document.is_encrypted() {
        document.decrypt("")?;
    }
    for font in document.objects.values_mut().filter_map(|object| object.as_dict_mut().ok()) {
        if font.has(b"CIDSystemInfo")
            && let Ok(Object::Array(widths)) = font.get_mut(b"W")
        {
            *widths = without_ranges(widths);
        }
    }
    let mut pages = Vec::new();
    for number in document.get_pages().into_keys() {
        let mut text = String::new();
        output_doc_page(&document, &mut PlainTextOutput::new(&mut text), number)?;
        pages.push((number, text));
    }
    Ok(pages)
}

/// The library misreads a width that is given for a range of glyphs, as Chrome gives them, and then splits words.
fn without_ranges(mut widths: &[Object]) -> Vec<Object> {
    let mut listed = Vec::new();
    let mut room = MAX_GLYPHS;
    loop {
        match widths {
            [Object::Integer(first), Object::Integer(last), width, rest @ ..] => {
                let count = last.saturating_sub(*first).saturating_add(1).clamp(0, room);
                room -= count;
                listed.extend([Object::Integer(*first), Object::Array(vec![width.clone(); count as usize])]);
                widths = rest;
            }
            [first, list, rest @ ..] => {
                listed.extend([first.clone(), list.clone()]);
                widths = rest;
            }
            _ => return listed,
        }
    }
}
