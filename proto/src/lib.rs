//! Messages, clients and servers generated from the `.proto` files of atlas-router.
//!
//! Later releases add fields and enum values, so end every message literal with `..Default::default()`, and give every
//! `match` on an enum a `_` arm.

/// The package `atlas.router.v1`.
#[expect(clippy::large_enum_variant, reason = "a box around `RouteEvent`'s response would break its callers")]
pub mod v1 {
    include!("generated/atlas.router.v1.rs");
}

/// The encoded descriptors, for server reflection.
pub const FILE_DESCRIPTOR_SET: &[u8] = include_bytes!("generated/descriptors.bin");
