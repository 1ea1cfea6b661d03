//! How much a decoder would make of an image. The first header does not say: later ones may add to it.

/// A decoded pixel takes up to this much.
const BYTES_PER_PIXEL: u64 = 4;

/// The most pixels that decoding the file would hold. `None` if it has no picture.
pub(super) type Measure = fn(&[u8]) -> Option<u64>;

/// The media type of a file, and how to measure it.
pub(super) fn format_of(bytes: &[u8]) -> Option<(&'static str, Measure)> {
    match bytes {
        [0x89, b'P', b'N', b'G', ..] => Some(("image/png", png)),
        [0xff, 0xd8, 0xff, ..] => Some(("image/jpeg", jpeg)),
        [b'G', b'I', b'F', b'8', ..] => Some(("image/gif", gif)),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some(("image/webp", webp)),
        _ => None,
    }
}

/// Each kind of header gives its own count of the same picture, and a decoder may trust any of them.
#[derive(Default)]
struct Counts {
    canvas: u64,
    frames: u64,
    data: u64,
}

impl Counts {
    fn most(&self) -> Option<u64> {
        Some(self.canvas.max(self.frames).max(self.data)).filter(|pixels| *pixels > 0)
    }
}

/// A header that is cut short adds nothing, since no decoder can act on it.
fn add(count: &mut u64, pixels: Option<u64>) {
    *count = count.saturating_add(pixels.unwrap_or(0));
}

fn big_endian(bytes: &[u8], at: usize, length: usize) -> Option<u64> {
    Some(bytes.get(at..at + length)?.iter().fold(0, |number, byte| (number << 8) | u64::from(*byte)))
}

fn little_endian(bytes: &[u8], at: usize, length: usize) -> Option<u64> {
    Some(bytes.get(at..at + length)?.iter().rfold(0, |number, byte| (number << 8) | u64::from(*byte)))
}

/// The product of two sides that follow one another from `at`, each of `length` bytes.
fn area(read: fn(&[u8], usize, usize) -> Option<u64>, bytes: &[u8], at: usize, length: usize) -> Option<u64> {
    Some(read(bytes, at, length)? * read(bytes, at + length, length)?)
}

/// What follows the first `length` bytes, which is nothing if there are fewer.
fn after(bytes: &[u8], length: u64) -> &[u8] {
    usize::try_from(length).ok().and_then(|length| bytes.get(length..)).unwrap_or_default()
}

/// A chunk is its length, its name, its data and a checksum.
fn png(bytes: &[u8]) -> Option<u64> {
    const SIGNATURE_BYTES: u64 = 8;
    const CHECKSUM_BYTES: u64 = 4;
    /// Deflate packs no more than this many bytes into one.
    const MOST_INFLATION: u64 = 1032;
    /// libpng inflates no chunk of text or colour profile beyond this.
    const MOST_INFLATED_BYTES: u64 = 8_000_000;

    let mut counts = Counts::default();
    let mut rest = after(bytes, SIGNATURE_BYTES);
    while let Some((head, data)) = rest.split_first_chunk::<8>() {
        let length = big_endian(head, 0, 4)?;
        match &head[4..] {
            b"IHDR" => add(&mut counts.canvas, area(big_endian, data, 0, 4)),
            b"fcTL" => add(&mut counts.frames, area(big_endian, data, 4, 4)),
            b"zTXt" | b"iTXt" | b"iCCP" => {
                let inflated = (length * MOST_INFLATION).min(MOST_INFLATED_BYTES);
                add(&mut counts.data, Some(inflated / BYTES_PER_PIXEL));
            }
            b"IEND" => break,
            _ => {}
        }
        rest = after(data, length + CHECKSUM_BYTES);
    }
    counts.most().filter(|_| counts.canvas > 0)
}

/// Markers are sought as libjpeg seeks them. A thumbnail within a segment, or a picture after the end, is not decoded.
fn jpeg(bytes: &[u8]) -> Option<u64> {
    const END_OF_IMAGE: u8 = 0xd9;

    let mut counts = Counts::default();
    let mut rest = bytes;
    while let [first, marker, segment @ ..] = rest {
        // Coded data, padding and the markers that have no length are stepped over a byte at a time.
        if *first != 0xff || matches!(marker, 0x00 | 0x01 | 0xd0..=0xd8 | 0xff) {
            rest = &rest[1..];
            continue;
        }
        if *marker == END_OF_IMAGE {
            break;
        }
        let starts_frame = matches!(marker, 0xc0..=0xc3 | 0xc5..=0xc7 | 0xc9..=0xcb | 0xcd..=0xcf);
        if starts_frame {
            // A height of 0 is given later, by the data itself.
            add(&mut counts.frames, Some(area(big_endian, segment, 3, 2).filter(|pixels| *pixels > 0)?));
        }
        rest = after(segment, big_endian(segment, 0, 2).unwrap_or(0));
    }
    counts.most()
}

/// giflib decodes every frame, each at its own size, whatever that of the screen.
fn gif(bytes: &[u8]) -> Option<u64> {
    const HEADER_BYTES: u64 = 13;
    const SCREEN_FLAGS_AT: usize = 10;
    const FRAME: u8 = b',';
    const EXTENSION: u8 = b'!';
    const TRAILER: u8 = b';';
    /// A frame's place, size and flags, and after its colours the size of its codes.
    const FRAME_HEADER_BYTES: u64 = 10;
    const FRAME_FLAGS_AT: usize = 8;

    let mut counts = Counts { canvas: area(little_endian, bytes, 6, 2)?, ..Counts::default() };
    let mut rest = after(bytes, HEADER_BYTES + colour_table_bytes(*bytes.get(SCREEN_FLAGS_AT)?));
    while let Some((kind, block)) = rest.split_first() {
        rest = match *kind {
            FRAME => {
                add(&mut counts.frames, area(little_endian, block, 4, 2));
                let colours = block.get(FRAME_FLAGS_AT).map_or(0, |flags| colour_table_bytes(*flags));
                after_gif_data(after(block, FRAME_HEADER_BYTES + colours))
            }
            EXTENSION => after_gif_data(after(block, 1)),
            TRAILER => break,
            // Some decoders go on past a stray byte.
            _ => block,
        };
    }
    counts.most()
}

/// The top bit says whether there is a table, and the lowest three give its colours as a power of two.
fn colour_table_bytes(flags: u8) -> u64 {
    if flags & 0x80 == 0 { 0 } else { 3 * (2 << (flags & 0x07)) }
}

/// Data is a run of pieces, each after its length, up to an empty one.
fn after_gif_data(mut bytes: &[u8]) -> &[u8] {
    while let [length @ 1..=u8::MAX, piece @ ..] = bytes {
        bytes = after(piece, (*length).into());
    }
    after(bytes, 1)
}

/// A chunk is its name, its length and its data, padded to an even length.
fn webp(bytes: &[u8]) -> Option<u64> {
    const HEADER_BYTES: u64 = 12;
    /// A frame of an animation has this much of its own, and then the chunks of its picture.
    const FRAME_HEADER_BYTES: u64 = 16;
    /// A picture's data gives each side in this many bits.
    const SIDE_BITS: u32 = 14;

    let side = |bits: u64| bits % (1 << SIDE_BITS);
    let extended = |data: &[u8], at| Some((little_endian(data, at, 3)? + 1) * (little_endian(data, at + 3, 3)? + 1));
    let lossy = |data: &[u8]| Some(side(little_endian(data, 6, 2)?) * side(little_endian(data, 8, 2)?));
    let lossless = |data: &[u8]| little_endian(data, 1, 4).map(|bits| (side(bits) + 1) * (side(bits >> SIDE_BITS) + 1));

    let mut counts = Counts::default();
    let mut rest = after(bytes, HEADER_BYTES);
    while let Some((head, data)) = rest.split_first_chunk::<8>() {
        rest = after(data, little_endian(head, 4, 4)?.next_multiple_of(2));
        match &head[..4] {
            b"VP8X" => add(&mut counts.canvas, extended(data, 4)),
            b"VP8 " => add(&mut counts.data, lossy(data)),
            b"VP8L" => add(&mut counts.data, lossless(data)),
            b"ANMF" => {
                // Each frame is drawn on a whole canvas.
                add(&mut counts.frames, extended(data, 6).max(Some(counts.canvas)));
                rest = after(data, FRAME_HEADER_BYTES);
            }
            _ => {}
        }
    }
    counts.most()
}

#[cfg(test)]
mod tests {
    use super::*;
    use atlas_router_fakes::seeded;
    use proptest::prelude::*;

    fn pixels(parts: &[&[u8]]) -> Option<u64> {
        let bytes = parts.concat();
        format_of(&bytes).unwrap().1(&bytes)
    }

    #[test]
    fn a_gif_counts_every_frame_at_its_own_size() {
        let screen = b"GIF89a\x0a\0\x0a\0\x80\0\0,,,,,,!\xfe\x02,,\0";
        let frame = |side: u16| [&b",\0\0\0\0"[..], &side.to_le_bytes().repeat(2), b"\x80,,,,,,\x02\x01,\0"].concat();
        assert_eq!(pixels(&[screen, &frame(2), b";", &frame(500)]), Some(100));
        assert_eq!(pixels(&[screen, &frame(30_000)]), Some(900_000_000));
        assert_eq!(pixels(&[screen, &frame(10).repeat(7), b"\0", &frame(20), b";"]), Some(1100));
    }

    #[test]
    fn a_jpeg_counts_every_frame_header_and_no_thumbnail() {
        let frame = |side: u16| [&b"\xff\xc0\0\x0b\x08"[..], &side.to_be_bytes().repeat(2), b"\x01\x01\x11\0"].concat();
        let (start, end, scan) = (b"\xff\xd8", b"\xff\xd9", b"\xff\xda\0\x02a\xff\0b\xff\xd0c");
        let thumbnail = [&b"\xff\xe1\0\x13"[..], start, &frame(8), end].concat();
        assert_eq!(pixels(&[start, &thumbnail, b"\xff\xff", &frame(100), scan, end, start, &frame(50)]), Some(10_000));
        assert_eq!(pixels(&[start, &frame(1), scan, &frame(1000), end]), Some(1_000_001));
        // To a reader that gives every marker a length, the first header is within one.
        assert_eq!(pixels(&[start, b"\xff\xd0\0\x0f", &frame(1000), &frame(1)]), Some(1_000_001));
        assert_eq!(pixels(&[start, &frame(0), scan]), None);
    }

    #[test]
    fn a_png_counts_its_header_wherever_it_is_and_its_frames_and_packed_text() {
        let chunk = |name: &[u8], data: &[u8]| [&(data.len() as u32).to_be_bytes()[..], name, data, &[0; 4]].concat();
        let square = |side: u32| side.to_be_bytes().repeat(2);
        let (start, header) = (b"\x89PNG\r\n\x1a\n", chunk(b"IHDR", &square(100)));
        assert_eq!(pixels(&[start, &chunk(b"abCd", &square(1)), &header]), Some(10_000));
        let frame = chunk(b"fcTL", &[vec![0; 4], square(100)].concat());
        assert_eq!(pixels(&[start, &header, &frame.repeat(3)]), Some(30_000));
        assert_eq!(pixels(&[start, &header, &chunk(b"zTXt", &[0; 8000]).repeat(20)]), Some(40_000_000));
    }

    #[test]
    fn a_webp_counts_its_canvas_its_frames_or_their_data() {
        let chunk = |name: &[u8], data: &[u8]| [name, &(data.len() as u32).to_le_bytes(), data].concat();
        let square = |side: u32| (side - 1).to_le_bytes()[..3].repeat(2);
        let canvas = |side| chunk(b"VP8X", &[vec![0; 4], square(side)].concat());
        let data = |side: u32| chunk(b"VP8L", &[&[0x2f][..], &((side - 1) * 0x4001).to_le_bytes(), &[0]].concat());
        let frame = |side| chunk(b"ANMF", &[vec![0; 6], square(2), vec![0; 4], data(side)].concat());
        let start = b"RIFF\0\0\0\0WEBP";
        assert_eq!(pixels(&[start, &chunk(b"VP8 ", b"\0\0\0\x9d\x01\x2a\x0a\x40\x14\0")]), Some(200));
        assert_eq!(pixels(&[start, &canvas(100_000), &data(1)]), Some(10_000_000_000));
        assert_eq!(pixels(&[start, &canvas(1), &data(16_000)]), Some(256_000_000));
        assert_eq!(pixels(&[start, &canvas(10), &frame(2).repeat(5)]), Some(500));
        assert_eq!(pixels(&[start, &canvas(10), &frame(1000)]), Some(1_000_000));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn cutting_a_file_short_never_adds_pixels(bytes in prop::collection::vec(any::<u8>(), 0..200), end in 0..200usize) {
            for measure in [png, jpeg, gif, webp] {
                let (cut, whole) = (measure(&bytes[..end.min(bytes.len())]), measure(&bytes));
                prop_assert!(whole.is_none() || cut <= whole);
            }
        }
    }
}
