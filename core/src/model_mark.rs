//! A mark on the id of a tool call, which says what model made it.
//!
//! The id is the one thing that every client sends back, so with the mark any replica can keep a tool loop on its model.
//! Upstreams never see it, since some take only ids of their own making.

/// With the digits, ten characters: OpenAI's and Anthropic's ids then stay within the 40 that clients may allow.
const PREFIX: &str = "_at";
const DIGITS: usize = 7;
/// Of FNV-1a, which gives every replica and release the same mark.
const FNV_OFFSET: u32 = 0x811c_9dc5;
const FNV_PRIME: u32 = 0x0100_0193;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ModelMark(u32);

impl ModelMark {
    pub const BYTES: usize = PREFIX.len() + DIGITS;

    pub fn of(model: &str) -> Self {
        let hash = model.bytes().fold(FNV_OFFSET, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(FNV_PRIME));
        Self(hash >> (32 - 4 * DIGITS))
    }

    /// The mark that `id` ends with, if any.
    pub fn on(id: &str) -> Option<Self> {
        let digits = id.get(id.len().checked_sub(Self::BYTES)?..)?.strip_prefix(PREFIX)?;
        u32::from_str_radix(digits, 16).ok().map(Self)
    }

    /// `id` as its model wrote it.
    pub fn taken_off(id: &str) -> &str {
        if Self::on(id).is_some() { &id[..id.len() - Self::BYTES] } else { id }
    }

    pub fn added_to(self, id: &str) -> String {
        format!("{id}{PREFIX}{:0DIGITS$x}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_is_read_back_and_is_the_same_in_every_release() {
        // The FNV reference gives 0xbf9cf968 for this text.
        assert_eq!(ModelMark::of("foobar").added_to("call_1"), "call_1_atbf9cf96");
        assert_eq!(ModelMark::on("call_1_atbf9cf96"), Some(ModelMark::of("foobar")));
        assert_eq!(["call_1", "", "call_attention", "日本語日本語"].map(ModelMark::on), [None; 4]);
    }
}
