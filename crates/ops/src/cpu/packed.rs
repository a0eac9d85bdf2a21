//! The right-hand side of a product, in the order that the tile reads it.

use std::ops::Range;

use rayon::prelude::*;

use super::math::vectorised;
use super::tile::{COLUMNS, Line};

/// Columns in panels of 32. Columns and terms past the end are zero.
pub struct Packed {
    /// One allocation, since the allocator would round each panel up by a quarter.
    panels: Vec<Line>,
    pub columns: usize,
    pub depth: usize,
    /// Whether a line holds two bf16 terms rather than one f32.
    pub paired: bool,
}

impl Packed {
    /// From each column's terms, as little-endian bf16 if `paired` and f32 if not.
    pub fn from_columns(columns: &[&[u8]], paired: bool) -> Self {
        let size = columns[0].len();
        let mut packed = Self::zeros(columns.len(), size / if paired { 2 } else { 4 }, paired);
        packed.panels().zip(columns.par_chunks(COLUMNS)).for_each(|(lines, columns)| transpose(columns, lines));
        packed
    }

    /// From each term's value in every column.
    pub fn from_terms(terms: &[&[f32]], paired: bool) -> Self {
        let mut packed = Self::zeros(terms[0].len(), terms.len(), paired);
        let height = packed.height();
        for (panel, lines) in packed.panels.chunks_mut(height).enumerate() {
            for (line, terms) in lines.iter_mut().zip(terms.chunks(1 + usize::from(paired))) {
                for (half, term) in terms.iter().enumerate() {
                    for (word, &value) in line.0.iter_mut().zip(&term[panel * COLUMNS..]) {
                        *word |= if paired {
                            u32::from(super::math::to_bf16(value)) << (16 * half)
                        } else {
                            value.to_bits()
                        };
                    }
                }
            }
        }
        packed
    }

    pub fn zeros(columns: usize, depth: usize, paired: bool) -> Self {
        let mut packed = Self { panels: Vec::new(), columns, depth, paired };
        packed.panels = bytemuck::zeroed_vec(columns.div_ceil(COLUMNS) * packed.height());
        packed
    }

    pub fn panels(&mut self) -> impl IndexedParallelIterator<Item = &mut [Line]> {
        let height = self.height();
        self.panels.par_chunks_mut(height)
    }

    /// The lines of one panel.
    fn height(&self) -> usize {
        self.depth.div_ceil(1 + usize::from(self.paired))
    }

    /// The lines that hold `terms`, which start at an even one, of the panel that holds `column`. Empty past the end.
    pub fn lines(&self, column: usize, terms: &Range<usize>) -> &[Line] {
        let per_line = 1 + usize::from(self.paired);
        let first = column / COLUMNS * self.height();
        self.panels.get(first + terms.start / per_line..first + terms.end.div_ceil(per_line)).unwrap_or_default()
    }
}

/// Sixteen words of each column, which use a cache line of the source whole.
type Tile = [u32; 16 * COLUMNS];

/// Interleaves the two halves, as a riffle does a pack of cards.
#[inline(always)]
fn riffle(from: &Tile, to: &mut Tile) {
    let (front, back) = from.split_at(from.len() / 2);
    to.as_chunks_mut().0.iter_mut().zip(front).zip(back).for_each(|((pair, &front), &back)| *pair = [front, back]);
}

vectorised! {
    /// A riffle moves the top bit of each word's index to the bottom, so five of them transpose 32 columns.
    pub fn transpose(columns: &[&[u8]], lines: &mut [Line]) {
        let (mut tile, mut other): (Tile, Tile) = ([0; _], [0; _]);
        for (group, lines) in lines.chunks_mut(16).enumerate() {
            let pieces = bytemuck::cast_slice_mut::<_, u8>(&mut tile).as_chunks_mut::<64>().0;
            for (lane, piece) in pieces.iter_mut().enumerate() {
                let rest = columns.get(lane).map_or(&[][..], |column| &column[64 * group..]);
                *piece = rest.first_chunk().copied().unwrap_or_else(|| std::array::from_fn(|at| *rest.get(at).unwrap_or(&0)));
            }
            for _ in 0..2 {
                riffle(&tile, &mut other);
                riffle(&other, &mut tile);
            }
            riffle(&tile, &mut other);
            lines.iter_mut().zip(other.as_chunks().0).for_each(|(line, words)| line.0 = *words);
        }
    }
}
