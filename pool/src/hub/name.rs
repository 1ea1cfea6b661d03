//! A model's name on the hub, and the revision that it stands for.

use super::stays_inside;

pub(super) const MAIN: &str = "main";
/// The digits of a whole commit hash.
const COMMIT_DIGITS: usize = 40;
/// What is downloaded by default: the starter's models and the two encoders. Stored profiles name these without a
/// revision and were measured on these files, so a pin must never move to other weights.
const PINS: [(&str, &str); 5] = [
    ("HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac"),
    ("HuggingFaceTB/SmolLM2-360M-Instruct", "a10cc1512eabd3dde888204e902eca88bddb4951"),
    ("sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"),
    ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "e8f8c211226b894fcb81acc59f3b34ba3efd5f42"),
    ("Xenova/all-MiniLM-L6-v2", "751bff37182d3f1213fa05d7196b954e230abad9"),
];

pub(super) struct Name<'a> {
    /// As `owner/name`.
    pub model: &'a str,
    /// A branch, a tag or a commit.
    pub revision: &'a str,
    /// Whether the revision is one of `PINS`, and not the user's choice.
    pub is_pinned: bool,
}

impl<'a> Name<'a> {
    pub fn parse(source: &'a str) -> Option<Self> {
        let (model, given) = source.split_once('@').map_or((source, None), |(model, given)| (model, Some(given)));
        let pin = PINS.iter().find(|(pinned, _)| pinned.eq_ignore_ascii_case(model)).map(|(_, commit)| *commit);
        let revision = given.or(pin).unwrap_or(MAIN);
        let (owner, name) = model.split_once('/')?;
        let is_valid = !name.contains('/') && [owner, name, revision].into_iter().all(stays_inside);
        is_valid.then_some(Self { model, revision, is_pinned: given.is_none() && pin.is_some() })
    }
}

pub(super) fn is_hex(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub(super) fn is_commit(revision: &str) -> bool {
    revision.len() == COMMIT_DIGITS && is_hex(revision)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_revision_is_the_users_or_else_the_pin_or_else_main() {
        let revision = |source| Name::parse(source).map(|name| name.revision);
        assert!(is_commit(revision("Xenova/all-MiniLM-L6-v2").unwrap()));
        assert_eq!(revision("Xenova/all-MiniLM-L6-v2@main"), Some("main"));
        assert_eq!(revision("some/model@refs/pr/1"), Some("refs/pr/1"));
        assert_eq!(revision("some/model"), Some("main"));
        for source in ["model", "./model", "/model", "some/..", "a/b/c", "some/model@", "some/model@../other"] {
            assert_eq!(revision(source), None, "{source}");
        }
    }
}
