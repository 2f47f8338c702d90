//! Takes one input through a transformation's rules, on all threads.
//!
//! Each thread has a `worker`, which runs the rules on the packages that it reads and hands the
//! target records to the merge. What they have found is added up as one [`Output`].

mod output;
mod rejections;
mod totals;
mod worker;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use rulefold_rules::check::Plan;
use rulefold_rules::machine::Context;
use rulefold_rules::model::Files;

pub(super) use self::output::Output;
pub(crate) use self::output::SHOWN_REJECTIONS;
pub(super) use self::rejections::Rejected;
use self::totals::ContributionTotals;
use self::worker::{Shared, TransformWorker};
use super::plan::{OwnTarget, Part, Placement, RequestPlan, Selection, SourceRecords};
use super::stack::HeldKeys;
use crate::dataset::{Catalog, RecordOrder};
use crate::error::Result;
use crate::merge::{MergeLayout, MergeOptions, Merger, Weight};
use crate::post::scope_values;
use crate::rows::{EarlierState, KeySet, Pager, RowStream, Scan, StateShards};
use crate::runtime::{Event, Runtime};
use crate::source::OpenFiles;
use crate::source::text::Stretch;

/// All records of a block may be bad, and each then takes twenty times its size until the block is
/// done. So below this memory limit, a load with an error stack reads text in smaller blocks.
const MEMORY_FOR_FULL_BLOCKS: usize = 512 << 20;
const SMALL_BLOCK_BYTES: u64 = 64 << 10;

/// A transformation with its lookup tables loaded, ready for any number of inputs.
pub(crate) struct Transform<'a> {
    runtime: &'a Runtime,
    rules: &'a Plan,
    context: Context,
    layout: &'a MergeLayout<'a>,
    merge: MergeOptions,
    /// How many rejections the request can bear.
    tolerated: u64,
    stacking: Option<Stacking>,
    /// `None` is the usual size.
    block_bytes: Option<u64>,
    /// The fields whose values a snapshot replaces.
    scope: &'a [usize],
    offset: Offset,
    /// `None` for rules that belong to no request.
    part: Option<&'a Part>,
    earlier_state: Option<&'a EarlierState>,
    order: Option<RecordOrder>,
    /// If present, the results with any other key are dropped.
    only_keys: Option<&'a KeySet>,
}

/// What is needed to put records on an error stack.
struct Stacking {
    field_names: Vec<String>,
    /// For the program that reads semantic keys.
    key_context: Context,
}

/// For a task that reads one split of the input: the numbers of its first piece and its first file.
#[derive(Clone, Copy, Default)]
pub(super) struct Offset {
    pub piece: usize,
    pub file: usize,
}

/// How the records of one part of a request are merged.
pub(super) fn merge_options(catalog: &Catalog, plan: &RequestPlan, part: usize) -> MergeOptions {
    let load = &catalog.model().transformations[plan.parts[part].load];
    MergeOptions {
        part,
        weight: plan.parts[part].weight(),
        keeps_records: plan.parts[part].refuses_duplicates,
        keeps_files: load.files == Some(Files::Latest),
    }
}

impl<'a> Transform<'a> {
    /// For the part at this place in a request's plan. This loads the stores that its rules look up.
    pub(super) fn of_part(
        catalog: &Catalog<'a>,
        plan: &'a RequestPlan,
        place: usize,
        layout: &'a MergeLayout,
    ) -> Result<Transform<'a>> {
        let part = &plan.parts[place];
        let catalog = &catalog.with_context(&part.taken_with)?;
        let load = &catalog.model().transformations[part.load];
        let rules = &catalog.workspace.definition.plans[part.load];
        let looked_up = match part.own_target {
            OwnTarget::AsStored => catalog,
            OwnTarget::Empty => {
                &catalog.with_table(plan.target, catalog.table(plan.target)?.at(0)?)
            }
        };
        let runtime = catalog.runtime();
        let mut block_bytes = runtime.tuning.block_bytes;
        // All executors of a cluster must cut a file alike, whatever memory each has.
        if part.stack.has_stack
            && plan.placement == Placement::ThisProcess
            && runtime.budget.limit < MEMORY_FOR_FULL_BLOCKS
        {
            block_bytes = block_bytes.or(Some(SMALL_BLOCK_BYTES));
        }
        let mut stacking = None;
        if part.stack.has_stack {
            let (_, fields) = catalog.model().describe(load.source);
            stacking = Some(Stacking {
                field_names: fields.keys().cloned().collect(),
                key_context: looked_up.context(&rules.semantic_key.program, None)?,
            });
        }
        let mut transform = Transform {
            order: None,
            runtime,
            block_bytes,
            rules,
            context: looked_up.context(&rules.program, Some(part.request))?,
            part: Some(part),
            earlier_state: None,
            only_keys: None,
            layout,
            merge: merge_options(catalog, plan, place),
            tolerated: part.stack.tolerated,
            stacking,
            scope: &load.scope,
            offset: Offset::default(),
        };
        // Stacked records come sorted, since each must be found again by its place in the input.
        if !matches!(part.input, Selection::Source(_, SourceRecords::Stacked(_))) {
            let fields = transform.fields();
            transform.order = RecordOrder::of(catalog, part.load, &fields, part.stack.has_stack)?;
        }
        Ok(transform)
    }

    /// For rules that belong to no request, and tolerate no bad record.
    pub fn plain(
        catalog: &Catalog<'a>,
        rules: &'a Plan,
        layout: &'a MergeLayout,
    ) -> Result<Transform<'a>> {
        Ok(Transform {
            runtime: catalog.runtime(),
            rules,
            context: catalog.context(&rules.program, None)?,
            layout,
            merge: MergeOptions {
                part: 0,
                weight: Weight::Pinned,
                keeps_records: false,
                keeps_files: false,
            },
            tolerated: 0,
            stacking: None,
            block_bytes: catalog.runtime().tuning.block_bytes,
            scope: &[],
            part: None,
            order: None,
            earlier_state: None,
            only_keys: None,
            offset: Offset::default(),
        })
    }

    pub(super) fn starting_at(self, offset: Offset) -> Transform<'a> {
        Transform { offset, ..self }
    }

    pub(super) fn going_on_from(self, earlier_state: Option<&'a EarlierState>) -> Transform<'a> {
        Transform {
            earlier_state,
            ..self
        }
    }

    pub(super) fn keeping_only(self, only_keys: Option<&'a KeySet>) -> Transform<'a> {
        Transform { only_keys, ..self }
    }

    /// The source's fields that must be read. A stacked record keeps all of them.
    pub fn fields(&self) -> Vec<usize> {
        match &self.stacking {
            Some(stacking) => (0..stacking.field_names.len()).collect(),
            None => self
                .rules
                .program
                .inputs
                .iter()
                .map(|input| input.field)
                .collect(),
        }
    }

    /// As [`Transform::run`] for a stretch of some files, and also takes their fingerprints.
    pub(super) fn run_on_files(
        &self,
        files: &OpenFiles,
        stretch: &Stretch,
        held: &HeldKeys,
    ) -> Result<Output> {
        let input = files.input_within(&self.fields(), self.block_bytes, stretch);
        let mut output = self.run(&input, held)?;
        if !output.has_failed(self.tolerated) {
            output.chunk_hashes = (self.offset.file..).zip(input.chunks()?).collect();
        }
        // Only the task that reads a file's start tells of its layout.
        if stretch.bytes.start == 0 {
            output.file_warnings = files.warnings().cloned().collect();
        }
        output.crossing = input.into_crossing();
        Ok(output)
    }

    pub fn run(&self, input: &dyn RowStream, held: &HeldKeys) -> Result<Output> {
        let Some(order) = &self.order else {
            return self.run_in_order(input, held);
        };
        let sorted = order.sort(self.runtime, input)?;
        Ok(Output {
            file_records: sorted.file_records.clone(),
            ..self.run_in_order(&sorted, held)?
        })
    }

    fn run_in_order(&self, input: &dyn RowStream, held: &HeldKeys) -> Result<Output> {
        let program = &self.rules.program;
        let merger = Merger::new(self.layout, self.merge, &self.runtime.budget);
        let totals = ContributionTotals::new(&merger, program, self.part);
        let has_failed = AtomicBool::new(false);
        let shared = Shared {
            transform: self,
            held,
            merger: &merger,
            totals: totals.as_ref(),
            has_failed: &has_failed,
            pager: &Pager::new(self.runtime),
        };
        let scan = Scan {
            runtime: self.runtime,
            input,
            program,
            context: &self.context,
            progress: &|share| self.runtime.tell(Event::Progress(share)),
            closing: &|_| {},
        };
        let mut output = Output::default();
        let states = StateShards::new(program, &self.runtime.budget, self.earlier_state);
        for worker in scan.run_with(&states, || TransformWorker::new(shared))? {
            output.add(worker.into_output());
        }
        if self.part.is_some_and(Part::leaves_state) {
            output.state = states.into_touched();
        }

        let began = Instant::now();
        if let Some(totals) = totals
            && !has_failed.load(Relaxed)
        {
            totals.finish();
        }

        (output.runs, output.overwrites) = merger.finish()?;
        output.times.merging += began.elapsed() * rayon::current_num_threads() as u32;
        output.scope_values = scope_values(&output.runs, self.scope)?;
        Ok(output)
    }
}
