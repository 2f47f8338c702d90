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
use crate::table::{
    CommitMetadata, Content, Delivery, DeltaPositions, FileOrigin, Operation, Snapshot,
};

/// A file or a folder that has been moved, with the names by which the warehouse knows files.
struct Move {
    from: String,
    to: String,
    /// How many names it has changed so far.
    renamed: u64,
    /// Whether some name was in the new place already.
    has_arrived: bool,
}

impl Writer<'_> {
    /// Gives how many files have got a new name. The same move can be noted again, and then changes
    /// nothing, so a run that was cut off can be repeated.
    pub fn note_move(&self, from: &str, to: &str) -> Result<u64> {
        let finder = &self.workspace.sources.finder;
        let mut moved = Move::new(finder.name_of(from)?, finder.name_of(to)?);
        for mut table in self.tables.open_all()? {
            let before = moved.renamed;
            let mut deliveries = table.state.history.deliveries.clone();
            for delivery in &mut deliveries {
                moved.rename_in_delivery(delivery);
            }
            let mut loads = BTreeMap::new();
            for (name, state) in &table.state.history.loads {
                let mut state = state.clone();
                let renamed = moved.renamed;
                if let Some(position) = &mut state.position {
                    moved.rename_tables(&mut position.tables);
                }
                let mut has_moved = moved.renamed > renamed;
                // Those that have been read are counted with their deliveries.
                for known in &mut state.arrivals {
                    if let Some(name) = moved.new_name(&known.file.name) {
                        known.file.read_as = Some(std::mem::replace(&mut known.file.name, name));
                        known.file.changed = None;
                        has_moved = true;
                    }
                }
                if has_moved {
                    loads.insert(name.clone(), Some(state));
                }
            }
            let mut layers = table.state.history.layers.clone();
            for layer in &mut layers {
                moved.rename_tables(&mut layer.tables);
            }
            if moved.renamed > before || !loads.is_empty() {
                let metadata = CommitMetadata {
                    loads,
                    layers: (layers != table.state.history.layers).then_some(layers),
                    ..CommitMetadata::default()
                };
                self.note_deliveries(&mut table, Operation::Rename, &deliveries, metadata)?;
            }
        }
        if moved.renamed == 0 && !moved.has_arrived {
            return Err(Error::wrong_call(format!(
                "no store has taken a file from `{from}`; `--moved` takes the old file or folder, \
                 and then the new one"
            )));
        }
        Ok(moved.renamed)
    }
}

impl Move {
    fn new(from: String, to: String) -> Move {
        Move {
            from,
            to,
            renamed: 0,
            has_arrived: false,
        }
    }

    fn rename_in_delivery(&mut self, delivery: &mut Delivery) {
        for file in delivery.files_mut() {
            let has_path = matches!(file.origin, FileOrigin::Path | FileOrigin::Named);
            let read_as = file.name_as_read().to_string();
            if has_path && self.rename(&mut file.name) {
                file.read_as = (read_as != file.name).then_some(read_as);
                // The time of its last change was that of the old file.
                file.changed = None;
            }
        }
        if let Content::Snapshot(Snapshot { tables, .. }) | Content::View { tables, .. } =
            &mut delivery.content
        {
            self.rename_tables(tables);
        }
    }

    fn rename_tables(&mut self, tables: &mut DeltaPositions) {
        for position in tables.values_mut() {
            self.rename(&mut position.path);
        }
    }

    /// Gives whether the name has changed.
    fn rename(&mut self, name: &mut String) -> bool {
        self.has_arrived |= within(&self.to, name).is_some();
        let Some(new_name) = self.new_name(name) else {
            return false;
        };
        *name = new_name;
        self.renamed += 1;
        true
    }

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
            let moved = Move::new(from.into(), to.into());
            assert_eq!(moved.new_name(name).as_deref(), expected, "{from} {name}");
        }
    }
}
