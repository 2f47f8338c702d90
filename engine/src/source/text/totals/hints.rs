//! Rules out, at the speed of the vector scan, that a block has a mark of totals or the word All.
//!
//! Each of those has one of a few short texts in it, and each text has one of eight bits. For each of
//! four bytes in a row, a table gives the bits of the texts that have that byte there, in either letter
//! case. A bit that is left in all four belongs to a text that starts at the first. AVX-512 looks up 64
//! bytes in such a table at once.

/// The texts with their bits. Two that share one raise a false alarm for their mixtures. A space
/// stands for any byte that is no letter.
#[cfg(any(target_arch = "x86_64", test))]
#[rustfmt::skip]
const HINTS: [(&[u8], u8); 9] = [
    (b"sald", 1), (b"sult", 1), (b"tota", 2), (b"sum", 4), (b"somm", 8), (b"gesa", 16), (b"rgeb", 32),
    (b"*", 64), (b" all", ALL_BIT),
];

#[cfg(any(target_arch = "x86_64", test))]
const ALL_BIT: u8 = 128;

/// What some bytes may have. Without the instructions that is anything.
#[derive(Clone, Copy)]
pub(crate) struct Hints {
    pub of_mark: bool,
    /// At the start of a word.
    pub of_all: bool,
}

impl Hints {
    #[allow(
        unsafe_code,
        reason = "only `unsafe` can call a function whose instructions are chosen at run time"
    )]
    pub fn of(bytes: &[u8]) -> Hints {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vbmi") {
            // SAFETY: the condition has checked that this processor has the function's instructions.
            let bits = unsafe { x86::bits_of_hints(bytes) };
            let starts_with_all = bytes
                .get(..3)
                .is_some_and(|it| it.eq_ignore_ascii_case(b"all"));
            return Hints {
                of_mark: bits & !ALL_BIT != 0,
                of_all: bits & ALL_BIT != 0 || starts_with_all,
            };
        }
        Hints {
            of_mark: !bytes.is_empty(),
            of_all: !bytes.is_empty(),
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    use super::HINTS;

    const CHUNK: usize = 64;
    const DEPTH: usize = 4;

    /// The bytes that it takes to test each place in a chunk.
    const WINDOW: usize = CHUNK + DEPTH - 1;

    /// The instruction looks at seven bits of a byte. One beyond ASCII can so only raise a false alarm.
    type Table = [u8; 128];

    static TABLES: [Table; DEPTH] = {
        let mut tables = [[0; 128]; DEPTH];
        let mut entry = 0;
        while entry < DEPTH * 128 * HINTS.len() {
            let (text, bit) = HINTS[entry % HINTS.len()];
            let byte = (entry / HINTS.len() % 128) as u8;
            let depth = entry / HINTS.len() / 128;
            if depth >= text.len()
                || text[depth] == byte.to_ascii_lowercase()
                || (text[depth] == b' ' && !byte.is_ascii_alphabetic())
            {
                tables[depth][byte as usize] |= bit;
            }
            entry += 1;
        }
        tables
    };

    #[target_feature(enable = "avx512bw,avx512vbmi")]
    pub fn bits_of_hints(bytes: &[u8]) -> u8 {
        let tables: [[__m512i; 2]; DEPTH] = cast(TABLES);
        let hints_in = |window: &[u8; WINDOW]| {
            let mut bits = _mm512_set1_epi8(-1);
            for (depth, [low, high]) in tables.into_iter().enumerate() {
                let chunk = bytemuck::pod_read_unaligned(&window[depth..depth + CHUNK]);
                bits = _mm512_and_si512(bits, _mm512_permutex2var_epi8(low, chunk, high));
            }
            bits
        };
        let mut found = _mm512_setzero_si512();
        let mut rest = bytes;
        while let Some(window) = rest.first_chunk() {
            found = _mm512_or_si512(found, hints_in(window));
            rest = &rest[CHUNK..];
        }
        for end in [rest, rest.get(CHUNK..).unwrap_or_default()] {
            let mut window = [0; WINDOW];
            window[..end.len()].copy_from_slice(end);
            found = _mm512_or_si512(found, hints_in(&window));
        }
        let lanes: [u8; CHUNK] = cast(found);
        lanes.into_iter().fold(0, |bits, lane| bits | lane)
    }
}

#[cfg(test)]
mod tests {
    use super::super::mark::TOTAL_WORDS;
    use super::*;

    #[test]
    fn each_word_for_totals_has_a_hint() {
        for word in TOTAL_WORDS {
            let word = word.to_ascii_lowercase();
            let has = |(hint, _): &(&[u8], u8)| {
                word.as_bytes()
                    .windows(hint.len())
                    .any(|part| part == *hint)
            };
            assert!(HINTS.iter().any(has), "{word}");
        }
    }

    #[test]
    fn a_mark_is_found_wherever_it_stands() {
        for mark in TOTAL_WORDS.into_iter().chain(["*", "TOTAL", "Sum"]) {
            for before in 0..140 {
                for after in [0, 1, 70] {
                    let text = format!("{}{mark}{}", "1".repeat(before), ",".repeat(after));
                    assert!(Hints::of(text.as_bytes()).of_mark, "{text}");
                }
            }
        }
    }

    #[test]
    fn all_is_found_wherever_it_stands() {
        for word in ["All", "ALL", "alle"] {
            for before in 0..140 {
                let text = format!("{}{word}\n", ",".repeat(before));
                assert!(Hints::of(text.as_bytes()).of_all, "{text}");
            }
        }
    }
}
