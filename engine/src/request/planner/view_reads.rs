//! Tells whether a full load from a view over files replaces its last read, or keeps it underneath.

use std::collections::HashMap;

use rulefold_rules::model::{LoadId, OnChange};

use super::Planner;
use super::names::plain_name;
use super::standing::is_same_file;
use crate::error::Result;
use crate::table::{Content, TakenFile, TakenWith};

impl Planner<'_> {
    /// A full load follows its view over sources only while those have all that it has read. Otherwise
    /// rows may have left the view just because a file was archived, so its last read stays.
    pub(super) fn set_earlier_read_aside(
        &mut self,
        load: LoadId,
        context: &TakenWith,
    ) -> Result<()> {
        let key = self.key_of(load);
        let Some(last) = self.ledger.of_load(&key).next_back() else {
            return Ok(());
        };
        let Content::View { files, .. } = &last.content else {
            return Ok(());
        };
        if !self.gives_same_results(load, &last.taken_with, context)
            || !self.view_still_has(load, files)?
        {
            let id = last.id;
            self.ledger.get_mut(id)?.content = Content::Accumulated;
        }
        Ok(())
    }

    /// Whether the load's view reads all these files still, or their corrections. A database does not
    /// tell what it has lost.
    fn view_still_has(&self, load: LoadId, taken: &[TakenFile]) -> Result<bool> {
        let mut unmatched: HashMap<&str, &TakenFile> = taken
            .iter()
            .map(|file| (plain_name(&file.name), file))
            .collect();
        for id in self.sources_of_view(load) {
            let source = &self.definition.model.sources[id];
            if self.is_database(id) {
                return Ok(false);
            }
            for file in self.listing.files(id)? {
                let name = plain_name(&file.name);
                if let Some(earlier) = unmatched.get(name)
                    && (source.on_change == Some(OnChange::Replace)
                        || is_same_file(&file, earlier, self.listing)?)
                {
                    unmatched.remove(name);
                }
            }
        }
        Ok(unmatched.is_empty() && !self.is_from_stores(load))
    }
}
