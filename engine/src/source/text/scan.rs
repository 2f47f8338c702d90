//! Splits a regular block into cells, 64 bytes at a time.
//!
//! Counting quotes tells what lies inside them only while every quote sits at the edge of a cell. The scan verifies
//! that, and gives up on any other block.

use super::grid::{Grid, Record};

/// How many places a chunk can need, with those that are written in vain.
const ROOM: usize = 66;

/// One bit for each of 64 bytes.
#[derive(Clone, Copy, Default)]
struct Masks {
    delimiter: u64,
    quote: u64,
    line_feed: u64,
    carriage_return: u64,
}

/// The widest instructions to use, if the processor has them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scanner {
    Fastest,
    Avx2,
    Portable,
}

/// Splits `text`, which starts at a record and ends with a line end. False if it is irregular or ends inside quotes.
#[allow(unsafe_code)]
pub fn scan(scanner: Scanner, text: &[u8], delimiter: u8, grid: &mut Grid) -> bool {
    #[cfg(target_arch = "x86_64")]
    if scanner == Scanner::Fastest && x86::has_avx512() {
        // SAFETY: the line above has checked that this processor has the instructions that the function uses.
        return unsafe { x86::scan_avx512(text, delimiter, grid) };
    } else if scanner != Scanner::Portable && x86::has_avx2() {
        // SAFETY: likewise.
        return unsafe { x86::scan_avx2(text, delimiter, grid) };
    }
    let _ = scanner;
    scan_with(text, grid, write_places, |chunk| {
        let mask = |wanted: u8| {
            chunk.as_chunks::<8>().0.iter().rev().fold(0, |mask, word| mask << 8 | equal_bytes(*word, wanted))
        };
        Masks { delimiter: mask(delimiter), quote: mask(b'"'), line_feed: mask(b'\n'), carriage_return: mask(b'\r') }
    })
}

/// One bit for each of these bytes that is the wanted one.
#[inline]
fn equal_bytes(word: [u8; 8], wanted: u8) -> u64 {
    const LOW_BITS: u64 = u64::from_le_bytes([0x7f; 8]);
    let difference = u64::from_le_bytes(word) ^ u64::from_le_bytes([wanted; 8]);
    let high_bit_if_zero = !(((difference & LOW_BITS) + LOW_BITS) | difference | LOW_BITS);
    (high_bit_if_zero >> 7).wrapping_mul(0x0102_0408_1020_4080) >> 56
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{Grid, Masks, ROOM, scan_with, write_places};

    pub fn has_avx512() -> bool {
        has_avx2() && is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vbmi2")
    }

    #[target_feature(enable = "avx512bw,avx512vbmi2,bmi1,popcnt")]
    pub fn scan_avx512(text: &[u8], delimiter: u8, grid: &mut Grid) -> bool {
        let offsets: __m512i = bytemuck::cast(std::array::from_fn::<u8, 64, _>(|offset| offset as u8));
        let write_places = |bits: u64, base: u32, out: &mut [u32; ROOM]| {
            let packed: [__m128i; 4] = bytemuck::cast(_mm512_maskz_compress_epi8(bits, offsets));
            let widen = |offsets| {
                bytemuck::cast(_mm512_add_epi32(_mm512_cvtepu8_epi32(offsets), _mm512_set1_epi32(base as i32)))
            };
            let groups = out.as_chunks_mut::<16>().0;
            groups[0] = widen(packed[0]);
            if bits.count_ones() > 16 {
                (1..4).for_each(|group| groups[group] = widen(packed[group]));
            }
        };
        scan_with(text, grid, write_places, |chunk| {
            let mask = |wanted: u8| _mm512_cmpeq_epi8_mask(bytemuck::cast(*chunk), _mm512_set1_epi8(wanted as i8));
            Masks {
                delimiter: mask(delimiter),
                quote: mask(b'"'),
                line_feed: mask(b'\n'),
                carriage_return: mask(b'\r'),
            }
        })
    }

    pub fn has_avx2() -> bool {
        is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi1") && is_x86_feature_detected!("popcnt")
    }

    #[target_feature(enable = "avx2,bmi1,popcnt")]
    pub fn scan_avx2(text: &[u8], delimiter: u8, grid: &mut Grid) -> bool {
        scan_with(text, grid, write_places, |chunk| {
            let [low, high]: [__m256i; 2] = bytemuck::cast(*chunk);
            let mask = |wanted: u8| {
                let bits = |half| {
                    u64::from(_mm256_movemask_epi8(_mm256_cmpeq_epi8(half, _mm256_set1_epi8(wanted as i8))) as u32)
                };
                bits(low) | bits(high) << 32
            };
            Masks {
                delimiter: mask(delimiter),
                quote: mask(b'"'),
                line_feed: mask(b'\n'),
                carriage_return: mask(b'\r'),
            }
        })
    }
}

/// What the last byte of the chunk before was, each as the lowest bit.
#[derive(Default)]
struct Carry {
    is_inside: u64,
    is_edge: u64,
    closes: u64,
    is_carriage_return: u64,
}

#[inline(always)]
fn scan_with(
    text: &[u8],
    grid: &mut Grid,
    write_places: impl Fn(u64, u32, &mut [u32; ROOM]),
    classify: impl Fn(&[u8; 64]) -> Masks,
) -> bool {
    let (chunks, rest) = text.as_chunks::<64>();
    let mut last = [b'x'; 64];
    last[..rest.len()].copy_from_slice(rest);
    let (mut starts, mut records) = (std::mem::take(&mut grid.starts), std::mem::take(&mut grid.records));
    records.clear();
    let (mut carry, mut irregular, mut quotes) = (Carry { is_edge: 1, ..Carry::default() }, 0, 0);
    let (mut count, mut lines, mut record, mut record_start) = (1, 0, Record::default(), 0);
    for index in 0..=chunks.len() {
        let (base, masks) = (index as u32 * 64, classify(chunks.get(index).unwrap_or(&last)));
        let breaks = masks.line_feed | masks.carriage_return;
        let inside = prefix_parity(masks.quote) ^ carry.is_inside.wrapping_neg();
        let (edges, closes) = (masks.delimiter | breaks | masks.quote, masks.quote & !inside);
        irregular |= masks.quote & inside & !(edges << 1 | carry.is_edge) | (closes << 1 | carry.closes) & !edges;
        quotes |= masks.quote;
        let counted =
            masks.carriage_return | masks.line_feed & !(masks.carriage_return << 1 | carry.is_carriage_return);
        carry = Carry {
            is_inside: inside >> 63,
            is_edge: edges >> 63,
            closes: closes >> 63,
            is_carriage_return: masks.carriage_return >> 63,
        };

        let separators = (masks.delimiter | breaks) & !inside;
        if starts.len() < count + ROOM {
            starts.resize(2 * count + ROOM, 0);
        }
        if let Some(out) = starts[count..].first_chunk_mut() {
            write_places(separators, base + 1, out);
        }
        let mut ends = breaks & !inside;
        while ends != 0 {
            let (through, end) = (ends ^ (ends - 1), base + ends.trailing_zeros());
            let next = count as u32 - 1 + (separators & through).count_ones();
            // An empty line is no record, and nor is the gap between CR and LF.
            if end > record_start {
                records.push(Record { width: next - record.first, ..record });
            }
            (record, record_start) =
                (Record { first: next, width: 0, line: lines + (counted & through).count_ones() }, end + 1);
            ends &= ends - 1;
        }
        count += separators.count_ones() as usize;
        lines += counted.count_ones();
    }
    starts[0] = 0;
    *grid = Grid { starts, records, lines, has_quotes: quotes != 0, faults: Vec::new() };
    irregular == 0 && carry.is_inside == 0
}

/// Each bit becomes the parity of the bits up to it.
#[inline(always)]
fn prefix_parity(bits: u64) -> u64 {
    [1, 2, 4, 8, 16, 32].iter().fold(bits, |bits, shift| bits ^ bits << shift)
}

/// Writes the place of each bit. Writing a fixed number, wanted or not, saves a branch that cannot be predicted.
#[inline(always)]
fn write_places(mut bits: u64, base: u32, out: &mut [u32; ROOM]) {
    for group in out.as_chunks_mut::<11>().0 {
        for place in group {
            *place = base + bits.trailing_zeros();
            bits &= bits.wrapping_sub(1);
        }
        if bits == 0 {
            return;
        }
    }
}
