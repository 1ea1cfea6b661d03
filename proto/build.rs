use std::{env, error::Error, fs, path::Path};
use syn::{Item, TraitItem, parse_quote};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=atlas");
    let out = env::var("OUT_DIR")?;
    let mut compiler = protox::Compiler::new(["."])?;
    compiler
        .include_source_info(true)
        .open_files(["router", "admin", "episodes"].map(|name| format!("atlas/router/v1/{name}.proto")))?;
    fs::write(Path::new(&out).join("descriptors.bin"), compiler.encode_file_descriptor_set())?;
    tonic_prost_build::configure().compile_fds(compiler.file_descriptor_set())?;

    let generated = Path::new(&out).join("atlas.router.v1.rs");
    let mut code = syn::parse_file(&fs::read_to_string(&generated)?)?;
    make_methods_optional(&mut code.items);
    fs::write(generated, prettyplease::unparse(&code))?;
    Ok(())
}

/// So that a user's own server still builds when a service gains a method. tonic's `generate_default_stubs` would also
/// remove the streams' associated types, which such servers name. Those have no default, so a new stream needs a new service.
fn make_methods_optional(items: &mut [Item]) {
    for item in items {
        match item {
            Item::Mod(syn::ItemMod { content: Some((_, inner)), .. }) => make_methods_optional(inner),
            Item::Trait(service) => service.items.iter_mut().for_each(refuse_by_default),
            _ => {}
        }
    }
}

fn refuse_by_default(member: &mut TraitItem) {
    if let TraitItem::Fn(method) = member {
        method.default = Some(parse_quote!({ Err(tonic::Status::unimplemented("this server lacks the method")) }));
    }
}
