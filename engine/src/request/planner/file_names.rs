//! Keeps deleted rows away where formulas ask for `SOURCE_FILE()`.
//!
//! A `delete` hides keys. If a key has its file's name, the same record has another key once that
//! file is compressed, renamed or moved, and nothing hides that one.

use std::collections::HashMap;

use rulefold_rules::model::LoadId;
use rulefold_rules::program::Given;

use super::Planner;
use super::names::unpacked_name;
use crate::error::Result;
use crate::request::plan::{Guard, GuardCondition};
use crate::source::SourceFile;
use crate::table::{Content, Delivery, TakenFile};

impl Planner<'_> {
    pub(super) fn reads_file_names(&self, load: LoadId) -> bool {
        self.givens_of_results(load).contains(&Given::File)
    }

    /// For a snapshot or a view that reads these files in the place of an earlier delivery.
    pub(super) fn guard_names_of_extract(
        &mut self,
        load: LoadId,
        earlier: &Delivery,
        files: &[SourceFile],
    ) -> Result<()> {
        if !self.reads_file_names(load)
            || self.ledger.place_of(earlier.id)? >= self.place_of_last_delete()
        {
            return Ok(());
        }
        let mut pairs = earlier.files().iter().zip(files);
        if let Some((taken, file)) = pairs.find(|(taken, file)| taken.name_as_read() != file.name)
            && self.are_same_files(earlier.files(), files)?
        {
            self.guard_new_name(load, taken, &file.name, GuardCondition::RowsCome);
        } else if let Content::View { files: taken, .. } = &earlier.content {
            // Unlike a snapshot, a full load stays before the `delete` when it has further files.
            let names = files.iter().map(|it| (unpacked_name(&it.name), &it.name));
            let names: HashMap<&str, &String> = names.collect();
            let renamed = taken.iter().find_map(|taken| {
                let name = *names.get(unpacked_name(&taken.name))?;
                (name != taken.name_as_read()).then_some((taken, name))
            });
            if let Some((taken, name)) = renamed {
                self.guard_new_name(load, taken, name, GuardCondition::RowsGo);
            }
        }
        Ok(())
    }

    /// For the files that are read again, each as its own delivery.
    pub(super) fn guard_names_of_files(&mut self) {
        let loads = &self.definition.model.transformations;
        let hidden = &self.ledger.deliveries[..self.place_of_last_delete()];
        let renamed = hidden.iter().find_map(|delivery| {
            let file = delivery.file()?;
            if file.name_as_read() == file.name || !self.ledger.is_incoming(delivery.id) {
                return None;
            }
            let load = loads.id_of(delivery.load.as_ref()?)?;
            self.reads_file_names(load).then(|| (load, file.clone()))
        });
        if let Some((load, file)) = renamed {
            let first_new = self.history.next_delivery();
            // New files bring rows of their own, so there only the loss of the old keys tells.
            let condition = if self.ledger.deliveries.iter().any(|it| it.id >= first_new) {
                GuardCondition::RowsGo
            } else {
                GuardCondition::RowsCome
            };
            self.guard_new_name(load, &file, &file.name, condition);
        }
    }

    /// 0 if there is none, since it then hides nothing either.
    fn place_of_last_delete(&self) -> usize {
        let hides = |delivery: &Delivery| delivery.deletion().is_some() && !delivery.is_withdrawn;
        self.ledger.deliveries.iter().rposition(hides).unwrap_or(0)
    }

    fn guard_new_name(
        &mut self,
        load: LoadId,
        taken: &TakenFile,
        name: &str,
        condition: GuardCondition,
    ) {
        if self.options.choices.force {
            return;
        }
        let refusal = format!(
            "{} is now {name}, and `{}` reads `SOURCE_FILE()`, so deleted rows of `{}` could come back under new keys. \
             Give the file its earlier name, or use `--force` and `delete` those rows again",
            taken.name_as_read(),
            self.load(load).name,
            self.table.name
        );
        self.draft.guards.push(Guard { condition, refusal });
    }
}
