//! Dark text on a light picture, in DejaVu Sans and, for the letters that it lacks, in fonts of the system.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use ab_glyph::{Font, FontArc, FontRef, FontVec, PxScaleFont, ScaleFont, point};
use anyhow::Result;
use fontdb::{Database, FaceInfo, Style, Weight};
use image::RgbImage;

const INK: f32 = 24.0;

pub struct Fonts {
    /// A letter is drawn in the first that has it.
    faces: Vec<FontArc>,
    /// The letters that none has.
    pub missing: BTreeSet<char>,
}

impl Fonts {
    /// The system's fonts are looked at only if these letters need them.
    pub fn for_letters(letters: impl Iterator<Item = char>) -> Result<Self> {
        let own = FontArc::try_from_slice(dejavu::sans::regular())?;
        let mut missing: BTreeSet<_> = letters.map(visible).collect();
        missing.retain(|&letter| own.glyph_id(letter).0 == 0);
        let mut fonts = Self { faces: vec![own], missing };
        if !fonts.missing.is_empty() {
            let mut system = Database::new();
            system.load_system_fonts();
            fonts.complete_from(&system);
        }
        Ok(fonts)
    }

    /// Takes the face that has most of the missing letters, and the plainest of those, until none has any.
    fn complete_from(&mut self, database: &Database) {
        while !self.missing.is_empty() {
            let merit = |face: &FaceInfo| {
                let letters = database.with_face_data(face.id, |data, index| {
                    let font = FontRef::try_from_slice_and_index(data, index).ok()?;
                    Some(self.missing.iter().filter(|&&letter| draws(&font, letter)).count())
                });
                let letters = letters.flatten().filter(|&count| count > 0)?;
                let is_plain = face.style == Style::Normal && !face.post_script_name.contains("Serif");
                Some((Reverse(letters), face.weight.0.abs_diff(Weight::NORMAL.0), !is_plain, face.id))
            };
            let load = |data: &[u8], index| FontVec::try_from_vec_and_index(data.to_vec(), index).ok();
            let best = database.faces().filter_map(merit).min();
            let Some(font) = best.and_then(|(.., id)| database.with_face_data(id, load)?) else { return };
            self.missing.retain(|&letter| !draws(&font, letter));
            self.faces.push(font.into());
        }
    }
}

/// A font of coloured emoji has glyphs with no outline.
fn draws(font: &impl Font, letter: char) -> bool {
    let glyph = font.glyph_id(letter);
    glyph.0 != 0 && font.outline(glyph).is_some()
}

pub struct Lettering(Vec<PxScaleFont<FontArc>>);

impl Lettering {
    /// `size` is the height of DejaVu's line. The other fonts get an em of the same size.
    pub fn new(fonts: &Fonts, size: f32) -> Self {
        let ems = |font: &FontArc| font.units_per_em().map_or(1.0, |em| font.height_unscaled() / em);
        Self(fonts.faces.iter().map(|font| font.clone().into_scaled(size * ems(font) / ems(&fonts.faces[0]))).collect())
    }

    pub fn line_height(&self) -> u32 {
        (self.0[0].height() * 1.15).ceil() as u32
    }

    pub fn width(&self, text: &str) -> u32 {
        text.chars().map(|letter| self.advance(letter)).sum::<f32>().ceil() as u32
    }

    /// At most `most` lines that fit the width, broken at spaces where possible. An ellipsis marks a cut.
    pub fn wrap(&self, text: &str, width: u32, most: usize) -> Vec<String> {
        let mut lines = Vec::new();
        let mut rest = text.trim();
        while !rest.is_empty() && lines.len() < most {
            let fitting = |width: f32| {
                let mut used = 0.0;
                let mut overflows = |letter| {
                    used += self.advance(letter);
                    used > width
                };
                let end = rest.char_indices().find(|&(at, letter)| overflows(letter) && at > 0);
                end.map_or(rest.len(), |(at, _)| at)
            };
            let end = fitting(width as f32);
            if end < rest.len() && lines.len() + 1 == most {
                lines.push(format!("{}…", &rest[..fitting(width as f32 - self.advance('…'))]));
                break;
            }
            let end = if end < rest.len() { rest[..end].rfind(' ').unwrap_or(end) } else { end };
            lines.push(rest[..end].to_owned());
            rest = rest[end..].trim_start();
        }
        lines
    }

    /// Lines below one another, from a top left corner.
    pub fn draw(&self, canvas: &mut RgbImage, lines: &[String], left: u32, top: u32) {
        for (line, row) in lines.iter().zip(0..) {
            let mut pen = point(left as f32, ((top + row * self.line_height()) as f32 + self.0[0].ascent()).round());
            for letter in line.chars() {
                let font = self.font_of(letter);
                let glyph = font.glyph_id(visible(letter)).with_scale_and_position(font.scale(), pen);
                pen.x += self.advance(letter);
                let Some(outline) = font.outline_glyph(glyph) else { continue };
                let corner = outline.px_bounds().min;
                outline.draw(|x, y, cover| {
                    let (x, y) = (x.wrapping_add_signed(corner.x as i32), y.wrapping_add_signed(corner.y as i32));
                    if let Some(pixel) = canvas.get_pixel_mut_checked(x, y) {
                        pixel.0 =
                            pixel.0.map(|level| (f32::from(level) + (INK - f32::from(level)) * cover.min(1.0)) as u8);
                    }
                });
            }
        }
    }

    fn advance(&self, letter: char) -> f32 {
        let font = self.font_of(letter);
        font.h_advance(font.glyph_id(visible(letter)))
    }

    fn font_of(&self, letter: char) -> &PxScaleFont<FontArc> {
        self.0.iter().find(|font| font.glyph_id(visible(letter)).0 != 0).unwrap_or(&self.0[0])
    }
}

fn visible(letter: char) -> char {
    if letter.is_control() || letter.is_whitespace() { ' ' } else { letter }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_letter_that_our_font_lacks_is_drawn_in_one_that_has_it() {
        // Of the DejaVu family, only the serif has this mathematical italic letter.
        let (letter, nowhere) = ('\u{1d434}', '語');
        let drawn = |fonts: &Fonts, letter: char| {
            let mut canvas = RgbImage::new(32, 32);
            Lettering::new(fonts, 24.0).draw(&mut canvas, &[letter.into()], 0, 0);
            canvas
        };
        let mut fonts = Fonts { missing: [letter, nowhere].into(), ..Fonts::for_letters("".chars()).unwrap() };
        let empty_box = drawn(&fonts, nowhere);
        assert!(drawn(&fonts, letter) == empty_box);
        let mut database = Database::new();
        database.load_font_data(dejavu::serif::regular().to_vec());
        database.load_font_data(dejavu::serif::italic().to_vec());
        fonts.complete_from(&database);
        assert_eq!(fonts.missing, [nowhere].into());
        assert!(drawn(&fonts, letter) != empty_box && drawn(&fonts, letter) != RgbImage::new(32, 32));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::with_cases(64) })]

        #[test]
        fn wrapped_text_fits_and_is_whole_or_marked(text in "[a-zé語🌸 \n]{0,80}", width in 60u32..300, most in 1usize..5) {
            let lettering = Lettering::new(&Fonts::for_letters("".chars()).unwrap(), 14.0);
            let lines = lettering.wrap(&text, width, most);
            prop_assert!(lines.len() <= most && lines.iter().all(|line| lettering.width(line) <= width));
            let letters = |text: &str| text.split_whitespace().collect::<String>();
            let (shown, all) = (letters(&lines.concat()), letters(&text));
            prop_assert!(shown == all || shown.strip_suffix('…').is_some_and(|start| all.starts_with(start)));
        }
    }
}
