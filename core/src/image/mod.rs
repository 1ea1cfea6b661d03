//! Images that are sent inline, checked by their size and their headers before anything decodes them.

mod size;

use base64::{Engine, engine::general_purpose::STANDARD};

/// Half of what OpenAI takes, and twice what Anthropic does.
pub const MAX_BYTES: usize = 10 << 20;
/// A page scanned at 500 dots an inch. A small file can hold far more, to fill its decoder's memory.
pub const MAX_PIXELS: u64 = 25_000_000;
const TOO_LARGE: &str = "the image is over the limit of 10 MiB";

pub fn to_url(bytes: &[u8]) -> Result<String, &'static str> {
    Ok(format!("data:{};base64,{}", check(bytes)?, STANDARD.encode(bytes)))
}

/// Only a `data:` URL has its image. No other is fetched.
pub fn from_url(url: &str) -> Result<Vec<u8>, &'static str> {
    let inline = url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,"));
    let (_, encoded) = inline.ok_or("the image must be sent inline, as a data: URL in base64")?;
    if encoded.len() > MAX_BYTES.div_ceil(3) * 4 {
        return Err(TOO_LARGE);
    }
    let bytes =
        STANDARD.decode(encoded.replace(char::is_whitespace, "")).map_err(|_| "the image is not valid base64")?;
    check(&bytes)?;
    Ok(bytes)
}

/// Its media type.
fn check(bytes: &[u8]) -> Result<&'static str, &'static str> {
    if bytes.len() > MAX_BYTES {
        return Err(TOO_LARGE);
    }
    let (media_type, measure) = size::format_of(bytes).ok_or("the image must be a PNG, JPEG, GIF or WebP")?;
    if measure(bytes).ok_or("the image is cut short or damaged")? > MAX_PIXELS {
        return Err("the image is over the limit of 25 million pixels, counting all that it decodes to");
    }
    Ok(media_type)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn png_header(side: u32) -> Vec<u8> {
        [b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR".as_slice(), &side.to_be_bytes(), &side.to_be_bytes(), &[8, 0, 0, 0, 0]]
            .concat()
    }

    #[test]
    fn only_an_inline_image_of_a_bearable_size_is_taken() {
        assert_eq!(from_url(&to_url(&png_header(5000)).unwrap()).unwrap(), png_header(5000));
        let inline = |bytes: &[u8]| format!("data:image/png;base64,{}", STANDARD.encode(bytes));
        for (url, cause) in [
            ("https://example.com/a.png".into(), "inline"),
            (inline(&png_header(5001)), "pixels"),
            (inline(b"/home/someone/scan.png\n"), "must be a PNG"),
            (inline(&vec![0; MAX_BYTES + 3]), "10 MiB"),
        ] {
            assert!(from_url(&url).unwrap_err().contains(cause), "{cause}");
        }
    }
}
