//! Reads the whole source for a trace, with `state` as a request would have it.
//!
//! A record that goes to the error stack leaves no `state`, but it is rejected only after it has
//! set some. So, as in a request, the source is read again until the rejected records are just
//! those that were undone.

use std::collections::BTreeSet;

use rulefold_rules::machine::{Context, Outcome, Records, RejectionCause, Sink};
use rulefold_rules::model::{Dataset, Mode, OnError, SourceId};
use rulefold_rules::program::{Input, Program};

use super::Tracer;
use super::choice::{Choice, WatchedPackage};
use crate::dataset::RecordOrder;
use crate::error::Result;
use crate::request::{state_after, stretches_of_files};
use crate::rows::{
    EarlierState, Package, PlaceCounter, RecordPlace, RowStream, Scan, StateShards, Worker,
};
use crate::runtime::Event;
use crate::source::OpenFiles;
use crate::source::text::Wanted;
use crate::view::Reader;

/// Takes the visited package through the program, with the records at these places watched.
pub(super) type RunProgram<'a> = &'a mut dyn FnMut(&[usize], Sink) -> Outcome;

/// Adds what a package holds to a thread's findings. It is told the place of the package's first
/// record.
type VisitPackage<'a, T> =
    &'a (dyn Fn(&mut T, RecordPlace, &dyn Package, RunProgram) -> Result<()> + Sync + 'a);

/// One thread of [`Tracer::scan`].
struct Visitor<'a, T> {
    findings: T,
    /// How many pieces the inputs before this one have had.
    pieces_before: usize,
    places: PlaceCounter,
    visit: VisitPackage<'a, T>,
    /// The records that leave no `state`.
    undone: &'a BTreeSet<RecordPlace>,
    /// Whether the records that the rules reject are noted.
    notes_rejections: bool,
    rejected: Vec<RecordPlace>,
}

impl<T: Send> Worker for Visitor<'_, T> {
    fn take(
        &mut self,
        piece: usize,
        package: &dyn Package,
        run: &mut dyn FnMut(&dyn Records, Sink) -> Outcome,
    ) -> Result<bool> {
        let first = self
            .places
            .advance(self.pieces_before + piece, package.count());
        let places = self.undone.range(first..first.plus(package.count()));
        let undone: Vec<usize> = places.map(|place| place.record - first.record).collect();
        let mut run_undoing = |records: &[usize], sink: Sink| {
            let watched = WatchedPackage {
                package,
                records,
                undone: &undone,
            };
            let outcome = run(&watched, sink);
            for rejection in &outcome.rejections {
                if self.notes_rejections && rejection.cause == RejectionCause::Rules {
                    self.rejected.push(first.plus(rejection.record));
                }
            }
            outcome
        };
        (self.visit)(&mut self.findings, first, package, &mut run_undoing)?;
        Ok(true)
    }
}

/// What one reading of the source has found.
struct Pass<T> {
    /// One for each thread and input.
    findings: Vec<T>,
    /// The records that rules with `state` have rejected.
    rejected: BTreeSet<RecordPlace>,
}

impl Tracer<'_> {
    /// The context in which the warehouse's next request would run a program.
    pub(super) fn context(&self, program: &Program) -> Result<Context> {
        let requests = crate::warehouse::requests(&self.workspace.tables)?;
        let next_request = requests.last().map_or(1, |last| last.request + 1);
        self.catalog.context(program, Some(next_request))
    }

    /// Gives every package of the source to `visit`, and returns each thread's findings. The
    /// packages have the fields that the program or the choice reads.
    pub(super) fn scan<T: Default + Send>(
        &self,
        program: &Program,
        choice: &Choice,
        visit: VisitPackage<T>,
    ) -> Result<Vec<T>> {
        let tolerated = match self.load.on_error {
            OnError::Fail => 0,
            OnError::Stack { max_errors } => usize::try_from(max_errors).unwrap_or(usize::MAX),
        };
        let mut undone = BTreeSet::new();
        loop {
            let pass = self.pass(program, choice, visit, &undone)?;
            // A request gets no further than the record that is one too many.
            let stacked: BTreeSet<_> = pass.rejected.into_iter().take(tolerated).collect();
            if stacked == undone {
                return Ok(pass.findings);
            }
            undone = stacked;
        }
    }

    fn pass<T: Default + Send>(
        &self,
        program: &Program,
        choice: &Choice,
        visit: VisitPackage<T>,
        undone: &BTreeSet<RecordPlace>,
    ) -> Result<Pass<T>> {
        let context = self.context(program)?;
        let fields: Vec<usize> = program
            .inputs
            .iter()
            .map(|input| input.field)
            .filter(|&field| field != Input::IS_WATCHED)
            .chain(choice.fields())
            .collect();
        let runtime = &self.workspace.runtime;
        let mut pass = Pass {
            findings: Vec::new(),
            rejected: BTreeSet::new(),
        };
        let notes_rejections = !program.states.is_empty();
        let mut pieces_before = 0;
        let keeps_written = true;
        let order = RecordOrder::of(&self.catalog, self.id, &fields, keeps_written)?;
        let mut scan_input = |input: &dyn RowStream, earlier: Option<&EarlierState>| {
            let sorted = order
                .as_ref()
                .map(|order| order.sort(runtime, input))
                .transpose()?;
            let input: &dyn RowStream = match &sorted {
                Some(sorted) => sorted,
                None => input,
            };
            let scan = Scan {
                runtime,
                input,
                program,
                context: &context,
                progress: &|_| {},
                closing: &|_| {},
            };
            let states = StateShards::new(program, &runtime.budget, earlier);
            let visitors = scan.run_with(&states, || Visitor {
                findings: T::default(),
                pieces_before,
                places: PlaceCounter::default(),
                visit,
                undone,
                notes_rejections,
                rejected: Vec::new(),
            })?;
            pieces_before += input.weights().len();
            for visitor in visitors {
                pass.findings.push(visitor.findings);
                pass.rejected.extend(visitor.rejected);
            }
            Ok(())
        };
        let Some(source) = self.source_with_state() else {
            let reader = Reader::new(&self.catalog, None);
            reader.read(self.load.source, &fields, |input| scan_input(input, None))?;
            return Ok(pass);
        };
        let definition = &self.workspace.model().sources[source];
        for stretch in stretches_of_files(&self.catalog, self.id, source)? {
            let open = OpenFiles::new(definition, &stretch.files, &Wanted::of_source(definition))?;
            let earlier = self.state_after(stretch.deliveries_before);
            scan_input(
                &open.input(&fields, runtime.tuning.block_bytes),
                earlier.as_ref(),
            )?;
        }
        Ok(pass)
    }

    /// The source, if it has files whose `state` goes on from the deliveries before them.
    fn source_with_state(&self) -> Option<SourceId> {
        let Dataset::Source(source) = self.load.source else {
            return None;
        };
        let has_files = self
            .workspace
            .sources
            .database(&self.workspace.model().sources[source])
            .is_none();
        let keeps_state = !self.traced_plan.program.states.is_empty();
        (has_files
            && keeps_state
            && !self.catalog.is_delta_table(source)
            && self.load.mode != Mode::Snapshot)
            .then_some(source)
    }

    /// `None` if what is stored does not fit the rules, which may be the very ones that are being tried out.
    fn state_after(&self, deliveries: usize) -> Option<EarlierState> {
        match state_after(&self.catalog, self.id, deliveries) {
            Ok(state) => Some(state),
            Err(error) => {
                let warning = format!("the trace starts afresh: {error}");
                self.workspace.runtime.tell(Event::Warning(&warning));
                None
            }
        }
    }
}
