//! Runs one part of a request through its rules, here or on the cluster, and keeps its results.

use rulefold_rules::model::{Dataset, StoreId};

use super::Running;

use crate::dataset::{Catalog, MissingFiles};
use crate::error::{Error, Result};
use crate::merge::Weight;
use crate::report::{Counts, Message};
use crate::request::plan::{Action, Part, Selection, SourceRecords};
use crate::request::profile::Phase;
use crate::request::stack::HeldKeys;
use crate::request::transform::{Output, Transform};
use crate::source::SourceFile;
use crate::text::counted;
use crate::view::Reader;

impl<'a> Running<'a> {
    pub(super) fn run_part(&mut self, place: usize) -> Result<()> {
        let part = &self.plan.parts[place];
        self.record.messages.extend(part.messages.iter().cloned());
        let output = match &part.input {
            Selection::Source(source, records) => self.read_source(place, *source, records)?,
            Selection::Store(store) if self.driver.is_some() => {
                self.read_store_on_cluster(place, *store)?
            }
            Selection::Store(store) => {
                self.read_dataset(place, Dataset::Store(*store), MissingFiles::default())?
            }
            Selection::Table(source) => {
                self.read_dataset(place, Dataset::Source(*source), MissingFiles::Fail)?
            }
            Selection::View(view, missing_files) => {
                self.read_dataset(place, Dataset::View(*view), *missing_files)?
            }
            Selection::Changes(_) => self.read_affected(place)?,
        };
        let program = &self.catalog.workspace.definition.plans[part.load].program;
        self.profile.transformed(&output.times, program);
        // A part that only marks keys reads its records for the second time.
        if part.action == Action::Retain {
            output.accept(part.stack.tolerated, &mut Counts::default())?;
        } else {
            output.accept(part.stack.tolerated, &mut self.record.counts)?;
            self.report(part, &output)?;
            self.note_losses(part, &output);
            self.results.overwrites.add(&output.overwrites);
        }
        self.note_day_of_extract(part, &output.runs)?;
        self.results.records_read.push(output.counts.read);
        self.results.runs.append(output.runs);
        self.results.scopes.push(output.scope_values);
        Ok(())
    }

    /// The part's transformation in this process. This opens the stores that it looks up.
    pub(super) fn transform(&mut self, place: usize) -> Result<Transform<'a>> {
        let records = self.expected_records(&self.plan.parts[place])?;
        let catalog = self.catalog.expecting(records);
        let transform = Transform::of_part(&catalog, self.plan, place, self.layout)?;
        self.profile.ended(Phase::Lookups);
        Ok(transform)
    }

    /// A generous guess at how many records a part reads. No result depends on it.
    fn expected_records(&self, part: &Part) -> Result<Option<u64>> {
        const LEAST_RECORD_BYTES: u64 = 16;
        let in_file = |file: &SourceFile| file.stamp.size / LEAST_RECORD_BYTES;
        Ok(match &part.input {
            Selection::Source(_, SourceRecords::Files(files)) => {
                Some(files.iter().map(in_file).sum())
            }
            Selection::Source(_, SourceRecords::Query(copy)) => Some(in_file(copy)),
            Selection::Store(store) => Some(self.catalog.table(*store)?.rows() as u64),
            Selection::Table(source) if part.earlier_input.is_none() => {
                self.catalog.known_delta_table(*source)?.rows()?
            }
            _ => None,
        })
    }

    fn read_dataset(
        &mut self,
        place: usize,
        dataset: Dataset,
        missing_files: MissingFiles,
    ) -> Result<Output> {
        let transform = self.transform(place)?;
        let part = &self.plan.parts[place];
        let catalog = self.catalog_of_input(part)?.pinning_files();
        let summed = &catalog.workspace.definition.plans[part.load].summed_inputs;
        let run = |catalog: &Catalog<'a>| {
            let reader = Reader::new(catalog, Some(part.request))
                .on_missing_files(missing_files)
                .summing(summed);
            reader.read(dataset, &transform.fields(), |rows| {
                transform.run(rows, &HeldKeys::default())
            })
        };
        let output = run(&catalog)?;
        if let Dataset::View(view) = dataset
            && output.abort.is_none()
        {
            self.note_files_of_view(part, view, &catalog)?;
            self.check_copies_in_view(part, view, &catalog)?;
            if !output.has_failed(part.stack.tolerated) {
                self.check_order_in_view(part, view, &catalog, &output, run)?;
            }
        }
        Ok(output)
    }

    /// The stores and files as the part is to read them.
    pub(super) fn catalog_of_input(&self, part: &Part) -> Result<Catalog<'a>> {
        let mut catalog = self.catalog.with_context(&part.taken_with)?;
        let load = catalog.model().transformations[part.load].name.key();
        if let Some(Some(state)) = self.plan.loads.get(&load) {
            catalog = catalog.with_arrivals(&state.arrivals);
        }
        if let Some(earlier) = &part.earlier_input {
            for &(store, entries) in &earlier.stores {
                catalog = catalog.with_table(store, catalog.table(store)?.at(entries)?);
            }
            for (&source, &version) in &earlier.tables {
                let table = catalog.known_delta_table(source)?.at(version)?;
                catalog = catalog.with_delta_table(source, table.into());
            }
            catalog = catalog.with_only_files(earlier.files.clone());
        }
        Ok(catalog)
    }

    fn read_store_on_cluster(&mut self, place: usize, store: StoreId) -> Result<Output> {
        let driver = self
            .driver
            .as_mut()
            .ok_or_else(|| Error::internal("there is no cluster"))?;
        self.profile.ended(Phase::Lookups);
        driver.read_store(place, &*self.catalog.readable_table(store)?)
    }

    /// Adds the part's messages to the request's. Fails if it has read a file that must not count.
    fn report(&mut self, part: &Part, output: &Output) -> Result<()> {
        let definition = &self.catalog.workspace.definition;
        self.record
            .messages
            .extend(output.file_warnings.iter().map(Message::warning));
        self.check_copies(part)?;
        let messages = &mut self.record.messages;
        // The misses of rows that are taken back were reported when those were loaded.
        if part.weight() != Weight::Retracted {
            messages.extend(output.tally_messages(&definition.plans[part.load].program)?);
        }
        if let Some(first) = output.first_problems.first() {
            let count = counted(output.counts.rejected, "record");
            messages.push(Message::info(format!(
                "{count} went to the error stack, first {}",
                first.message
            )));
        }
        Ok(())
    }
}
