//! What the names of files say about their order.

pub(crate) use crate::source::compressed::unpacked_name;
use crate::source::natural_key;

/// Orders files by their names, with numbers by their values.
pub(super) fn name_key(name: &str) -> Vec<u8> {
    natural_key(unpacked_name(name))
}

/// Whether two names tell which file is the later: they differ in one number only, or first differ
/// within a date that starts with the year.
pub(super) fn tell_their_order(first: &str, second: &str) -> bool {
    let first = tokens(stem(first));
    let second = tokens(stem(second));
    let Some(place) = first
        .iter()
        .zip(&second)
        .position(|(own, other)| own != other)
    else {
        return false;
    };
    if !is_number(first[place]) || !is_number(second[place]) {
        return false;
    }
    // Read as numbers, `31012024` would come after `28022024`.
    if ends_with_year(first[place]) || ends_with_year(second[place]) {
        return false;
    }
    let differ_in_one_number = first[place + 1..] == second[place + 1..];
    let has_other_value =
        first[place].trim_start_matches('0') != second[place].trim_start_matches('0');
    has_other_value
        && (differ_in_one_number || (is_in_date(&first, place) && is_in_date(&second, place)))
}

/// Without the ending of its format.
fn stem(name: &str) -> &str {
    let name = unpacked_name(name);
    match name.rsplit_once('.') {
        Some((stem, ending)) if ending.chars().all(char::is_alphabetic) => stem,
        _ => name,
    }
}

/// Runs of digits, and the texts between them.
fn tokens(name: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    let mut rest = name;
    while !rest.is_empty() {
        let has_digits = is_number(rest);
        let end = rest
            .find(|letter: char| letter.is_ascii_digit() != has_digits)
            .unwrap_or(rest.len());
        let (token, after) = rest.split_at(end);
        tokens.push(token);
        rest = after;
    }
    tokens
}

fn is_number(token: &str) -> bool {
    token.starts_with(|letter: char| letter.is_ascii_digit())
}

fn is_year(digits: &str) -> bool {
    digits.len() == 4 && (digits.starts_with("19") || digits.starts_with("20"))
}

/// `2024`, `202403`, `2024012` with a period of three digits, `20240314`, and those with a time.
fn starts_with_year(digits: &str) -> bool {
    let has_month = || {
        digits
            .get(4..6)
            .is_some_and(|month| ("01"..="12").contains(&month))
    };
    digits.get(..4).is_some_and(is_year) && (digits.len() < 8 || has_month())
}

/// `032024` and `14032024`, unless they also read as a date that starts with the year.
fn ends_with_year(digits: &str) -> bool {
    matches!(digits.len(), 6 | 8)
        && is_year(&digits[digits.len() - 4..])
        && !starts_with_year(digits)
}

/// Whether the number at this place is the year that starts a date, or one of the numbers that
/// follow that year with one character between each, as in `2024-03-14T09.30` or `2024-W11`.
fn is_in_date(tokens: &[&str], mut place: usize) -> bool {
    while !starts_with_year(tokens[place]) {
        let is_joined = |between: &str| between.trim_end_matches(['W', 'Q', 'M', 'P']).len() <= 1;
        if place < 2 || !is_joined(tokens[place - 1]) {
            return false;
        }
        place -= 2;
    }
    true
}

#[cfg(test)]
mod tests {
    use super::tell_their_order;

    #[test]
    fn one_number_or_a_date_from_the_year_tells_the_order() {
        let told = [
            ("day_2.csv", "day_10.csv.gz"),
            ("tb_2024-01-31.csv", "tb_2024-02-01.csv"),
            ("2024/12/a.csv", "2025/01/b.csv"),
            ("x_20240131_0930.csv", "x_20240201_0115.CSV"),
            ("x_2024-W09_a.csv", "x_2024-W10_b.csv"),
            ("01.01.2024.csv", "01.02.2024.csv"),
        ];
        let untold = [
            ("tb_Jan.csv", "tb_Feb.csv"),
            ("31.01.2024.csv", "29.02.2024.csv"),
            ("31012024.csv", "29022024.csv"),
            ("122024.csv", "012025.csv"),
            ("x.csv", "x (1).csv"),
            ("f2.csv", "f02.csv"),
            ("f2.csv", "f2.parquet"),
            ("part-1-af3.csv", "part-2-c07.csv"),
            ("2024_Jan.csv", "2024_Feb.csv"),
        ];
        for (pairs, expected) in [(&told[..], true), (&untold, false)] {
            for (first, second) in pairs {
                assert_eq!(
                    tell_their_order(first, second),
                    expected,
                    "{first}, {second}"
                );
                assert_eq!(
                    tell_their_order(second, first),
                    expected,
                    "{second}, {first}"
                );
            }
        }
    }
}
