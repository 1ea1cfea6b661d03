//! Cuts a JSON array of objects, or objects that span lines, into items, without holding the whole of it or parsing any.

use super::lines::{Item, Items, MAX_ITEM_BYTES, TOO_LARGE};
use crate::{Error, Result};
use std::{
    io::{BufRead, Bytes},
    path::Path,
};

pub(super) struct ArrayItems<'a, R> {
    path: &'a Path,
    bytes: Bytes<R>,
    line: u64,
    /// Files that were joined together have several arrays.
    is_in_array: bool,
}

impl<'a, R: BufRead> ArrayItems<'a, R> {
    pub fn new(path: &'a Path, file: R) -> Self {
        Self { path, bytes: file.bytes(), line: 1, is_in_array: false }
    }

    fn next_byte(&mut self) -> Result<Option<u8>> {
        let byte = self.bytes.next().transpose().map_err(|error| Error::line(self.path, self.line, error))?;
        if byte.is_none() && self.is_in_array {
            return Err(Error::line(self.path, self.line, "the list does not end: the file is cut short"));
        }
        self.line += u64::from(byte == Some(b'\n'));
        Ok(byte)
    }

    /// The object whose opening brace has just been read.
    fn rest_of_object(&mut self) -> Result<Item> {
        let line = self.line;
        let mut text = vec![b'{'];
        let mut depth = 1;
        let mut is_in_string = false;
        while depth > 0
            && let Some(byte) = self.next_byte()?
        {
            text.push(byte);
            match byte {
                b'\\' if is_in_string => text.extend(self.next_byte()?),
                b'"' => is_in_string = !is_in_string,
                b'{' if !is_in_string => depth += 1,
                b'}' if !is_in_string => depth -= 1,
                _ => {}
            }
            if text.len() > MAX_ITEM_BYTES {
                return Err(Error::line(self.path, line, TOO_LARGE));
            }
        }
        let text = String::from_utf8(text).map_err(|_| Error::line(self.path, line, "the text is not UTF-8"))?;
        Ok(Item { line, text })
    }
}

impl<R: BufRead> Items for ArrayItems<'_, R> {
    fn next_item(&mut self) -> Result<Option<Item>> {
        while let Some(byte) = self.next_byte()? {
            match (byte, self.is_in_array) {
                (b'[', false) => self.is_in_array = true,
                (b']', true) => self.is_in_array = false,
                (b'{', _) => return self.rest_of_object().map(Some),
                (b',', true) => {}
                _ if byte.is_ascii_whitespace() => {}
                _ => {
                    let cause = r#"each item of the list must be an object, such as {"query": "..."}"#;
                    return Err(Error::line(self.path, self.line, cause));
                }
            }
        }
        Ok(None)
    }
}
