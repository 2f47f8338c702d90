//! One task on an executor, in a process that holds no lock and commits nothing.

use std::path::Path;

use rulefold_rules::data::Batch;
use rulefold_rules::model::Kind;

use super::protocol::{
    GatherReport, GatherTask, PostReport, RELEASE, Ranges, ShuffleOutput, Stage, StageSpec,
    StoreVersion, parsed,
};
use crate::dataset::{Catalog, OpenDataset, StoreFiles};
use crate::error::{Error, Result};
use crate::merge::{MergeLayout, Merger, Overwrites};
use crate::post::KeyRange;
use crate::request::plan::{RequestPlan, Selection, SourceRecords};
use crate::request::posting::{Destination, Posted, ScopeValues};
use crate::request::stack::HeldKeys;
use crate::request::transform::{Offset, Output, Transform, merge_options};
use crate::rows::{KeyEdge, Run, Runs};
use crate::source::text::{Stretch, Wanted};
use crate::source::{OpenFiles, SourceFile};
use crate::storage::is_address;
use crate::table::Transaction;
use crate::text::json;
use crate::workspace::Workspace;

/// About so many of a gathering task's keys go to the driver.
const SAMPLES: usize = 256;

/// A task's pieces are numbered from its own number shifted by this. No task has that many, so
/// places stay in the order of the whole input.
const PIECE_BITS: u32 = usize::BITS / 2;

/// Takes the number of a range, or 0 while that is not known, and a block that belongs to it.
type Emit<'a> = &'a mut (dyn FnMut(usize, &[u8]) -> Result<()> + Send);
type Blocks<'a> = &'a mut (dyn Iterator<Item = Result<Vec<u8>>> + Send);

/// Runs a task of a stage on the blocks that the cluster brings it, and gives its report. What is
/// wrong with the data is in that report, so an error means that another attempt may succeed.
pub fn run_task(
    spec: &str,
    task: &str,
    threads: usize,
    blocks: Blocks,
    emit: Emit,
) -> Result<String> {
    let spec: StageSpec = parsed(spec)?;
    if spec.release != RELEASE {
        return Err(Error::failed(format!(
            "the driver has rulefold {}, and an executor {RELEASE}",
            spec.release
        )));
    }
    let warehouse = spec.recipe.warehouse();
    let workspace = spec
        .recipe
        .clone()
        .open(threads)
        .map_err(|error| on_executor(error, warehouse))?;
    run_stage(&spec, &workspace, task, blocks, emit).map_err(|error| {
        if error.is_transient() {
            return on_executor(error, warehouse);
        }
        error
    })
}

/// Says where a file could not be reached, and what an executor needs for that. The driver may well
/// reach the same file.
pub(super) fn on_executor(error: Error, warehouse: &Path) -> Error {
    let credentials = "An executor takes a bucket's endpoint and credentials from its own \
                       environment, which `spark.executorEnv.NAME` sets";
    let mut message = format!("on an executor: {error}. ");
    if !is_address(warehouse) {
        message +=
            "The warehouse must be in a bucket, or on a file system that all machines share. ";
    }
    Error::transient(message + credentials)
}

fn run_stage(
    spec: &StageSpec,
    workspace: &Workspace,
    task: &str,
    blocks: Blocks,
    emit: Emit,
) -> Result<String> {
    let catalog = Catalog::new(workspace, &workspace.tables, spec.now);
    for version in &spec.versions {
        let table = catalog.table(version.store)?;
        if StoreVersion::of(version.store, &table) != *version {
            return Err(Error::transient(format!(
                "`{}` in {} is not as the driver sees it",
                table.name,
                workspace.tables.folder.display()
            )));
        }
    }
    let schema = catalog.schema(spec.plan.target);
    let layout = MergeLayout::new(&schema, spec.plan.system_columns.clone());
    let runner = TaskRunner {
        catalog: &catalog,
        plan: &spec.plan,
        layout: &layout,
    };
    workspace.runtime.install(|| match &spec.stage {
        Stage::Gather { part, held } => {
            json(&runner.gather(*part, &parsed(held)?, parsed(task)?, emit)?)
        }
        Stage::Cut { splitters } => {
            runner.cut(splitters, parsed(task)?, blocks, emit)?;
            Ok(String::new())
        }
        Stage::Post {
            scopes,
            ranges,
            mark,
        } => json(&runner.post(scopes, ranges, mark, parsed(task)?, blocks)?),
    })
}

struct TaskRunner<'a> {
    catalog: &'a Catalog<'a>,
    plan: &'a RequestPlan,
    layout: &'a MergeLayout<'a>,
}

impl TaskRunner<'_> {
    fn merger(&self, part: usize) -> Merger<'_> {
        let options = merge_options(self.catalog, self.plan, part);
        Merger::new(self.layout, options, &self.catalog.runtime().budget)
    }

    fn gather(
        &self,
        part: usize,
        held: &HeldKeys,
        task: GatherTask,
        emit: Emit,
    ) -> Result<GatherReport> {
        let files = self.files_of(part, &task);
        // A path on the driver's disk may lead to nothing here, or to another file.
        if let Some(file) = files.iter().find(|file| file.check_unchanged().is_err()) {
            return Ok(GatherReport::Unseen(file.name.clone()));
        }
        let mut output = match self.transform(part, held, task) {
            Ok(output) => output,
            Err(error) if error.is_transient() => return Err(error),
            Err(error) if files.iter().any(SourceFile::has_failed_download) => {
                return Err(Error::transient(error.to_string()));
            }
            Err(error) => return Ok(GatherReport::Failed(error.to_string())),
        };
        let mut shuffle = ShuffleOutput {
            samples: Batch::new(self.layout.schema.key.len()),
            weights: Vec::new(),
        };
        if !output.has_failed(self.plan.parts[part].stack.tolerated) {
            let runs = std::mem::take(&mut output.runs);
            output
                .overwrites
                .add(&self.emit_blocks(part, runs, &mut shuffle, emit)?);
        }
        Ok(GatherReport::Done {
            output: Box::new(output),
            shuffle,
        })
    }

    /// None if the part reads a store.
    fn files_of(&self, part: usize, task: &GatherTask) -> &[SourceFile] {
        match &self.plan.parts[part].input {
            Selection::Source(_, SourceRecords::Files(files)) => &files[task.split.files.clone()],
            _ => &[],
        }
    }

    fn transform(
        &self,
        part: usize,
        held: &HeldKeys,
        GatherTask { number, split }: GatherTask,
    ) -> Result<Output> {
        let transform = Transform::of_part(self.catalog, self.plan, part, self.layout)?;
        let piece = number << PIECE_BITS;
        match &self.plan.parts[part].input {
            Selection::Source(source, SourceRecords::Files(files)) => {
                let source = &self.catalog.model().sources[*source];
                let stretch = split.stretch.unwrap_or(Stretch::ALL);
                let own: Vec<SourceFile> = files[split.files.clone()]
                    .iter()
                    .map(|file| file.only(&stretch.bytes))
                    .collect();
                let open = OpenFiles::new(source, &own, &Wanted::of_source(source))?;
                let offset = Offset {
                    piece,
                    file: split.files.start,
                };
                transform
                    .starting_at(offset)
                    .run_on_files(&open, &stretch, held)
            }
            Selection::Store(store) => {
                let count = self.catalog.table(*store)?.state.files.len();
                let own =
                    StoreFiles::Only((0..count).map(|file| split.files.contains(&file)).collect());
                let open = OpenDataset::store(self.catalog, *store, &transform.fields(), own)?;
                transform
                    .starting_at(Offset { piece, file: 0 })
                    .run(&*open.stream(), held)
            }
            _ => Err(Error::internal(
                "a task has a part that only the driver can run",
            )),
        }
    }

    /// Merges the task's runs as far as their origins allow, emits them as blocks, and samples those.
    fn emit_blocks(
        &self,
        part: usize,
        runs: Runs,
        shuffle: &mut ShuffleOutput,
        emit: Emit,
    ) -> Result<Overwrites> {
        let merger = self.merger(part);
        let stride = runs.rows() / SAMPLES + 1;
        let sort_layout = self.layout.sort_layout();
        for group in runs.into_groups(usize::MAX) {
            for rows in merger.merge(&group) {
                let rows = rows?;
                for row in (0..rows.rows).step_by(stride) {
                    let key = self
                        .layout
                        .key
                        .columns()
                        .map(|column| rows.columns[column][row]);
                    shuffle.samples.push(key, &rows.heap);
                    shuffle.weights.push(stride.min(rows.rows - row));
                }
                emit(0, &Run::encode(&rows, &sort_layout, group.origin))?;
            }
        }
        let (_, overwrites) = merger.finish()?;
        Ok(overwrites)
    }

    /// `task` is the number of the gathering task that has made the blocks.
    fn cut(&self, splitters: &Batch, task: usize, blocks: Blocks, emit: Emit) -> Result<()> {
        for block in blocks {
            if self.layout.schema.kind == Kind::Staging {
                emit(task, &block?)?;
            } else {
                self.cut_block(&block?, splitters, emit)?;
            }
        }
        Ok(())
    }

    fn cut_block(&self, block: &[u8], splitters: &Batch, emit: Emit) -> Result<()> {
        let key = &self.layout.key;
        let sort_layout = self.layout.sort_layout();
        let run = Run::decode(block, &self.catalog.runtime().budget)?;
        let mut start = 0;
        while start < run.rows {
            let mut first = Batch::new(self.layout.schema.key.len());
            run.sample(key, start, &mut first);
            let range = key.alone().position_in(splitters, &first, 0, KeyEdge::End);
            let is_last_range = range == splitters.rows;
            let end = if is_last_range {
                run.rows
            } else {
                run.position(key, splitters, range, KeyEdge::Start)?
            };
            if end - start == run.rows {
                emit(range, block)?;
            } else {
                let mut rows = Batch::new(self.layout.width());
                run.unpack(0..self.layout.width(), start..end, &mut rows)?;
                emit(range, &Run::encode(&rows, &sort_layout, run.origin))?;
            }
            start = end;
        }
        Ok(())
    }

    fn post(
        &self,
        scopes: &ScopeValues,
        ranges: &Ranges,
        mark: &str,
        range: usize,
        blocks: Blocks,
    ) -> Result<PostReport> {
        let arrived = self.receive(blocks)?;
        let table = self.catalog.table(self.plan.target)?;
        let transaction = Transaction::joining(&table, mark)?;
        let destination = Destination {
            catalog: self.catalog,
            plan: self.plan,
            deliveries: &self.plan.deliveries,
            layout: self.layout,
            table: &table,
            transaction: &transaction,
            scopes,
            inspector: None,
        };
        let key_range = (ranges.count() > 1).then(|| KeyRange {
            splitters: &ranges.splitters,
            range,
            // Only a staging store has these.
            rows_before: ranges.rows_before.get(range).copied().unwrap_or(0),
            appends: ranges.appends,
        });
        let mut posted = match destination.post(arrived.runs, &[], key_range) {
            Ok(posted) => posted,
            Err(error) if error.is_transient() => return Err(error),
            Err(error) => return Ok(PostReport::Failed(error.to_string())),
        };
        if let Posted::Done(effect) = &mut posted {
            effect.overwrites.add(&arrived.overwrites);
            transaction.hand_over()?;
        }
        Ok(PostReport::Done {
            posted,
            rows_arrived: arrived.rows,
        })
    }

    /// Turns a range's blocks into runs again, within the memory limit.
    fn receive(&self, blocks: Blocks) -> Result<Arrived> {
        let mergers: Vec<Merger> = (0..self.plan.parts.len())
            .map(|part| self.merger(part))
            .collect();
        let mut arrived = Arrived::default();
        for block in blocks {
            let run = Run::decode(&block?, &self.catalog.runtime().budget)?;
            arrived.rows += run.rows;
            // The blocks arrive in their order, so all count as one piece.
            mergers[run.origin.part].add_run(run, 0);
        }
        for merger in mergers {
            let (runs, overwrites) = merger.finish()?;
            arrived.runs.append(runs);
            arrived.overwrites.add(&overwrites);
        }
        Ok(arrived)
    }
}

#[derive(Default)]
struct Arrived {
    runs: Runs,
    overwrites: Overwrites,
    /// How many rows the blocks had, before any were merged.
    rows: usize,
}
