//! Tries a store's controls, and its `closed`, on what a request would make of it.
//!
//! The request has written its files by then, and no log names them yet. A control is a view over
//! those files and the ones that stay, and holds if that view is empty.
//!
//! # What it costs
//!
//! A store remembers the controls that have been tried on all its rows. For those, `touched` narrows
//! the view to the groups that the request changes, and to the files that can have rows of them.
//!
//! Usually no file is read at all: `quick` tries a control on the rows while they are written. It can
//! only say yes, so every message comes from the view.
//!
//! `closed` looks at the request's changes, or compares all closed rows where the store starts anew.

mod closed;
mod quick;
mod touched;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use rulefold_rules::data::Batch;
use rulefold_rules::model::StoreId;
use rulefold_rules::view::{CheckedControl, Scope};

pub(crate) use self::closed::{Actor, Closed};
use self::quick::QuickTrial;
use self::touched::Draft;
use crate::dataset::Catalog;
use crate::error::{Error, Result};
use crate::post::{Effect, Inspector};
use crate::report::Message;
use crate::rows::Schema;
use crate::table::Table;
use crate::text::{counted, digest, json};
use crate::view::{Breaches, Reader};

/// The controls that one request waits for.
pub(crate) struct Controls<'a> {
    catalog: &'a Catalog<'a>,
    store: StoreId,
    /// The store before the request.
    table: Arc<Table>,
    schema: Schema,
    request: u64,
    trials: Vec<Trial<'a>>,
}

struct Trial<'a> {
    control: &'a CheckedControl,
    digest: String,
    quick: Option<QuickTrial<'a>>,
}

impl<'a> Controls<'a> {
    pub fn new(catalog: &'a Catalog<'a>, store: StoreId, request: u64) -> Result<Controls<'a>> {
        let schema = catalog.schema(store);
        let mut trials = Vec::new();
        for control in &catalog.workspace.definition.controls {
            if control.store == store && !control.is_tried_after_runs() {
                trials.push(Trial {
                    control,
                    digest: digest_of(catalog, control)?,
                    quick: QuickTrial::new(catalog, control, &schema, request)?,
                });
            }
        }
        Ok(Controls {
            catalog,
            store,
            table: catalog.table(store)?,
            schema,
            request,
            trials,
        })
    }

    /// Fails if the request changes a closed row or breaks a control, and gives the warnings of the
    /// controls that only warn. With `discards_stored`, none of the stored files stays.
    pub fn check(&self, effect: &Effect, discards_stored: bool) -> Result<Vec<Message>> {
        let closed = Closed::of(self.catalog, self.store, Actor::Request);
        if self.trials.is_empty() && closed.is_none() {
            return Ok(Vec::new());
        }
        let draft = Draft::new(&self.table, &self.schema, effect, discards_stored);
        if let Some(closed) = closed {
            if discards_stored {
                let after = self.table.with_files(draft.all_files(), &self.schema)?;
                closed.check_same(&self.table, &after)?;
            } else {
                closed.check_changes(&self.table, draft.change_files())?;
            }
        }
        let mut failures = Vec::new();
        let mut warnings = Vec::new();
        for trial in &self.trials {
            let breaches = self.breaches(trial, &draft)?;
            match refusal(trial.control, &self.table.name, &breaches) {
                Some(text) if trial.control.only_warns => {
                    warnings.push(Message::warning(on_one_line(&text)))
                }
                Some(text) => failures.push(text.join("\n")),
                None => {}
            }
        }
        if failures.is_empty() {
            Ok(warnings)
        } else {
            Err(Error::failed(failures.join("\n")))
        }
    }

    fn breaches(&self, trial: &Trial, draft: &Draft) -> Result<Breaches> {
        let control = trial.control;
        let is_known =
            self.table.state.history.controls.contains(&trial.digest) && !draft.starts_anew;
        if is_known && draft.change_files().is_empty() {
            return Ok(Breaches::default());
        }
        if let Some(quick) = &trial.quick
            && (is_known || draft.kept.is_empty())
            && quick.has_held(draft)?
        {
            return Ok(Breaches::default());
        }
        let after = self.table.with_files(draft.all_files(), &self.schema)?;
        // A change of one row may break a control that looks up its own store for any other.
        if !is_known || !control.needs.looked_up.is_empty() {
            let catalog = self.catalog.with_table(self.store, after);
            return Reader::new(&catalog, Some(self.request)).breaches(control, None);
        }
        let (files, only) = draft.touched_by(control, &self.catalog.runtime().budget)?;
        let catalog = self
            .catalog
            .with_table(self.store, after.with_files(files, &self.schema)?);
        Reader::new(&catalog, Some(self.request)).breaches(control, only)
    }

    /// What the store must remember once the request is posted, unless it does so already.
    pub fn digests_if_changed(&self) -> Option<BTreeSet<String>> {
        let digests = self
            .trials
            .iter()
            .map(|trial| trial.digest.clone())
            .collect();
        (digests != self.table.state.history.controls).then_some(digests)
    }
}

impl Inspector for Controls<'_> {
    fn inspect(&self, rows: &Batch, range: Range<usize>) {
        for quick in self.trials.iter().filter_map(|trial| trial.quick.as_ref()) {
            quick.inspect(rows, range.clone());
        }
    }
}

/// Tells a control from any that means something else, as one with other parameters does.
pub(crate) fn digest_of(catalog: &Catalog, control: &CheckedControl) -> Result<String> {
    let parameters = catalog.taken_with(&control.needs.givens)?.parameters;
    Ok(digest(json(&(&control.recipe, parameters))?.as_bytes()))
}

/// Tries a control on all rows of its store as it is. Gives the lines of a message unless it holds.
pub(crate) fn try_on_all_rows(
    catalog: &Catalog,
    control: &CheckedControl,
) -> Result<Option<Vec<String>>> {
    let breaches = Reader::new(catalog, None).breaches(control, None)?;
    Ok(refusal(
        control,
        &catalog.model().stores[control.store].name.text,
        &breaches,
    ))
}

/// The lines of a message about a control, as one.
pub(crate) fn on_one_line(lines: &[String]) -> String {
    lines.join("; ").replacen(":; ", ": ", 1)
}

/// A heading, and a line for each breach that is shown. `None` if there is none.
fn refusal(control: &CheckedControl, store: &str, breaches: &Breaches) -> Option<Vec<String>> {
    if breaches.count == 0 {
        return None;
    }
    let which = match &control.scope {
        Scope::Rows => format!("{} of `{store}`", counted(breaches.count, "row")),
        Scope::Groups(by) if by.is_empty() => format!("`{store}`"),
        Scope::Groups(_) => format!("{} of `{store}`", counted(breaches.count, "group")),
    };
    let mut heading = format!(
        "{}, {}, does not hold for {which}",
        control.title, control.assertion
    );
    if breaches.count > breaches.shown.len() as u64 {
        heading += &format!("; the first {} are", breaches.shown.len());
    }
    let mut lines = vec![heading + ":"];
    lines.extend(breaches.shown.iter().cloned());
    Some(lines)
}
