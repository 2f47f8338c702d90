//! Tells from its name whether an engine has written a Parquet file as one part of a folder.
//!
//! Engines put a UUID into the name, or number their parts from 0 each time. People number files
//! too, by day or by branch, so a number alone does not make a part.

use std::sync::LazyLock;

use regex::Regex;

/// Finds the UUID in a name such as `part-00000-<UUID>-c000.snappy.parquet`.
static RANDOM: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new("(?i)[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}").ok());

/// The stem, the numbers and the endings of `data_0_1_0.snappy.parquet` or `0001_part_00.parquet`.
static NUMBERED: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r"^(.*?)([0-9]+(?:[-_.](?:part_)?[0-9]+)*)((?:\.[A-Za-z][A-Za-z0-9]*)*)$").ok()
});

/// What engines call their parts unless they are told otherwise.
const ENGINES_STEMS: [&str; 3] = ["", "part", "data"];

/// A number from here on may be a year or a date.
const LEAST_DATE: u64 = 1000;

pub(super) fn is_random(own_name: &str) -> bool {
    RANDOM.as_ref().is_some_and(|it| it.is_match(own_name))
}

/// A name that ends in numbers.
pub(super) struct Numbered<'a> {
    pub stem: &'a str,
    pub numbers: Vec<u64>,
}

impl<'a> Numbered<'a> {
    pub fn of(own_name: &'a str) -> Option<Numbered<'a>> {
        let found = NUMBERED.as_ref()?.captures(own_name)?;
        let digits = found.get(2)?.as_str().split(|c: char| !c.is_ascii_digit());
        let numbers = digits.filter(|it| !it.is_empty()).map(|it| it.parse().ok());
        Some(Numbered {
            stem: found.get(1)?.as_str(),
            numbers: numbers.collect::<Option<_>>()?,
        })
    }

    /// Whether it shows that the files of its stem are parts.
    pub fn is_part(&self) -> bool {
        let has_no_date = self.numbers.iter().all(|&number| number < LEAST_DATE);
        self.is_zero() || (self.has_engines_stem() && has_no_date)
    }

    /// Whether an engine starts a folder with it.
    pub fn is_first_part(&self) -> bool {
        self.is_zero() && self.has_engines_stem()
    }

    fn is_zero(&self) -> bool {
        self.numbers.iter().all(|&number| number == 0)
    }

    fn has_engines_stem(&self) -> bool {
        ENGINES_STEMS.contains(&self.stem.trim_end_matches(['-', '_', '.']))
    }
}
