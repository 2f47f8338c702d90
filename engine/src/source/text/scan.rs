//! Splits a regular block of delimited text into cells, 64 bytes at a time.
//!
//! # The idea
//!
//! A parser that takes a byte at a time has a branch at every cell's end, which the processor
//! cannot predict. The scan, like simdjson, has none. It compares a chunk of 64 bytes with the
//! delimiter, the quote and the line ends, which gives a 64-bit mask for each. A byte lies inside
//! quotes if an odd number of quotes lead up to it, and that parity takes six shifts for all 64
//! bytes. The delimiters and line ends that are not inside are the separators, and their offsets
//! are written to the [`Grid`].
//!
//! ```text
//! text        a,"b,c",d
//! quote       ..1...1..
//! inside      ..1111...
//! separators  .1.....1.
//! ```
//!
//! # Why it is right
//!
//! Parity tells what is inside only while every quote is at the edge of a cell. So the scan checks,
//! with the same masks, that a separator or a quote comes before each opening quote and after each
//! closing one. A doubled quote passes, as one that closes and one that opens again. On any other
//! block the scan gives up, and `quotes` takes over.
//!
//! # Why it is fast
//!
//! Nothing in the loops depends on what a cell holds. Irregularities are only collected in a mask,
//! which is tested once, at the end. Offsets are written in groups of a fixed size, whether so many
//! are wanted or not, and the next chunk's overwrite the surplus.
//!
//! The way from a chunk's bytes to its offsets is a chain of steps that wait for each other.
//! So a run of chunks goes through one step at a time, in short loops whose turns overlap, and of
//! which the compiler vectorises those over masks. They are written once, in [`scan_with`], and
//! compiled into one function for each set of instructions.

use super::grid::{BlankCells, Grid, Scanned};

/// The bytes in a chunk, one for each bit of a mask.
const CHUNK: usize = 64;

/// How many offsets a chunk may write: one for each byte, and a group that is written in vain.
const ROOM: usize = CHUNK + 8;

/// So many chunks go through each step together, and room in the grid is made for them at once.
const CHUNKS_PER_RUN: usize = 64;

/// The widest instructions to use, if the processor has them. Tests compare all three.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(not(feature = "test-hooks"), allow(dead_code))]
pub enum Scanner {
    Fastest,
    Avx2,
    Portable,
}

/// Splits `text`, which must start at a record and end with a line end. It gives false, and leaves
/// the grid meaningless, if the text is irregular or ends inside quotes.
#[allow(
    unsafe_code,
    reason = "only `unsafe` can call a function whose instructions are chosen at run time"
)]
pub fn scan(scanner: Scanner, text: &[u8], delimiter: u8, grid: &mut Grid) -> bool {
    match scanner {
        #[cfg(target_arch = "x86_64")]
        Scanner::Fastest if x86::has_avx512() => {
            // SAFETY: the guard has checked that this processor has the function's instructions.
            unsafe { x86::scan_avx512(text, delimiter, grid) }
        }
        #[cfg(target_arch = "x86_64")]
        Scanner::Fastest | Scanner::Avx2 if x86::has_avx2() => {
            // SAFETY: the guard has checked that this processor has the function's instructions.
            unsafe { x86::scan_avx2(text, delimiter, grid) }
        }
        _ => scan_portable(text, delimiter, grid),
    }
}

/// The kinds of a chunk's bytes. The lowest bit is for the first byte.
#[derive(Clone, Copy)]
struct Masks {
    delimiter: u64,
    quote: u64,
    line_end: u64,
    space: u64,
}

/// The masks of a run of chunks. Each list starts with that of the chunk before the run.
struct RunMasks {
    /// The delimiters and line ends, inside quotes or not.
    ends: [u64; CHUNKS_PER_RUN + 1],
    delimiters: [u64; CHUNKS_PER_RUN + 1],
    spaces: [u64; CHUNKS_PER_RUN + 1],
    quotes: [u64; CHUNKS_PER_RUN + 1],
    /// The bytes inside quotes. This holds each opening quote, but no closing one.
    inside: [u64; CHUNKS_PER_RUN + 1],
}

impl RunMasks {
    /// The text starts as if after a separator.
    fn before_text() -> RunMasks {
        let mut masks = RunMasks {
            ends: [0; CHUNKS_PER_RUN + 1],
            delimiters: [0; CHUNKS_PER_RUN + 1],
            spaces: [0; CHUNKS_PER_RUN + 1],
            quotes: [0; CHUNKS_PER_RUN + 1],
            inside: [0; CHUNKS_PER_RUN + 1],
        };
        masks.ends[0] = 1 << 63;
        masks
    }

    /// Finds what is inside quotes in the first so many chunks. It gives 0 if they have no quote.
    #[inline(always)]
    fn find_inside(&mut self, chunks: usize) -> u64 {
        let mut any_quotes = 0;
        for (inside, &quotes) in self.inside[1..][..chunks].iter_mut().zip(&self.quotes[1..]) {
            *inside = prefix_parity(quotes);
            any_quotes |= quotes;
        }
        // A chunk that starts inside quotes has the opposite parity.
        let mut before = self.inside[0];
        for inside in &mut self.inside[1..][..chunks] {
            *inside ^= (before.cast_signed() >> 63).cast_unsigned();
            before = *inside;
        }
        any_quotes
    }

    /// Not 0 if a quote in the first so many chunks is not at the edge of a cell.
    #[inline(always)]
    fn irregularities(&self, chunks: usize) -> u64 {
        let edges = |chunk: usize| self.ends[chunk] | self.quotes[chunk];
        let closing = |chunk: usize| self.quotes[chunk] & !self.inside[chunk];
        let mut irregular = 0;
        for before in 0..chunks.min(CHUNKS_PER_RUN) {
            let chunk = before + 1;
            let opening = self.quotes[chunk] & self.inside[chunk];
            let after_edge = edges(chunk) << 1 | edges(before) >> 63;
            let after_closing = closing(chunk) << 1 | closing(before) >> 63;
            irregular |= (opening & !after_edge) | (after_closing & !edges(chunk));
        }
        irregular
    }

    /// Notes whether a cell in the first so many chunks may have nothing but spaces.
    #[inline(always)]
    fn note_blank_cells(&self, chunks: usize, blank_cells: &mut BlankCells) {
        let mut before_delimiter = 0;
        let mut before_line_end = 0;
        for before in 0..chunks.min(CHUNKS_PER_RUN) {
            let chunk = before + 1;
            let after_space_or = |own: u64, earlier: u64| {
                (own | self.spaces[chunk]) << 1 | (earlier | self.spaces[before]) >> 63
            };
            let opening = |chunk: usize| self.quotes[chunk] & self.inside[chunk];
            let closing = self.quotes[chunk] & !self.inside[chunk];
            // Free text often ends with one space, which does not make it blank.
            let after_start_or_space = after_space_or(opening(chunk), opening(before));
            let may_be_blank = opening(chunk) | (self.spaces[chunk] & after_start_or_space);
            let was_blank = opening(before)
                | (self.spaces[before] & (opening(before) | self.spaces[before]) << 1);
            let quoted = closing & (may_be_blank << 1 | was_blank >> 63);
            let delimiters = self.delimiters[chunk];
            let line_ends = self.ends[chunk] & !delimiters;
            before_delimiter |= delimiters & after_space_or(self.ends[chunk], self.ends[before]);
            before_delimiter |= quoted;
            before_line_end |= line_ends & after_space_or(delimiters, self.delimiters[before]);
        }
        blank_cells.anywhere |= before_delimiter != 0;
        blank_cells.last |= before_line_end != 0;
    }

    /// Begins the run that follows one of so many chunks.
    #[inline(always)]
    fn move_on(&mut self, chunks: usize) {
        self.ends[0] = self.ends[chunks];
        self.delimiters[0] = self.delimiters[chunks];
        self.spaces[0] = self.spaces[chunks];
        self.quotes[0] = self.quotes[chunks];
        self.inside[0] = self.inside[chunks];
    }
}

/// The scan itself. The two functions are those that depend on the processor's instructions.
#[inline(always)]
fn scan_with(
    text: &[u8],
    grid: &mut Grid,
    write_offsets: impl Fn(u64, u32, &mut [u32; ROOM]),
    classify: impl Fn(&[u8; CHUNK]) -> Masks,
) -> bool {
    let (chunks, rest) = text.as_chunks::<CHUNK>();
    // The last chunk is filled up with a byte that means nothing.
    let mut last = [[b'x'; CHUNK]];
    last[0][..rest.len()].copy_from_slice(rest);

    let mut masks = RunMasks::before_text();
    let mut irregular = 0;
    let mut any_quotes = 0;
    let mut line_end_bytes = 0;
    let mut blank_cells = BlankCells::default();
    // The first cell starts at 0, and each other one byte after a separator.
    let mut count = 1;
    let mut base = 1;
    for run in chunks.chunks(CHUNKS_PER_RUN).chain([&last[..]]) {
        for (before, chunk) in (0..CHUNKS_PER_RUN).zip(run) {
            let kinds = classify(chunk);
            masks.ends[before + 1] = kinds.delimiter | kinds.line_end;
            masks.delimiters[before + 1] = kinds.delimiter;
            masks.spaces[before + 1] = kinds.space;
            masks.quotes[before + 1] = kinds.quote;
            line_end_bytes += kinds.line_end.count_ones() as usize;
        }
        any_quotes |= masks.find_inside(run.len());
        irregular |= masks.irregularities(run.len());
        masks.note_blank_cells(run.len(), &mut blank_cells);

        let needed = count + CHUNKS_PER_RUN * ROOM;
        if grid.starts.len() < needed {
            grid.starts.resize(needed + count / 4, 0);
        }
        let starts = &mut grid.starts[..];
        for (ends, inside) in masks.ends[1..][..run.len()].iter().zip(&masks.inside[1..]) {
            let separators = ends & !inside;
            // There is always room, but giving up is safe and keeps a panic out of the loop.
            let Some(out) = starts[count..].first_chunk_mut() else {
                return false;
            };
            write_offsets(separators, base, out);
            count += separators.count_ones() as usize;
            base += CHUNK as u32;
        }
        masks.move_on(run.len());
    }
    let ends_inside = masks.inside[0] >> 63 != 0;
    if irregular != 0 || ends_inside {
        return false;
    }
    let scanned = Scanned {
        starts: count,
        line_end_bytes,
        has_quotes: any_quotes != 0,
        blank_cells,
    };
    grid.find_records(text, scanned);
    true
}

/// For any processor. It compares eight bytes at a time, in an ordinary integer.
fn scan_portable(text: &[u8], delimiter: u8, grid: &mut Grid) -> bool {
    let classify = |chunk: &[u8; CHUNK]| {
        let (words, _) = chunk.as_chunks::<8>();
        let mask = |wanted: u8| {
            let last_first = words.iter().rev();
            last_first.fold(0, |mask, word| mask << 8 | equal_bytes(*word, wanted))
        };
        Masks {
            delimiter: mask(delimiter),
            quote: mask(b'"'),
            line_end: mask(b'\n') | mask(b'\r'),
            space: mask(b' '),
        }
    };
    scan_with(text, grid, write_offsets, classify)
}

/// A mask of eight bits, with one set for each of these bytes that is the wanted one.
#[inline]
fn equal_bytes(word: [u8; 8], wanted: u8) -> u64 {
    const LOW_BITS: u64 = u64::from_le_bytes([0x7f; 8]);
    /// Multiplying by this gathers the lowest bit of each byte in the top byte.
    const GATHER: u64 = 0x0102_0408_1020_4080;
    let difference = u64::from_le_bytes(word) ^ u64::from_le_bytes([wanted; 8]);
    // Adding 0x7f carries into a byte's high bit unless its low bits are all 0.
    let high_bit_if_zero = !(((difference & LOW_BITS) + LOW_BITS) | difference | LOW_BITS);
    (high_bit_if_zero >> 7).wrapping_mul(GATHER) >> 56
}

/// Makes each bit the parity of the bits up to and including it.
#[inline(always)]
fn prefix_parity(bits: u64) -> u64 {
    let shifts = [1, 2, 4, 8, 16, 32].iter();
    shifts.fold(bits, |bits, shift| bits ^ (bits << shift))
}

/// Each row fills one vector register, and is aligned to be loaded as one.
#[repr(align(32))]
struct BitPlaces([[u32; 8]; 256]);

/// For each byte, the places of its set bits, followed by entries that mean nothing.
static BIT_PLACES: BitPlaces = {
    let mut table = [[0; 8]; 256];
    let mut entry: usize = 0;
    while entry < 256 * 8 {
        let byte = entry / 8;
        let bit = entry % 8;
        let set_below = (byte & ((1 << bit) - 1)).count_ones();
        // What a clear bit writes here, the next set bit overwrites.
        table[byte][set_below as usize] = bit as u32;
        entry += 1;
    }
    BitPlaces(table)
};

/// Writes `base` plus the place of each set bit. It writes eight offsets for each byte of the mask,
/// wanted or not, which saves a branch that could not be predicted.
#[inline(always)]
fn write_offsets(bits: u64, base: u32, out: &mut [u32; ROOM]) {
    let mut written = 0;
    for (index, byte) in (0..).zip(bits.to_le_bytes()) {
        let offsets = BIT_PLACES.0[usize::from(byte)].map(|place| base + 8 * index + place);
        out[written..written + 8].copy_from_slice(&offsets);
        written += byte.count_ones() as usize;
    }
}

/// The helpers here are closures, because a closure may use the instructions of the function that
/// it stands in.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    use super::{CHUNK, Grid, Masks, ROOM, scan_with, write_offsets};

    pub fn has_avx2() -> bool {
        is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("popcnt")
    }

    pub fn has_avx512() -> bool {
        has_avx2()
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512vbmi2")
    }

    #[target_feature(enable = "avx2,bmi1,popcnt")]
    pub fn scan_avx2(text: &[u8], delimiter: u8, grid: &mut Grid) -> bool {
        let classify = |chunk: &[u8; CHUNK]| {
            let [low, high]: [__m256i; 2] = cast(*chunk);
            let equal = |half, wanted: u8| _mm256_cmpeq_epi8(half, _mm256_set1_epi8(wanted as i8));
            let mask_of_either = |one: u8, other: u8| {
                let bits = |half| {
                    let found = _mm256_or_si256(equal(half, one), equal(half, other));
                    u64::from(_mm256_movemask_epi8(found) as u32)
                };
                bits(low) | bits(high) << 32
            };
            Masks {
                delimiter: mask_of_either(delimiter, delimiter),
                quote: mask_of_either(b'"', b'"'),
                line_end: mask_of_either(b'\n', b'\r'),
                space: mask_of_either(b' ', b' '),
            }
        };
        scan_with(text, grid, write_offsets, classify)
    }

    #[target_feature(enable = "avx512bw,avx512vbmi2,bmi1,popcnt")]
    pub fn scan_avx512(text: &[u8], delimiter: u8, grid: &mut Grid) -> bool {
        let all_places: __m512i = cast(std::array::from_fn::<u8, CHUNK, _>(|place| place as u8));
        // One instruction packs the places of the set bits together. They are widened to offsets in
        // four groups of 16, of which most chunks need only the first.
        let write_offsets = |bits: u64, base: u32, out: &mut [u32; ROOM]| {
            let packed: [__m128i; 4] = cast(_mm512_maskz_compress_epi8(bits, all_places));
            let offsets = |places| {
                let widened = _mm512_cvtepu8_epi32(places);
                cast(_mm512_add_epi32(widened, _mm512_set1_epi32(base as i32)))
            };
            let (groups, _) = out.as_chunks_mut::<16>();
            groups[0] = offsets(packed[0]);
            if bits.count_ones() > 16 {
                for group in 1..4 {
                    groups[group] = offsets(packed[group]);
                }
            }
        };
        let classify = |chunk: &[u8; CHUNK]| {
            let mask =
                |wanted: u8| _mm512_cmpeq_epi8_mask(cast(*chunk), _mm512_set1_epi8(wanted as i8));
            Masks {
                delimiter: mask(delimiter),
                quote: mask(b'"'),
                line_end: mask(b'\n') | mask(b'\r'),
                space: mask(b' '),
            }
        };
        scan_with(text, grid, write_offsets, classify)
    }
}
