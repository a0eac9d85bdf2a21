//! PSNR and SSIM of 8-bit colour pictures of one size.

use image::RgbImage;

/// The side of SSIM's uniform window. This and the two constants are scikit-image's defaults.
pub const WINDOW: usize = 7;
const C1: f64 = (0.01 * 255.0) * (0.01 * 255.0);
const C2: f64 = (0.03 * 255.0) * (0.03 * 255.0);
const CHANNELS: usize = 3;

/// In decibels; infinite for equal pictures.
pub fn psnr(a: &RgbImage, b: &RgbImage) -> f64 {
    let squares: u64 = a.iter().zip(b.iter()).map(|(&a, &b)| u64::from(a.abs_diff(b)).pow(2)).sum();
    10.0 * (255.0 * 255.0 * a.len() as f64 / squares as f64).log10()
}

/// The mean over the channels and over every window that lies inside the picture (Wang et al., 2004).
pub fn ssim(a: &RgbImage, b: &RgbImage) -> f64 {
    let (width, height) = (a.width() as usize, a.height() as usize);
    let stride = width * CHANNELS;
    let (a, b) = (a.as_raw().as_slice(), b.as_raw().as_slice());
    let mut columns = vec![Sums::default(); stride];
    let mut total = 0.0;
    for y in 0..height {
        for (x, column) in columns.iter_mut().enumerate() {
            let at = y * stride + x;
            column.add(Sums::of(a[at], b[at]), 1);
            if y >= WINDOW {
                column.add(Sums::of(a[at - WINDOW * stride], b[at - WINDOW * stride]), -1);
            }
        }
        if y + 1 >= WINDOW {
            total += row_total(&columns);
        }
    }
    total / ((width + 1 - WINDOW) * (height + 1 - WINDOW) * CHANNELS) as f64
}

/// Slides the window along a row of column sums.
fn row_total(columns: &[Sums]) -> f64 {
    let mut windows = [Sums::default(); CHANNELS];
    let mut total = 0.0;
    for (x, column) in columns.iter().enumerate() {
        let window = &mut windows[x % CHANNELS];
        window.add(*column, 1);
        if x >= WINDOW * CHANNELS {
            window.add(columns[x - WINDOW * CHANNELS], -1);
        }
        if x >= (WINDOW - 1) * CHANNELS {
            total += window.similarity();
        }
    }
    total
}

/// Whole numbers, so that sliding leaves no rounding behind.
#[derive(Clone, Copy, Default)]
struct Sums {
    a: i32,
    b: i32,
    squares: i32,
    products: i32,
}

impl Sums {
    fn of(a: u8, b: u8) -> Self {
        let (a, b) = (i32::from(a), i32::from(b));
        Self { a, b, squares: a * a + b * b, products: a * b }
    }

    fn add(&mut self, other: Self, sign: i32) {
        self.a += sign * other.a;
        self.b += sign * other.b;
        self.squares += sign * other.squares;
        self.products += sign * other.products;
    }

    fn similarity(&self) -> f64 {
        let count = (WINDOW * WINDOW) as f64;
        let (a, b) = (f64::from(self.a) / count, f64::from(self.b) / count);
        let variances = (f64::from(self.squares) - count * (a * a + b * b)) / (count - 1.0);
        let covariance = (f64::from(self.products) - count * a * b) / (count - 1.0);
        (2.0 * a * b + C1) * (2.0 * covariance + C2) / ((a * a + b * b + C1) * (variances + C2))
    }
}
