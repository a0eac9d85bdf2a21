//! Intel's matrix registers, which the compiler never uses and has no stable intrinsics for.
//!
//! Registers 0 to 3 hold the quarters of the sums, 4 and 5 the halves of the rows, and 6 and 7 those of the columns.
#![allow(unsafe_code)]

use std::arch::asm;
use std::arch::x86_64::__cpuid_count;
use std::cell::Cell;
use std::sync::LazyLock;

use super::tile::{COLUMNS, Line, ROWS, Row, Tile};

/// How many lines one instruction takes.
pub const LINES: usize = 16;

/// Whether the processor has AMX for int8 and bf16, and the system lets this process use it.
pub fn is_available() -> bool {
    const BF16_TILE_AND_INT8: u32 = 1 << 22 | 1 << 24 | 1 << 25;
    static AVAILABLE: LazyLock<bool> = LazyLock::new(|| {
        std::env::var_os("ANIMAFLOW_AMX").is_none_or(|value| value != "0")
            && is_x86_feature_detected!("avx512bf16")
            && __cpuid_count(7, 0).edx & BF16_TILE_AND_INT8 == BF16_TILE_AND_INT8
            && is_permitted()
    });
    *AVAILABLE
}

/// Linux saves these registers only for a process that has asked.
#[cfg(target_os = "linux")]
fn is_permitted() -> bool {
    const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
    const XFEATURE_XTILEDATA: libc::c_long = 18;
    // SAFETY: the call reads and writes no memory of ours.
    unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0 }
}

#[cfg(not(target_os = "linux"))]
fn is_permitted() -> bool {
    false
}

/// Gives registers 0 to 5 this many rows and the other two 16, all of 64 bytes, and clears the sums in 0 to 3.
pub unsafe fn start(rows: usize) {
    thread_local!(static STARTED: Cell<usize> = const { Cell::new(0) });
    if STARTED.replace(rows) != rows {
        // The palette, then from byte 16 each register's width as u16, and from byte 48 its rows.
        let mut shapes = [0_u8; 64];
        shapes[0] = 1;
        for register in 0..8 {
            shapes[16 + 2 * register] = 64;
            shapes[48 + register] = if register < 6 { rows as u8 } else { LINES as u8 };
        }
        // SAFETY: the caller has seen that AMX is available.
        unsafe { asm!("ldtilecfg [{}]", in(reg) &shapes, options(nostack, readonly, preserves_flags)) };
    }
    // SAFETY: as above.
    unsafe {
        asm!("tilezero tmm0", "tilezero tmm1", "tilezero tmm2", "tilezero tmm3", options(nostack, preserves_flags));
    }
}

/// Adds to the sums the product of 64 bytes of each row, `$stride` bytes apart, with an array of [`LINES`] lines.
macro_rules! add_product {
    ($instruction:literal, $top:expr, $bottom:expr, $stride:expr, $lines:expr) => {
        std::arch::asm!(
            "tileloadd tmm4, [{top} + {row}]",
            "tileloadd tmm6, [{lines} + {line}]",
            concat!($instruction, " tmm0, tmm4, tmm6"),
            "tileloadd tmm7, [{lines} + {line} + 64]",
            concat!($instruction, " tmm1, tmm4, tmm7"),
            "tileloadd tmm5, [{bottom} + {row}]",
            concat!($instruction, " tmm2, tmm5, tmm6"),
            concat!($instruction, " tmm3, tmm5, tmm7"),
            top = in(reg) $top,
            bottom = in(reg) $bottom,
            row = in(reg) $stride,
            lines = in(reg) $lines,
            line = in(reg) size_of::<Line>(),
            options(nostack, readonly, preserves_flags),
        )
    };
}
pub(super) use add_product;

/// The bf16 tile, for a whole number of [`LINES`].
pub unsafe fn bf16(rows: &[Row; ROWS], lines: &[Line], tile: &mut Tile) {
    // SAFETY: the caller has checked the rows' length.
    unsafe {
        start(ROWS / 2);
        for (index, lines) in lines.as_chunks::<LINES>().0.iter().enumerate() {
            let top = rows.as_ptr().byte_add(64 * index);
            add_product!("tdpbf16ps", top, top.add(ROWS / 2), size_of::<Row>(), lines);
        }
        store(tile.0.as_mut_ptr().cast(), ROWS / 2);
    }
}

/// Writes the sums as twice `rows` rows: registers 0 and 1 side by side, above 2 and 3.
pub unsafe fn store(sums: *mut [u32; COLUMNS], rows: usize) {
    // SAFETY: the caller points at that many rows, and has started the registers with `rows`.
    unsafe {
        asm!(
            "tilestored [{top} + {row}], tmm0",
            "tilestored [{top} + {row} + 64], tmm1",
            "tilestored [{bottom} + {row}], tmm2",
            "tilestored [{bottom} + {row} + 64], tmm3",
            top = in(reg) sums,
            bottom = in(reg) sums.add(rows),
            row = in(reg) size_of::<[u32; COLUMNS]>(),
            options(nostack, preserves_flags),
        );
    }
}
