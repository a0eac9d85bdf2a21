//! The segments before a JPEG's pixels.

pub const COMMENT: u8 = 0xFE;
/// A segment's length has 16 bits and counts itself. Exif's six-byte mark comes first.
pub const MOST_EXIF_BYTES: usize = u16::MAX as usize - 2 - 6;
const START_OF_SCAN: u8 = 0xDA;
const END_OF_IMAGE: [u8; 2] = [0xFF, 0xD9];

/// Each marker with its contents. Those of the first scan are the rest of the file.
pub fn segments(jpeg: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    let mut rest = jpeg.get(2..).unwrap_or_default();
    std::iter::from_fn(move || {
        loop {
            match *rest {
                [0xFF, START_OF_SCAN, ..] => return Some((START_OF_SCAN, std::mem::take(&mut rest))),
                [0xFF, marker @ 0xC0..=0xFE, high, low, ..] => {
                    let segment;
                    (segment, rest) = rest.split_at_checked(2 + usize::from(u16::from_be_bytes([high, low])))?;
                    return Some((marker, segment.get(4..).unwrap_or_default()));
                }
                _ => rest = rest.get(1..)?,
            }
        }
    })
}

/// The decoder would fill a missing end with grey and say nothing. Only the scan is searched, because the thumbnail in
/// the headers has an end marker of its own.
pub fn is_whole(jpeg: &[u8]) -> bool {
    segments(jpeg).any(|(marker, scan)| marker == START_OF_SCAN && scan.windows(2).any(|pair| pair == END_OF_IMAGE))
}
