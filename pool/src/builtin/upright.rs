//! Turns a photo the right way up. A phone stores one as its sensor lay, with a note that Tesseract does not read.

use atlas_router_core::image::MAX_PIXELS;
use zune_jpeg::{
    JpegDecoder,
    zune_core::{bytestream::ZCursor, colorspace::ColorSpace, options::DecoderOptions},
};

/// A JPEG as a grey picture in the format PGM. `None` if it is upright already, or cannot be read.
pub(super) fn upright(photo: &[u8]) -> Option<Vec<u8>> {
    let options = DecoderOptions::default().jpeg_set_out_colorspace(ColorSpace::Luma).set_strict_mode(false);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(photo), options);
    decoder.decode_headers().ok()?;
    let notes = exif::Reader::new().read_raw(decoder.exif()?.clone()).ok()?;
    let orientation = notes.get_field(exif::Tag::Orientation, exif::In::PRIMARY)?.value.get_uint(0)?;
    // This decoder runs in the router's own process, so its reading of a damaged header is checked too.
    let (width, height) = decoder.dimensions()?;
    if !(2..=8).contains(&orientation) || (width * height) as u64 > MAX_PIXELS {
        return None;
    }
    let pixels = decoder.decode().ok().filter(|pixels| pixels.len() == width * height)?;
    Some(turned(&pixels, width, height, orientation))
}

/// `orientation` is Exif's number for where the first row and the first column belong.
fn turned(pixels: &[u8], width: usize, height: usize, orientation: u32) -> Vec<u8> {
    let swaps_axes = orientation >= 5;
    let reverses_columns = matches!(orientation, 2 | 3 | 7 | 8);
    let reverses_rows = matches!(orientation, 3 | 4 | 6 | 7);
    let (new_width, new_height) = if swaps_axes { (height, width) } else { (width, height) };
    let mut picture = format!("P5\n{new_width} {new_height}\n255\n").into_bytes();
    for y in 0..new_height {
        for x in 0..new_width {
            let (column, row) = if swaps_axes { (y, x) } else { (x, y) };
            let column = if reverses_columns { width - 1 - column } else { column };
            let row = if reverses_rows { height - 1 - row } else { row };
            picture.push(pixels[row * width + column]);
        }
    }
    picture
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_orientation_comes_out_as_pillow_turns_it() {
        let expected = ["cbafed", "fedcba", "defabc", "adbecf", "daebfc", "fcebda", "cfbead"];
        for (orientation, pixels) in (2..).zip(expected) {
            let size = if orientation < 5 { "3 2" } else { "2 3" };
            assert_eq!(turned(b"abcdef", 3, 2, orientation), format!("P5\n{size}\n255\n{pixels}").as_bytes());
        }
    }

    #[test]
    fn a_photo_on_its_side_is_turned_and_anything_else_is_left() {
        let photo = include_bytes!("../../../tests/fixtures/receipt-on-its-side.jpg");
        assert!(upright(photo).unwrap().starts_with(b"P5\n"));
        assert_eq!(upright(&photo[..20]), None);
    }
}
