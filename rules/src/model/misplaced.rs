//! Finds the lines that are written like a section, but stand below a heading.
//!
//! In TOML, `control.x = { … }` below `[transformation.load]` is a key of that transformation. The
//! mistake shows as an unknown key, a wrong value or a repeated key, whose usual help would mislead.

use std::ops::Range;

use super::keys::{self, Shape};

pub(super) struct MisplacedLine {
    /// Where its key lies in the file.
    pub key: Range<usize>,
    pub help: String,
}

/// The lines in their order. They are told by their looks, so this is good only for explaining a
/// mistake that has been found there.
pub(super) fn misplaced_lines(text: &str) -> Vec<MisplacedLine> {
    let mut lines = Vec::new();
    let mut heading = None;
    let mut start = 0;
    for line in text.split_inclusive('\n') {
        if let Some(own) = heading_in(line) {
            heading = Some(own);
        } else if let Some(heading) = heading
            && let Some((key, value)) = line.split_once('=')
            && let Some(own) = heading_for(key.trim(), value.trim())
        {
            lines.push(MisplacedLine {
                key: start..start + key.len(),
                help: format!(
                    "this line belongs to the table `{heading}` above it; move it above the file's first \
                     heading, or write `[{own}]` with its keys on the lines below"
                ),
            });
        }
        start += line.len();
    }
    lines
}

fn heading_in(line: &str) -> Option<&str> {
    let heading = line.split('#').next()?.trim();
    let path = heading.strip_prefix('[')?.strip_suffix(']')?;
    let section = path.trim_start_matches('[').split('.').next()?.trim();
    let is_known = keys::FILE.iter().any(|key| key.name == section);
    (is_known || section == "step").then_some(heading)
}

/// The heading that a line with this key and value needs, if it looks like a section.
fn heading_for(key: &str, value: &str) -> Option<String> {
    let mut parts = key.split('.');
    let (section, name) = (parts.next()?, parts.next()?);
    match keys::FILE.iter().find(|key| key.name == section)?.shape {
        Shape::Table(keys) if keys.iter().any(|key| key.name == name) => Some(section.into()),
        Shape::Map(_) if value.starts_with('{') || parts.next().is_some() => {
            Some(format!("{section}.{name}"))
        }
        _ => None,
    }
}
