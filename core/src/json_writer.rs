//! Writes a JSON document as a list of byte slices, so that large values are forwarded without a copy.

use crate::{Json, Text};
use bytes::Bytes;
use serde::Serialize;
use std::ops::Range;

/// Below this, a copy costs less than another slice to send.
const SHARED_FROM_BYTES: usize = 16 << 10;

#[derive(Default)]
pub struct JsonWriter {
    slices: Vec<Bytes>,
    buffer: Vec<u8>,
}

impl JsonWriter {
    pub fn object(&mut self, write_fields: impl FnOnce(&mut Self)) {
        self.buffer.push(b'{');
        write_fields(self);
        self.buffer.push(b'}');
    }

    /// Starts a field, whose value must be written next.
    pub fn field(&mut self, name: &str) -> &mut Self {
        if self.buffer.last() != Some(&b'{') {
            self.buffer.push(b',');
        }
        self.value(name);
        self.buffer.push(b':');
        self
    }

    /// A list whose items are each started with `item`.
    pub fn items(&mut self, write_items: impl FnOnce(&mut Self)) {
        self.buffer.push(b'[');
        write_items(self);
        self.buffer.push(b']');
    }

    /// Starts an item, whose value must be written next.
    pub fn item(&mut self) -> &mut Self {
        if self.buffer.last() != Some(&b'[') {
            self.buffer.push(b',');
        }
        self
    }

    pub fn list<T>(&mut self, items: impl IntoIterator<Item = T>, mut write_item: impl FnMut(&mut Self, T)) {
        self.items(|writer| {
            for item in items {
                write_item(writer.item(), item);
            }
        });
    }

    pub fn value(&mut self, value: &(impl Serialize + ?Sized)) {
        // Neither a vector nor the router's own values can fail to be written.
        serde_json::to_writer(&mut self.buffer, value).ok();
    }

    pub fn text(&mut self, text: &Text) {
        match text {
            Text::Plain(plain) => self.value(&**plain),
            Text::Quoted(json) => self.json(json),
        }
    }

    pub fn json(&mut self, json: &Json) {
        self.stretch(json, 0..json.as_str().len());
    }

    /// `gaps` are in order, and each lies inside a string.
    pub fn json_without(&mut self, json: &Json, gaps: impl IntoIterator<Item = Range<usize>>) {
        let mut start = 0;
        for gap in gaps {
            self.stretch(json, start..gap.start);
            start = gap.end;
        }
        self.stretch(json, start..json.as_str().len());
    }

    fn stretch(&mut self, json: &Json, range: Range<usize>) {
        if range.len() < SHARED_FROM_BYTES {
            return self.buffer.extend_from_slice(&json.as_str().as_bytes()[range]);
        }
        self.slices.push(std::mem::take(&mut self.buffer).into());
        self.slices.push(json.to_bytes().slice(range));
    }

    /// For a writer that holds one whole value.
    pub fn into_json(self) -> Json {
        let mut slices = self.finish();
        Json::written(if slices.len() == 1 { slices.remove(0) } else { slices.concat().into() })
    }

    pub fn finish(mut self) -> Vec<Bytes> {
        self.slices.push(self.buffer.into());
        self.slices
    }
}
