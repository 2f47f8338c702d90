//! Runs one part of a request, and deals with its bad records.

use std::collections::HashSet;

use rulefold_rules::machine::Pipeline;
use rulefold_rules::model::{Dataset, Files, Mode, OnError, Source};

use super::Session;
use super::files::taken;
use super::gather::{Gathered, Gathering, Place, Rejected, SHOWN_REJECTIONS};
use super::request::Results;
use super::stack::{Held, StackInput, Stacked, semantic_keys};
use super::work::{Supply, Work};
use crate::counted;
use crate::error::{Error, Result};
use crate::merge::{Contribution, Shape};
use crate::parallel::Input;
use crate::source::text::Wanted;
use crate::source::{Opened, RowsInput};
use crate::store::{Draft, StackFile, Table, TakenFile};
use crate::warehouse::Record;

/// What reading a source has given.
#[derive(Default)]
struct FromSource {
    gathered: Gathered,
    /// What stays of the error stack from before.
    stack: Vec<Stacked>,
    loaded: Vec<(String, TakenFile)>,
    warnings: Vec<String>,
}

impl Session<'_> {
    #[allow(clippy::too_many_arguments, reason = "the request's state, which only `execute` holds")]
    pub(super) fn run_part(
        &self,
        work: &Work,
        place: usize,
        shape: &Shape,
        table: &Table,
        draft: &Draft,
        record: &mut Record,
        results: &mut Results,
    ) -> Result<()> {
        let (part, project) = (&work.parts[place], self.project);
        let (load, plan) = (self.transformation(part.load), &project.definition.plans[part.load]);
        let context = project.context(&plan.program, &self.writer.warehouse, self.now, Some(record.request))?;
        results.profile.ended("lookups");
        let (keeps_records, keeps_files) = (load.fails_on_duplicates, load.files == Some(Files::Latest));
        let tolerated = match (&part.supply, load.on_error) {
            (Supply::Retry(_), _) => u64::MAX,
            (_, OnError::Stack { max_errors }) => max_errors,
            (_, OnError::Fail) => 0,
        };
        let contribution = Contribution { part: place, count: part.count, keeps_records, keeps_files };
        let gathering = Gathering { project, plan, context: &context, shape, contribution, tolerated, stack: None };
        let mut update = part.update.clone();
        let FromSource { mut gathered, mut stack, loaded, warnings } = match load.source {
            Dataset::Source(source) => self.read_source(work, place, &self.model.sources[source], table, gathering)?,
            Dataset::Store(store) => {
                FromSource { gathered: self.read_store(&part.supply, store, gathering)?, ..FromSource::default() }
            }
            Dataset::View(view) => {
                let (mut viewer, mut gathered) = (self.viewer(record), Gathered::default());
                viewer.needs_files = load.mode == Mode::Snapshot;
                project.check_parameters(&project.definition.view(view).needs.givens)?;
                let is_read = |field| plan.program.inputs.iter().any(|input| input.field == field);
                viewer.with_input(view, &is_read, &mut |input| {
                    gathering.run(input, &Held::new()).map(|all| gathered = all)
                })?;
                update.feed.stores = viewer.versions();
                FromSource { gathered, ..FromSource::default() }
            }
        };
        let labels = plan.program.places.iter().map(|place| &place.label);
        results.profile.gathered(&gathered.spent, rayon::current_num_threads() as u32, labels);
        check_rejections(&gathered, tolerated, record)?;
        if !work.is_rebuild {
            self.refuse_copies(part.load, table, &loaded)?;
        }
        record.messages.extend(warnings.into_iter().chain(self.copy_warnings(part.load, &loaded)));
        record.messages.extend(gathered.notes(plan).into_iter().filter(|_| part.count >= 0));
        if let Some(first) = gathered.rejections.first() {
            record.messages.push(format!(
                "{} went to the error stack, first {}",
                counted(gathered.rejected, "record"),
                first.message
            ));
        }
        for Rejected { place, stacked, .. } in std::mem::take(&mut gathered.rejections) {
            // A record that fails again stays under the request that first rejected it.
            let earlier = if let Supply::Retry(records) = &part.supply {
                records.chunk_by(|a, b| a.file == b.file).nth(place.0)
            } else {
                None
            };
            let request =
                earlier.map(|piece| piece[place.1].request).filter(|&request| request > 0).unwrap_or(record.request);
            stack.extend(stacked.map(|(stacked, _)| Stacked { request, ..stacked }));
        }
        if !stack.is_empty() {
            update.feed.stack = Some(StackFile {
                path: draft.write_own("stack", crate::json(&stack).as_bytes())?,
                records: stack.len() as u64,
            });
        }
        results.files.push(loaded.iter().map(|(name, _)| name.clone()).collect());
        update.feed.files.extend(loaded);
        if load.mode == Mode::Snapshot && load.slice.is_empty() && load.scope.is_empty() {
            results.feeds.extend(self.departed(load.target, table).map(|(name, _)| (name.clone(), None)));
        }
        results.feeds.insert(load.name.key(), Some(update));
        results.overwrites.add(&gathered.overwrites);
        results.runs.0.extend(gathered.runs.0);
        Ok(())
    }

    fn read_store(&self, supply: &Supply, store: usize, gathering: Gathering) -> Result<Gathered> {
        let schema = self.schema(store);
        let input = match supply {
            Supply::Store(source) => {
                source.check_readable_as(&schema)?;
                source.input(&schema, gathering.plan.program.inputs.iter().map(|input| input.field))
            }
            Supply::Rows(rows) => RowsInput::of_batch(&self.model.stores[store].name.text, &schema, rows),
            _ => return Ok(Gathered::default()),
        };
        gathering.run(&input, &Held::new())
    }

    fn read_source(
        &self,
        work: &Work,
        place: usize,
        source: &Source,
        table: &Table,
        gathering: Gathering,
    ) -> Result<FromSource> {
        let (part, project, began) = (&work.parts[place], self.project, crate::now_micros());
        let (load, feed) = (self.transformation(part.load), self.feed(part.load, table).filter(|_| !work.is_rebuild));
        let (files, is_whole) = match &part.supply {
            Supply::Files(files) => (&files[..], true),
            Supply::Query { copy, is_whole } => (std::slice::from_ref(copy), *is_whole),
            _ => (&[][..], true),
        };
        let mut stack =
            if files.is_empty() || load.mode == Mode::Snapshot { Vec::new() } else { Stacked::read_all(table, feed)? };
        let opened = Opened::new(source, files, &Wanted::of_source(source))?;
        let (cells, names): (_, Vec<String>) = (&opened.cells, source.fields.keys().cloned().collect());
        // A file that is loaded again in its place brings its bad records again, or their repair.
        let reloaded: HashSet<&str> = files.iter().filter(|_| is_whole).map(|file| file.name.as_str()).collect();
        stack.retain(|stacked| {
            self.model.stores[load.target].accumulates() || !reloaded.contains(stacked.file.as_str())
        });
        let has_stack = gathering.tolerated > 0 || !stack.is_empty();
        let keys = &gathering.plan.semantic_key;
        let key_context =
            has_stack.then(|| project.context(&keys.program, &self.writer.warehouse, self.now, None)).transpose()?;
        let gathering = Gathering { stack: key_context.as_ref().map(|context| (&names[..], context)), ..gathering };
        let schema = gathering.shape.schema;
        let keeps_order =
            load.record_mode.is_some() || (schema.is_ordered() && schema.kind != rulefold_rules::model::Kind::Staging);
        let mut held = Held::new();
        if let Some(context) = key_context.as_ref().filter(|_| keeps_order) {
            let (input, mut pipeline) =
                (StackInput::new(&stack, cells, &names), Pipeline::new(&keys.program, context, usize::MAX));
            for (piece, records) in input.pieces.iter().enumerate() {
                input.opener()(piece, &mut |package| {
                    semantic_keys(&mut pipeline, keys, package)
                        .into_iter()
                        .zip(*records)
                        .for_each(|(key, it)| _ = hold(&mut held, key, None, it));
                    Ok(())
                })?;
            }
        }
        // A stacked record keeps all its fields.
        let fields = if has_stack {
            Vec::from_iter(0..names.len())
        } else {
            gathering.plan.program.inputs.iter().map(|input| input.field).collect()
        };
        // Records that follow a rejected one must wait behind it, and only a second pass knows which those are.
        loop {
            let input = opened.input(&fields, project.settings.block_bytes);
            let gathered = match &part.supply {
                Supply::Retry(records) => gathering.run(&StackInput::new(records, cells, &names), &held)?,
                _ => gathering.run(&input, &held)?,
            };
            let (is_lost, mut holds_more) =
                (gathered.abort.is_some() || gathered.rejected > gathering.tolerated, false);
            for rejected in gathered.rejections.iter().filter(|_| keeps_order && !is_lost) {
                if let Some((stacked, key)) = &rejected.stacked {
                    holds_more |= hold(&mut held, key.clone(), Some(rejected.place), stacked);
                }
            }
            if !holds_more {
                let fingerprints = if is_lost || !matches!(part.supply, Supply::Files(_)) {
                    Vec::new()
                } else {
                    input.fingerprints()?
                };
                let loaded = files.iter().zip(fingerprints).enumerate().map(|(number, (file, fingerprint))| {
                    let (records, earlier) = (
                        gathered.records.get(&number).copied().unwrap_or(0),
                        feed.and_then(|it| it.files.get(&file.name)),
                    );
                    (file.name.clone(), taken(file, fingerprint, records, earlier, began))
                });
                let (loaded, warnings) =
                    (loaded.collect(), opened.warnings().map(|warning| format!("warning: {warning}")).collect());
                if source.database.as_ref().is_some_and(|database| database.overlap.is_some()) {
                    // An overlap brings the same bad rows again.
                    let again: HashSet<_> =
                        gathered.rejections.iter().filter_map(|it| Some(&it.stacked.as_ref()?.0.values)).collect();
                    stack.retain(|stacked| !again.contains(&stacked.values));
                }
                return Ok(FromSource { loaded, gathered, stack, warnings });
            }
        }
    }
}

/// Makes later records of this key wait. False if they did already.
fn hold(held: &mut Held, key: Option<String>, after: Option<Place>, stacked: &Stacked) -> bool {
    let is_new = key.as_ref().is_some_and(|key| held.get(key).is_none_or(|(known, _)| after < *known));
    held.extend(key.filter(|_| is_new).map(|key| (key, (after, format!("{}, line {}", stacked.file, stacked.line)))));
    is_new
}

/// Counts the records, and fails if one aborts the request or too many are bad.
pub(super) fn check_rejections(gathered: &Gathered, tolerated: u64, record: &mut Record) -> Result<()> {
    let before_abort =
        gathered.rejections.iter().filter(|it| gathered.abort.as_ref().is_none_or(|(place, _)| it.place < *place));
    let mut lines: Vec<String> = before_abort.take(SHOWN_REJECTIONS).map(|rejected| rejected.message.clone()).collect();
    // How far other threads had come is chance, so an aborted request has no counts.
    if let Some((_, abort)) = &gathered.abort {
        lines.push(abort.clone());
        return Err(Error::failed(lines.join("\n")));
    }
    record.read += gathered.read;
    record.skipped += gathered.skipped;
    record.rejected += gathered.rejected;
    record.produced += gathered.produced;
    if gathered.rejected <= tolerated {
        return Ok(());
    }
    let limit = if tolerated > 0 { format!(", more than `max_errors` = {tolerated}") } else { String::new() };
    let shown =
        if gathered.rejected > lines.len() as u64 { format!("; the first {} are", lines.len()) } else { String::new() };
    Err(Error::failed(format!(
        "{} rejected{limit}{shown}:\n{}",
        counted(gathered.rejected, "record"),
        lines.join("\n")
    )))
}
