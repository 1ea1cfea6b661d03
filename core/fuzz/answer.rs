//! `cargo +nightly fuzz run answer`, in `core`.
#![no_main]

use atlas_router_core::{answer::Answer, python};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (question, reply) = text.split_once('\0').unwrap_or(("", text));
    if let Answer::Value(value) = Answer::in_text(reply, question) {
        assert!(value.agrees_with(&value));
        Answer::of(&value.to_string());
    }
    python::programs(reply);
    python::examples(question);
});
