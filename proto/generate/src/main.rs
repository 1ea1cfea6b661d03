//! Writes `proto/src/generated` from the `.proto` files. The result is checked in, so that a build needs no compiler of them.

use std::{error::Error, fs, path::Path};

fn main() -> Result<(), Box<dyn Error>> {
    let proto = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let out = proto.join("src/generated");
    let files = ["router", "admin", "episodes"].map(|name| format!("atlas/router/v1/{name}.proto"));
    let mut compiler = protox::Compiler::new([&proto])?;
    compiler.include_source_info(true).open_files(files)?;
    fs::write(out.join("descriptors.bin"), compiler.encode_file_descriptor_set())?;
    tonic_prost_build::configure().out_dir(out).compile_fds(compiler.file_descriptor_set())?;
    Ok(())
}
