//! Refuses a snapshot or a view of files whose names do not tell their order, where that order changes a row.
//!
//! All those files are one delivery, so its result does not show which of them has won. They are
//! therefore read again in other orders, and must give the same rows.

use std::collections::BTreeSet;

use rulefold_rules::model::{SourceId, ViewId};

use super::Running;
use super::copies::files_of;
use crate::dataset::Catalog;
use crate::error::{Error, Result};
use crate::post::{OrderOfResults, digest_of_results};
use crate::request::order::{need_beyond_keys, need_of_target};
use crate::request::plan::{EnrichmentRun, Part};
use crate::request::planner::{ordered_stretches, refusal_of_untold_order};
use crate::request::transform::Output;
use crate::rows::Digest;
use crate::source::SourceFile;
use crate::view::Reader;

/// To put each stretch of files last takes a run for each. So many are tried whatever their size.
const FEW_STRETCHES: usize = 4;

/// More than those are tried only within these limits.
const MOST_STRETCHES: usize = 100;
const MOST_BYTES_OF_ROTATIONS: u64 = 256 << 20;

/// Another order of one source's files, which their names allow as well.
struct OtherOrder {
    source: SourceId,
    files: Vec<SourceFile>,
    refusal: String,
    /// Whether it stands for more orders than can be tried, and so counts as giving other rows.
    is_beyond_trial: bool,
}

impl<'a> Running<'a> {
    /// For a part that takes these files as one delivery. `output` is what `run` has made of them.
    pub(super) fn check_order_of_files(
        &self,
        part: &Part,
        source: SourceId,
        files: &[SourceFile],
        output: &Output,
        run: impl Fn(&[SourceFile]) -> Result<Output>,
    ) -> Result<()> {
        let others = other_orders(self.catalog, source, files);
        if others.is_empty() || !self.may_go_by_order(part) {
            return Ok(());
        }
        let in_other_order = |other: &OtherOrder| run(&other.files);
        if output.counts.rejected == 0 {
            return self.check_results(part, output, false, &others, in_other_order);
        }
        // Records have waited behind the rejected ones, which they will not do in the other runs.
        self.check_results(part, &run(files)?, false, &others, in_other_order)
    }

    /// The same for a view. `catalog` has pinned the files that `output` is made of.
    pub(super) fn check_order_in_view(
        &self,
        part: &Part,
        view: ViewId,
        catalog: &Catalog<'a>,
        output: &Output,
        run: impl Fn(&Catalog<'a>) -> Result<Output>,
    ) -> Result<()> {
        let definition = &catalog.workspace.definition;
        let others = other_orders_of(catalog, &definition.view(view).needs.sources)?;
        if others.is_empty() {
            return Ok(());
        }
        let inputs = &definition.plans[part.load].program.inputs;
        let is_read = |field: usize| inputs.iter().any(|input| input.field == field);
        let goes_by_arrival = Reader::new(catalog, None).goes_by_arrival(view, &is_read);
        if !goes_by_arrival && !self.may_go_by_order(part) {
            return Ok(());
        }
        self.check_results(part, output, goes_by_arrival, &others, |other| {
            run(&other.in_catalog(catalog))
        })
    }

    /// The same for the view that an enrichment reads.
    pub(super) fn check_order_in_enrichment(
        &self,
        run: &EnrichmentRun,
        catalog: &Catalog<'a>,
    ) -> Result<()> {
        let needs = &catalog.workspace.definition.enrichments[run.enrichment].needs;
        let others = other_orders_of(catalog, &needs.sources)?;
        if others.is_empty() {
            return Ok(());
        }
        let request = Some(self.record.request);
        let quiet = &catalog.without_warnings();
        let reader = Reader::new(quiet, request);
        let Some(source) = reader.source_that_goes_by_arrival(run.enrichment) else {
            return Ok(());
        };
        check_same(reader.digest(&source)?, &others, |other| {
            Reader::new(&other.in_catalog(catalog), request).digest(&source)
        })
    }

    fn may_go_by_order(&self, part: &Part) -> bool {
        need_of_target(&self.catalog.workspace.definition, part.load).is_some()
    }

    fn check_results(
        &self,
        part: &Part,
        by_name: &Output,
        has_ordered_steps: bool,
        others: &[OtherOrder],
        run: impl Fn(&OtherOrder) -> Result<Output>,
    ) -> Result<()> {
        // A run that is made again has been checked when it was new.
        if part.earlier_input.is_some() {
            return Ok(());
        }
        let definition = &self.catalog.workspace.definition;
        let order = OrderOfResults {
            counts: need_beyond_keys(definition, part.load).is_some(),
            goes_by_day: definition.model.transformations[part.load]
                .history
                .is_some(),
        };
        let budget = &self.catalog.runtime().budget;
        let digest_of =
            |output: &Output| digest_of_results(&output.runs, self.layout, order, budget);
        let expected = digest_of(by_name)?;
        // The records of a key with a validity are not merged into one row.
        let may_repeat_keys =
            expected.rows < by_name.counts.produced || self.layout.schema.validity.is_some();
        if !has_ordered_steps && !order.counts && !may_repeat_keys {
            return Ok(());
        }
        check_same(expected, others, |other| digest_of(&run(other)?))
    }
}

impl OtherOrder {
    /// The first run has told the warnings.
    fn in_catalog<'a>(&self, catalog: &Catalog<'a>) -> Catalog<'a> {
        let reordered = catalog.with_pinned_files(self.source, self.files.clone());
        reordered.without_warnings()
    }
}

fn check_same(
    expected: Digest,
    others: &[OtherOrder],
    digest_of: impl Fn(&OtherOrder) -> Result<Digest>,
) -> Result<()> {
    for other in others {
        if other.is_beyond_trial || digest_of(other)? != expected {
            return Err(Error::failed(&other.refusal));
        }
    }
    Ok(())
}

fn other_orders_of(catalog: &Catalog, sources: &BTreeSet<SourceId>) -> Result<Vec<OtherOrder>> {
    let mut others = Vec::new();
    for &source in sources {
        others.extend(other_orders(catalog, source, &files_of(catalog, source)?));
    }
    Ok(others)
}

fn other_orders(catalog: &Catalog, source: SourceId, files: &[SourceFile]) -> Vec<OtherOrder> {
    let settings = &catalog.model().sources[source];
    if settings.file_order.is_some() {
        return Vec::new();
    }
    let Some(refusal) = refusal_of_untold_order(&settings.name.text, files) else {
        return Vec::new();
    };
    let stretches = ordered_stretches(files);
    if !can_be_tried(stretches.len(), files) {
        return vec![OtherOrder {
            source,
            files: Vec::new(),
            refusal: format!(
                "`{}` has too many or too large files to try each order, so it is assumed that {refusal}",
                settings.name
            ),
            is_beyond_trial: true,
        }];
    }
    let other_order = |places: Vec<usize>| OtherOrder {
        source,
        files: Vec::from_iter(places.iter().flat_map(|&place| stretches[place]).cloned()),
        refusal: refusal.clone(),
        is_beyond_trial: false,
    };
    rearrangements(&stretches)
        .into_iter()
        .map(other_order)
        .collect()
}

fn can_be_tried(stretches: usize, files: &[SourceFile]) -> bool {
    let bytes: u64 = files.iter().map(|file| file.stamp.size).sum();
    let is_small = bytes <= MOST_BYTES_OF_ROTATIONS / stretches as u64;
    stretches <= FEW_STRETCHES || (stretches <= MOST_STRETCHES && is_small)
}

/// Each is a list of the stretches' places. By their times they stand as `file_order = "arrival"` would
/// have them, and backwards each pair changes places. But a copy may have lost the files' times, and
/// only a rotation then puts one from the middle last.
fn rearrangements(stretches: &[&[SourceFile]]) -> BTreeSet<Vec<usize>> {
    let by_name = Vec::from_iter(0..stretches.len());
    let backwards = Vec::from_iter(by_name.iter().copied().rev());
    let mut by_time = by_name.clone();
    by_time.sort_by_key(|&place| stretches[place].iter().map(|it| it.stamp.modified).max());
    let mut orders = BTreeSet::from([backwards, by_time]);
    let rotation = |first: usize| [&by_name[first..], &by_name[..first]].concat();
    orders.extend((1..stretches.len()).map(rotation));
    orders.remove(&by_name);
    orders
}
