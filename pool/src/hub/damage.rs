//! Whether a model's file is cut short or is not what its name says. Only its outline is read, never the weights.

use serde::{Deserialize, de::IgnoredAny};
use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufReader, Read, Seek},
    path::Path,
};

/// The fields of ONNX's `ModelProto` that every model has: its graph and its operator sets.
const ONNX_FIELDS: [u64; 2] = [7, 8];
/// A protobuf tag has the field's wire type in this many low bits, and its number above them.
const WIRE_TYPE_BITS: u32 = 3;
/// The two wire types that `ModelProto` uses.
const WIRE_NUMBER: u64 = 0;
const WIRE_BYTES: u64 = 2;
/// Each byte of a protobuf number holds this many bits. The one above them says that another byte follows.
const VARINT_BITS: usize = 7;

pub(super) fn is_damaged(path: &Path) -> bool {
    !is_whole(path).unwrap_or(false)
}

fn is_whole(path: &Path) -> io::Result<bool> {
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    let file = BufReader::new(file);
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("json") => Ok(serde_json::from_reader::<_, IgnoredAny>(file).is_ok()),
        Some("safetensors") => is_whole_safetensors(file, size),
        Some("onnx") => is_whole_onnx(file, size),
        _ => Ok(size > 0),
    }
}

#[derive(Deserialize)]
struct Tensor {
    /// The header's entry for metadata has none.
    #[serde(default)]
    data_offsets: [u64; 2],
}

/// The file is the length of its header, the header as JSON, and exactly the data that the header lists.
fn is_whole_safetensors(mut file: BufReader<File>, size: u64) -> io::Result<bool> {
    let mut prefix = [0; size_of::<u64>()];
    file.read_exact(&mut prefix)?;
    let header_bytes = u64::from_le_bytes(prefix);
    let header: BTreeMap<String, Option<Tensor>> = serde_json::from_reader(file.take(header_bytes))?;
    let data_bytes = header.values().flatten().map(|tensor| tensor.data_offsets[1]).max().unwrap_or(0);
    Ok(header_bytes.saturating_add(data_bytes).saturating_add(prefix.len() as u64) == size)
}

/// The file is one protobuf message, whose last field ends where the file does.
fn is_whole_onnx(mut file: BufReader<File>, size: u64) -> io::Result<bool> {
    let mut missing = ONNX_FIELDS.to_vec();
    while file.stream_position()? < size {
        let tag = read_varint(&mut file)?;
        let number_or_length = read_varint(&mut file)?;
        match tag % (1 << WIRE_TYPE_BITS) {
            _ if tag >> WIRE_TYPE_BITS == 0 => return Ok(false),
            WIRE_NUMBER => {}
            WIRE_BYTES => file.seek_relative(i64::try_from(number_or_length).map_err(io::Error::other)?)?,
            _ => return Ok(false),
        }
        missing.retain(|field| *field != tag >> WIRE_TYPE_BITS);
    }
    Ok(file.stream_position()? == size && missing.is_empty())
}

fn read_varint(file: &mut impl Read) -> io::Result<u64> {
    let mut value = 0;
    for shift in (0..u64::BITS).step_by(VARINT_BITS) {
        let mut byte = [0];
        file.read_exact(&mut byte)?;
        let byte = u64::from(byte[0]);
        value |= (byte % (1 << VARINT_BITS)) << shift;
        if byte >> VARINT_BITS == 0 {
            return Ok(value);
        }
    }
    Err(io::ErrorKind::InvalidData.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_each_kind_is_damaged_if_cut_anywhere_or_replaced() {
        let header = br#"{"__metadata__":{"format":"pt"},"a":{"dtype":"U8","shape":[4],"data_offsets":[0,4]}} "#;
        let safetensors = [&(header.len() as u64).to_le_bytes()[..], header, &[1; 4]].concat();
        let onnx = [&[0x08, 7, 0x3a, 0x82, 0x01][..], &[1; 130], &[0x42, 2, 0x10, 11]].concat();
        let folder = tempfile::tempdir().unwrap();
        for (name, whole) in [("a.json", br#"{"a": [1]}"#.to_vec()), ("a.safetensors", safetensors), ("a.onnx", onnx)] {
            let check = |content: &[u8]| {
                std::fs::write(folder.path().join(name), content).unwrap();
                is_damaged(&folder.path().join(name))
            };
            assert!(!check(&whole), "{name}");
            for length in 0..whole.len() {
                assert!(check(&whole[..length]), "{name} cut at {length}");
            }
            for garbage in [&b"<html>Sign in</html>"[..], &[0; 200], &[0xff; 200], &whole.repeat(2)[1..]] {
                assert!(check(garbage), "{name} as {garbage:?}");
            }
        }
    }
}
