//! Refuses a view over files whose names do not tell their order, where that order changes a row.
//!
//! A view's steps mix the records of its files, so the result does not show which file has won. The
//! view therefore runs again with the files in other orders, and must give the same rows.

use std::collections::BTreeSet;

use rulefold_rules::model::{Kind, SourceId, ViewId};

use super::Running;
use super::copies::files_of;
use crate::dataset::Catalog;
use crate::error::{Error, Result};
use crate::post::digest_of_results;
use crate::request::order::need_beyond_keys;
use crate::request::plan::{EnrichmentRun, Part};
use crate::request::planner::{ordered_stretches, refusal_of_untold_order};
use crate::request::transform::Output;
use crate::rows::Digest;
use crate::source::SourceFile;
use crate::view::Reader;

/// Another order of one source's files, which their names allow as well.
struct OtherOrder<'a> {
    /// It has the files in that order.
    catalog: Catalog<'a>,
    refusal: String,
}

impl<'a> Running<'a> {
    /// `output` is what `run` has made of the files in `catalog`, which has pinned them.
    pub(super) fn check_order_in_view(
        &self,
        part: &Part,
        view: ViewId,
        catalog: &Catalog<'a>,
        output: &Output,
        run: impl Fn(&Catalog<'a>) -> Result<Output>,
    ) -> Result<()> {
        let definition = &catalog.workspace.definition;
        let others = other_orders(catalog, &definition.view(view).needs.sources)?;
        // A run that is made again has been checked when it was new.
        if others.is_empty() || part.earlier_input.is_some() {
            return Ok(());
        }
        let schema = self.layout.schema;
        let needs_order = need_beyond_keys(definition, part.load).is_some();
        let inputs = &definition.plans[part.load].program.inputs;
        let is_read = |field: usize| inputs.iter().any(|input| input.field == field);
        let goes_by_arrival = Reader::new(catalog, None).goes_by_arrival(view, &is_read);
        let may_differ_in_any_key = needs_order || goes_by_arrival;
        let overwrites = schema.kind != Kind::Staging && schema.is_ordered();
        if !may_differ_in_any_key && !overwrites {
            return Ok(());
        }
        let budget = &catalog.runtime().budget;
        let digest_of =
            |output: &Output| digest_of_results(&output.runs, self.layout, needs_order, budget);
        let by_name = digest_of(output)?;
        let has_repeated_keys = by_name.rows < output.counts.produced;
        if !may_differ_in_any_key && !has_repeated_keys {
            return Ok(());
        }
        check_same(by_name, &others, |catalog| digest_of(&run(catalog)?))
    }

    /// The same for the view that an enrichment reads.
    pub(super) fn check_order_in_enrichment(
        &self,
        run: &EnrichmentRun,
        catalog: &Catalog<'a>,
    ) -> Result<()> {
        let needs = &catalog.workspace.definition.enrichments[run.enrichment].needs;
        let others = other_orders(catalog, &needs.sources)?;
        if others.is_empty() {
            return Ok(());
        }
        let request = Some(self.record.request);
        let reader = Reader::new(catalog, request);
        let Some(source) = reader.source_that_goes_by_arrival(run.enrichment) else {
            return Ok(());
        };
        check_same(reader.digest(&source)?, &others, |catalog| {
            Reader::new(catalog, request).digest(&source)
        })
    }
}

fn check_same<'a>(
    by_name: Digest,
    others: &[OtherOrder<'a>],
    digest_of: impl Fn(&Catalog<'a>) -> Result<Digest>,
) -> Result<()> {
    for other in others {
        if digest_of(&other.catalog)? != by_name {
            return Err(Error::failed(&other.refusal));
        }
    }
    Ok(())
}

fn other_orders<'a>(
    catalog: &Catalog<'a>,
    sources: &BTreeSet<SourceId>,
) -> Result<Vec<OtherOrder<'a>>> {
    let mut others = Vec::new();
    for &source in sources {
        let settings = &catalog.model().sources[source];
        if settings.file_order.is_some() {
            continue;
        }
        let files = files_of(catalog, source)?;
        let Some(refusal) = refusal_of_untold_order(&settings.name.text, &files) else {
            continue;
        };
        for order in rearrangements(&files) {
            others.push(OtherOrder {
                catalog: catalog.with_pinned_files(source, order),
                refusal: refusal.clone(),
            });
        }
    }
    Ok(others)
}

/// Files whose names tell their order keep it. Backwards, each pair of the others changes places. The
/// order of their times is the likeliest, and may put a file last that is in the middle both ways.
fn rearrangements(files: &[SourceFile]) -> Vec<Vec<SourceFile>> {
    let by_name = ordered_stretches(files);
    let backwards: Vec<&[SourceFile]> = by_name.iter().copied().rev().collect();
    let mut by_time = by_name.clone();
    by_time.sort_by_key(|stretch| stretch.iter().map(|file| file.stamp.modified).max());
    let names = |order: &[&[SourceFile]]| -> Vec<String> {
        order.iter().map(|files| files[0].name.clone()).collect()
    };
    let mut orders = vec![backwards.concat()];
    if names(&by_time) != names(&by_name) && names(&by_time) != names(&backwards) {
        orders.push(by_time.concat());
    }
    orders
}
