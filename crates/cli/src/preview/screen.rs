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
/// Windows Terminal draws sixels at this many pixels a cell, whatever its font's size.
const WINDOWS_TERMINAL_CELL: (u32, u32) = (10, 20);
const WINDOWS_TERMINAL_VARIABLE: &str = "WT_PROFILE_ID";

#[derive(Clone, Copy)]
pub struct Screen {
    encoder: RasterEncoder,
    /// The pixels of a cell, where the window's size does not decide them.
    fixed_cell: Option<(u32, u32)>,
}

impl Screen {
    pub fn of_this_terminal() -> Self {
        Self::of(environment())
    }

    fn of(mut environment: EnvIdentifiers) -> Self {
        // VS Code inherits the variable when it is started from Windows Terminal, and draws no sixels.
        if environment.term_contains("vscode") {
            environment.data.remove(WINDOWS_TERMINAL_VARIABLE);
        }
        // A multiplexer does not keep pictures in place.
        let is_multiplexed = environment.is_tmux() || environment.term_contains("screen");
        let encoder = if is_multiplexed { RasterEncoder::Ascii } else { RasterEncoder::auto_detect(&environment) };
        let fixed_cell = match encoder {
            RasterEncoder::Ascii => Some((1, 2)),
            RasterEncoder::Sixel if environment.has_key(WINDOWS_TERMINAL_VARIABLE) => Some(WINDOWS_TERMINAL_CELL),
            _ => None,
        };
        Self { encoder, fixed_cell }
    }

    /// What draws the picture and leaves the cursor below it, and what erases it from there.
    pub fn frame(self, pixels: &RgbImage) -> Result<(Vec<u8>, String)> {
        let window = Wininfo::new(None, None, None, None, &environment())?;
        let [columns, lines, wide, high] =
            [window.sc_width, window.sc_height, window.spx_width, window.spx_height].map(u32::from);
        let cell = self.fixed_cell.unwrap_or(((wide / columns).max(1), (high / lines).max(1)));
        let room =
            (columns.saturating_sub(1).max(1) * cell.0, lines.saturating_sub(SPARE_ROWS).clamp(1, MOST_ROWS) * cell.1);
        let mut picture = DynamicImage::from(pixels.clone()).resize(room.0, room.1, FilterType::Triangle).into_rgb8();
        let (rows, mut frame) = (picture.height().div_ceil(cell.1), Vec::new());
        let mut eraser = format!("\r\x1b[{rows}A\x1b[J");
        if self.encoder == RasterEncoder::Ascii {
            picture.iter_mut().for_each(|level| *level = DARKEST.max(*level));
            self.encoder.encode_image(&picture.into(), &mut frame, &window, None, None)?;
            return Ok((frame, eraser));
        }
        // Protocols differ in where they leave the cursor, so it is saved and moved by hand.
        ensure_space(&mut frame, rows as u16 + 1)?;
        frame.extend(b"\x1b7");
        if let RasterEncoder::Kitty { .. } = self.encoder {
            let id = fastrand::u32(1..);
            kitty_encoder::encode_image(&picture.into(), &mut frame, None, None, &window, false, Some(id))?;
            eraser += &format!("\x1b_Ga=d,d=I,i={id},q=2\x1b\\");
        } else {
            self.encoder.encode_image(&picture.into(), &mut frame, &window, None, None)?;
        }
        write!(frame, "\x1b8\x1b[{rows}B")?;
        Ok((frame, eraser))
    }
}

/// By its variables alone: asking the terminal itself would swallow what the user has typed ahead.
fn environment() -> EnvIdentifiers {
    let names = ["TERM", "TERM_PROGRAM", "LC_TERMINAL", "KONSOLE_VERSION", WINDOWS_TERMINAL_VARIABLE, "TMUX"];
    let data = names.into_iter().filter_map(|name| Some((name.to_owned(), std::env::var(name).ok()?.to_lowercase())));
    EnvIdentifiers { data: data.collect(), is_kitty: false, is_sixel: false, bg: None }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame_in(variables: &[(&str, &str)]) -> (String, String) {
        let data = variables.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
        let screen = Screen::of(EnvIdentifiers { data, is_kitty: false, is_sixel: false, bg: None });
        let (frame, eraser) = screen.frame(&RgbImage::new(4, 64)).unwrap();
        (String::from_utf8(frame).unwrap(), eraser)
    }

    #[test]
    fn windows_terminal_erases_as_many_rows_as_its_sixels_take_and_vs_code_gets_none() {
        let (frame, eraser) = frame_in(&[("WT_PROFILE_ID", "1")]);
        let number = |text: &str| text.split(|c: char| !c.is_ascii_digit()).next().unwrap().parse::<u32>().unwrap();
        // Sixels start with `"1;1;WIDTH;HEIGHT`.
        let height = number(frame.split_once("\"1;1;").unwrap().1.split_once(';').unwrap().1);
        assert_eq!(height.div_ceil(20), number(eraser.trim_start_matches("\r\x1b[")));
        assert!(!frame_in(&[("WT_PROFILE_ID", "1"), ("TERM_PROGRAM", "vscode")]).0.contains("\x1bP"));
    }
}
