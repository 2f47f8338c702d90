//! Notes that sources' files have been moved, for `run --moved`.
//!
//! A store knows a file by its name and its bytes. A move gives files new names and often new times,
//! so no load could tell them from new files. Once every delivery has the new name, the loads go on
//! as if the files had always been there: also with those that are archived, corrected later, or of
//! other periods.

use std::collections::BTreeMap;

use super::Writer;
use crate::error::{Error, Result};
use crate::source::is_outside_project;
use crate::table::{FileOrigin, Operation};

/// A file or a folder that has been moved, with the names by which the warehouse knows files.
struct Move {
    from: String,
    to: String,
}

impl Writer<'_> {
    /// Gives how many files have got a new name. The same move can be noted again, and then changes
    /// nothing, so a run that was cut off can be repeated.
    pub fn note_move(&self, from: &str, to: &str) -> Result<u64> {
        let finder = &self.workspace.sources.finder;
        let moved = Move {
            from: finder.name_of(from)?,
            to: finder.name_of(to)?,
        };
        let mut renamed = 0;
        let mut has_arrived = false;
        for mut table in self.tables.open_all()? {
            let mut deliveries = table.state.history.deliveries.clone();
            let before = renamed;
            for file in deliveries
                .iter_mut()
                .flat_map(|delivery| delivery.files_mut())
            {
                if !matches!(file.origin, FileOrigin::Path | FileOrigin::Named) {
                    continue;
                }
                has_arrived |= within(&moved.to, &file.name).is_some();
                if let Some(name) = moved.new_name(&file.name) {
                    file.name = name;
                    // The time of its last change was that of the old file.
                    file.changed = None;
                    renamed += 1;
                }
            }
            if renamed > before {
                self.note_deliveries(&mut table, Operation::Rename, &deliveries, BTreeMap::new())?;
            }
        }
        if renamed == 0 && !has_arrived {
            return Err(Error::wrong_call(format!(
                "no store has taken a file from `{from}`; `--moved` takes the old file or folder, \
                 and then the new one"
            )));
        }
        Ok(renamed)
    }
}

impl Move {
    fn new_name(&self, name: &str) -> Option<String> {
        let rest = within(&self.from, name)?;
        // The files of `in` that lie in `in/done` have been moved there already.
        let leads_inwards = within(&self.from, &self.to).is_some();
        if leads_inwards && within(&self.to, name).is_some() {
            return None;
        }
        let parts = [self.to.as_str(), rest];
        let parts: Vec<&str> = parts.into_iter().filter(|part| !part.is_empty()).collect();
        Some(parts.join("/"))
    }
}

/// What follows a file's or a folder's name in another name. The project's own folder has the empty name.
fn within<'n>(place: &str, name: &'n str) -> Option<&'n str> {
    if place.is_empty() {
        return (!is_outside_project(name)).then_some(name);
    }
    let rest = name.strip_prefix(place)?;
    if rest.is_empty() {
        return Some(rest);
    }
    rest.strip_prefix('/')
}

#[cfg(test)]
mod tests {
    use super::Move;

    #[test]
    fn only_the_names_within_the_old_place_change() {
        let cases = [
            ("in", "s3://b/in", "in/a/1.csv", Some("s3://b/in/a/1.csv")),
            ("in", "s3://b/in", "input/1.csv", None),
            ("", "s3://b", "1.csv", Some("s3://b/1.csv")),
            ("", "s3://b", "s3://b/1.csv", None),
            ("", "s3://b", "/data/1.csv", None),
            ("in", "in/done", "in/1.csv", Some("in/done/1.csv")),
            ("in", "in/done", "in/done/1.csv", None),
            ("in/done", "in", "in/done/1.csv", Some("in/1.csv")),
            ("in", "", "in/1.csv", Some("1.csv")),
            ("a.csv", "b.csv", "a.csv", Some("b.csv")),
        ];
        for (from, to, name, expected) in cases {
            let moved = Move {
                from: from.into(),
                to: to.into(),
            };
            assert_eq!(moved.new_name(name).as_deref(), expected, "{from} {name}");
        }
    }
}
