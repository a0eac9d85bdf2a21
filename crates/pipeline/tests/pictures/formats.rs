//! What each file format keeps of pixels, profile and texts, and where other programs put their texts.

use std::io::Cursor;

use animaflow_files::codec::{self, Encoding, Extras, Format, Quality, Texts};
use image::{DynamicImage, Rgba, RgbaImage};

use crate::studio::*;

const KEYWORDS: [&str; 2] = ["parameters", "prompt"];
pub const TEXT: &str = "夜の 🌸 <lora:a:1> & \"b\"\nSteps: 2, Seed: 1, Size: 16x16";

fn texts(file: &[u8]) -> Vec<(&'static str, String)> {
    Texts::read(Cursor::new(file), &KEYWORDS).unwrap().found
}

#[test]
fn pixels_profile_and_texts_come_back() {
    let fading = DynamicImage::from(RgbaImage::from_fn(33, 17, |x, y| Rgba([200, 4 * y as u8, 90, 7 * x as u8])));
    let profile = moxcms::ColorProfile::new_display_p3().encode().unwrap();
    let stored = [("parameters", TEXT.to_owned()), ("prompt", "{\"a\": \"猫:\"}".to_owned())];
    for (format, quality, most) in
        [(Format::Png, 1, 0), (Format::Webp, 100, 0), (Format::Webp, 90, 8), (Format::Jpeg, 90, 8)]
    {
        for pixels in [fading.clone(), fading.to_rgb8().into()] {
            let extras = Extras { profile: Some(&profile), texts: &stored };
            let file = codec::encode(&pixels, Encoding { format, quality: Quality(quality) }, extras).unwrap();
            let read = codec::decode(&file).unwrap();
            assert_eq!((read.format, read.profile.as_ref(), texts(&file)), (format, Some(&profile), stored.to_vec()));
            if format.would_lose(&pixels).is_some() {
                assert!(format == Format::Jpeg && read.pixels.to_rgb8()[(0, 0)].0.iter().all(|&value| value > 247));
                continue;
            }
            let (before, after) = (pixels.to_rgba8(), read.pixels.to_rgba8());
            // Lossy WebP keeps no colour where it cannot be seen.
            let seen = before.pixels().zip(after.pixels()).filter(|(before, _)| most == 0 || before[3] > 0);
            let gap = seen.flat_map(|(a, b)| (0..4).map(|channel| a[channel].abs_diff(b[channel]))).max().unwrap();
            assert!(gap <= most, "{format} {quality}: {gap}");
        }
    }
}

#[test]
fn without_extras_a_file_holds_none() {
    for format in [Format::Png, Format::Jpeg, Format::Webp] {
        let file = plain(format);
        assert_eq!((texts(&file), codec::decode(&file).unwrap().profile), (vec![], None));
    }
}

#[test]
fn what_a_format_has_no_room_for_is_an_error() {
    let encode = |format, width, text: &str| {
        let extras = Extras { profile: None, texts: &[("parameters", text.to_owned())] };
        codec::encode(&speckled(width, 1).into(), Encoding { format, ..Encoding::default() }, extras)
    };
    assert_says(&encode(Format::Jpeg, 1, &"x".repeat(33_000)).unwrap_err().to_string(), &["too long for a JPEG"]);
    assert_says(&encode(Format::Webp, 16_384, "").unwrap_err().to_string(), &["16383"]);
}

fn plain(format: Format) -> Vec<u8> {
    codec::encode(&speckled(8, 8).into(), Encoding { format, ..Encoding::default() }, Extras::default()).unwrap()
}

/// A little-endian TIFF with one value, in the picture's own directory.
fn tiff(tag: u16, kind: u8, value: &[u8]) -> Vec<u8> {
    let entry = [&tag.to_le_bytes()[..], &[kind, 0], &(value.len() as u32).to_le_bytes(), &[26, 0, 0, 0]].concat();
    [b"II*\0\x08\0\0\0\x01\0", &entry[..], &[0; 4], value].concat()
}

fn jpeg_with(marker: u8, contents: &[u8]) -> Vec<u8> {
    let length = (contents.len() as u16 + 2).to_be_bytes();
    [&[0xFF, 0xD8, 0xFF, marker], &length[..], contents, &plain(Format::Jpeg)[2..]].concat()
}

fn webp_with(name: &[u8; 4], flag: u8, contents: &[u8]) -> Vec<u8> {
    let chunk = |name: &[u8], contents: &[u8]| {
        [name, &(contents.len() as u32).to_le_bytes(), contents, &[0][..contents.len() % 2]].concat()
    };
    let simple = plain(Format::Webp);
    let pixels = codec::decode(&simple).unwrap().pixels;
    let [width, height] = [pixels.width(), pixels.height()].map(|side| (side - 1).to_le_bytes());
    let header = chunk(b"VP8X", &[&[flag, 0, 0, 0], &width[..3], &height[..3]].concat());
    chunk(b"RIFF", &[b"WEBP", &header[..], &simple[12..], &chunk(name, contents)].concat())
}

/// Files that hold [`TEXT`] as `parameters`, in each way that programs store it.
pub fn commented() -> Vec<Vec<u8>> {
    let wide = |order: fn(u16) -> [u8; 2]| TEXT.encode_utf16().flat_map(order).collect::<Vec<_>>();
    let comment = |mark: &[u8], text: &[u8]| tiff(0x9286, 7, &[mark, text].concat());
    let in_jpeg = |exif: Vec<u8>| jpeg_with(0xE1, &[b"Exif\0\0", &exif[..]].concat());
    let escaped = TEXT.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;");
    vec![
        in_jpeg(comment(b"UNICODE\0", &wide(u16::to_be_bytes))),
        in_jpeg(comment(b"UNICODE\0", &wide(u16::to_le_bytes))),
        in_jpeg(comment(b"ASCII\0\0\0", TEXT.as_bytes())),
        in_jpeg(comment(&[0; 8], TEXT.as_bytes())),
        in_jpeg(tiff(0x9286, 2, TEXT.as_bytes())),
        jpeg_with(0xFE, format!("parameters\0{TEXT}\0").as_bytes()),
        webp_with(b"EXIF", 8, &[b"Exif\0\0", &comment(b"UNICODE\0", &wide(u16::to_be_bytes))[..]].concat()),
        webp_with(b"XMP ", 4, format!("<x><sdcpp:parameters>{escaped}</sdcpp:parameters></x>").as_bytes()),
    ]
}

#[test]
fn other_programs_texts_are_found() {
    for (index, file) in commented().iter().enumerate() {
        assert_eq!(texts(file), [("parameters", TEXT.to_owned())], "file {index}");
    }
    for (tag, text) in [(0x0110, "prompt:{}\0"), (0x010F, "Prompt:{}\0")] {
        assert_eq!(texts(&webp_with(b"EXIF", 8, &tiff(tag, 2, text.as_bytes()))), [("prompt", "{}".to_owned())]);
    }
}

#[test]
fn utf_8_is_read_in_a_chunk_that_should_be_latin_1() {
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, 1, 1);
    encoder.add_text_chunk("parameters".to_owned(), TEXT.bytes().map(char::from).collect()).unwrap();
    encoder.write_header().unwrap().write_image_data(&[0]).unwrap();
    assert_eq!(texts(&file), [("parameters", TEXT.to_owned())]);
}
