//! The image file that a query names.

use super::Record;
use atlas_router_core::{Message, Part, Role, image};
use atlas_router_dialect::chat;
use std::{fs::File, io::Read, path::Path};

/// Makes a query that names an image into a conversation that holds it, so that the log needs no other file.
pub(super) fn attach(record: &mut Record, query_file: &Path) -> Result<(), String> {
    let is_named = |name: &mut String| !name.trim().is_empty();
    let Some(name) = record.outcomes.is_empty().then(|| record.image.take_if(is_named)).flatten() else {
        return Ok(());
    };
    if name.contains("://") || name.trim().starts_with("data:") {
        return Err("`image` names a file. Give an address in `messages`, as an image_url".into());
    }
    let query = record.query.take().ok_or("`image` goes with a `query`. In `messages`, give it as an image_url")?;
    let url = read(name.trim(), query_file).map_err(|cause| format!("`image` {name:.80}: {cause}"))?;
    let message = Message::with_parts(Role::User, vec![Part::Image(url.into()), Part::Text(query.into())]);
    record.messages = Some(chat::write_messages(&[message]));
    Ok(())
}

/// The image goes to the models' providers, so a line must not be able to name any file of this machine.
fn read(name: &str, query_file: &Path) -> Result<String, Box<dyn std::error::Error>> {
    let folder = query_file.canonicalize()?.with_file_name("");
    let path = folder.join(name.replace('\\', "/")).canonicalize()?;
    if !path.starts_with(&folder) {
        return Err("it must be in the query file's folder, or below it".into());
    }
    // Opening a pipe would wait for a writer.
    if !path.is_file() {
        return Err("it is not a regular file".into());
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(image::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(image::to_url(&bytes)?)
}
