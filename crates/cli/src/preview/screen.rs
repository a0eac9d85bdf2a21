//! A picture as a terminal's escape codes.

use std::io::Write;

use anyhow::Result;
use image::imageops::FilterType;
use image::{DynamicImage, RgbImage};
use rasteroid::term_misc::{EnvIdentifiers, Wininfo, ensure_space};
use rasteroid::{Encoder, RasterEncoder, kitty_encoder};

const MOST_ROWS: u32 = 28;
/// Rows for the bars and the next prompt.
const SPARE_ROWS: u32 = 5;
/// The library leaves darker half blocks blank, which shows as holes on a light background.
const DARKEST: u8 = 26;

#[derive(Clone, Copy)]
pub struct Screen(RasterEncoder);

impl Screen {
    pub fn of_this_terminal() -> Self {
        let environment = environment();
        // A multiplexer does not keep pictures in place.
        let is_multiplexed = environment.is_tmux() || environment.term_contains("screen");
        Self(if is_multiplexed { RasterEncoder::Ascii } else { RasterEncoder::auto_detect(&environment) })
    }

    /// What draws the picture and leaves the cursor below it, and what erases it from there.
    pub fn frame(self, pixels: &RgbImage) -> Result<(Vec<u8>, String)> {
        let window = Wininfo::new(None, None, None, None, &environment())?;
        let [columns, lines, wide, high] =
            [window.sc_width, window.sc_height, window.spx_width, window.spx_height].map(u32::from);
        let cell =
            if self.0 == RasterEncoder::Ascii { (1, 2) } else { ((wide / columns).max(1), (high / lines).max(1)) };
        let room =
            (columns.saturating_sub(1).max(1) * cell.0, lines.saturating_sub(SPARE_ROWS).clamp(1, MOST_ROWS) * cell.1);
        let mut picture = DynamicImage::from(pixels.clone()).resize(room.0, room.1, FilterType::Triangle).into_rgb8();
        let (rows, mut frame) = (picture.height().div_ceil(cell.1), Vec::new());
        let mut eraser = format!("\r\x1b[{rows}A\x1b[J");
        if self.0 == RasterEncoder::Ascii {
            picture.iter_mut().for_each(|level| *level = DARKEST.max(*level));
            self.0.encode_image(&picture.into(), &mut frame, &window, None, None)?;
            return Ok((frame, eraser));
        }
        // Protocols differ in where they leave the cursor, so it is saved and moved by hand.
        ensure_space(&mut frame, rows as u16 + 1)?;
        frame.extend(b"\x1b7");
        if let RasterEncoder::Kitty { .. } = self.0 {
            let id = fastrand::u32(1..);
            kitty_encoder::encode_image(&picture.into(), &mut frame, None, None, &window, false, Some(id))?;
            eraser += &format!("\x1b_Ga=d,d=I,i={id},q=2\x1b\\");
        } else {
            self.0.encode_image(&picture.into(), &mut frame, &window, None, None)?;
        }
        write!(frame, "\x1b8\x1b[{rows}B")?;
        Ok((frame, eraser))
    }
}

/// By its variables alone: asking the terminal itself would swallow what the user has typed ahead.
fn environment() -> EnvIdentifiers {
    let names = ["TERM", "TERM_PROGRAM", "LC_TERMINAL", "KONSOLE_VERSION", "WT_PROFILE_ID", "TMUX"];
    let data = names.into_iter().filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?.to_lowercase())));
    EnvIdentifiers { data: data.collect(), is_kitty: false, is_sixel: false, bg: None }
}
