//! Other systems have no Landlock or seccomp, so no program runs on them.

use super::installation::Installation;
use std::path::Path;

pub(super) fn confine(
    _: &mut tokio::process::Command,
    _: &Installation,
    _: &Path,
) -> Result<(), Box<dyn std::error::Error>> {
    Err("the sandbox needs Linux".into())
}
