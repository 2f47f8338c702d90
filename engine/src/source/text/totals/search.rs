//! Goes through a file for nothing but its totals, once something has shown that it may have any.
//!
//! The first thread that needs the answer searches, and the others wait for it. Since a search
//! starts at the top of the file, a task that reads only a part of it gets the same answer.

use std::sync::{LazyLock, OnceLock};

use super::unmarked::{Suspicion, Watch};
use super::{Ledger, Purpose, Unmarked, WrongTotal, tally};
use crate::error::{Error, Result};
use crate::source::text::block::{Block, OVERLAP_BYTES};
use crate::source::text::layout::Ending;
use crate::source::text::rows::Rows;
use crate::source::text::sieve::sift;
use crate::source::text::{Cells, Layout, Position};

static NONE_FOUND: LazyLock<Unmarked> = LazyLock::new(Unmarked::default);

/// What the searches of a file have found.
#[derive(Default)]
pub(in crate::source::text) struct Searches {
    refusal: OnceLock<Result<()>>,
    has_bare_subtotals: OnceLock<bool>,
    watch: OnceLock<Watch>,
    /// These two are of all the sheets of a workbook, in the first.
    suspicion: OnceLock<Suspicion>,
    unmarked: OnceLock<Result<Unmarked>>,
}

/// What a file has of totals without marks, as far as these of its rows need to know. It is gone
/// through if its ends or the rows give reason to. `first` is its first sheet, and `sheets` gives
/// them all.
pub(in crate::source::text) fn unmarked<'a>(
    first: &'a Layout,
    rows: &Rows,
    sheets: impl Fn() -> Vec<&'a Layout>,
) -> Result<&'a Unmarked> {
    let Rows { layout, cells, .. } = *rows;
    let searches = &first.searches;
    let suspicion = *(searches.suspicion).get_or_init(|| Suspicion::of(&sheets(), cells));
    let watch = || (layout.searches.watch).get_or_init(|| Watch::of(layout, cells));
    if !suspicion.is_raised() && !watch().sees_possible_total(rows) {
        return Ok(&NONE_FOUND);
    }
    let found = (searches.unmarked).get_or_init(|| Unmarked::find(&sheets(), cells, suspicion));
    let found = found.as_ref().map_err(Error::clone)?;
    if !suspicion.is_raised() {
        watch().check_sees_all(found, cells)?;
    }
    Ok(found)
}

/// Fails if the file has a total. `may_have_marked` is whether it must be added up to tell.
pub(in crate::source::text) fn refuse_totals(
    layout: &Layout,
    cells: &Cells,
    unmarked: &Unmarked,
    may_have_marked: bool,
) -> Result<()> {
    let of_unmarked = unmarked.failure.as_ref().or(unmarked.refusal.as_ref());
    if !may_have_marked && of_unmarked.is_none() {
        return Ok(());
    }
    let of_marked = layout.searches.refusal.get_or_init(|| {
        let verdicts = search(layout, cells, Purpose::Refuse)?;
        verdicts.plain.and(verdicts.with_bare_subtotals)
    });
    match (of_marked, of_unmarked) {
        (Ok(()), None) => Ok(()),
        // The rows without marks may be why a total does not add up.
        (Err(error), Some(_)) if error.detail::<WrongTotal>().is_none() => Err(error.clone()),
        (_, Some(error)) | (Err(error), None) => Err(error.clone()),
    }
}

/// Whether a file would be refused for a row with a mark, or cannot be read to tell.
pub(crate) fn has_marked_total(layout: &Layout, cells: &Cells) -> bool {
    refuse_totals(layout, cells, &NONE_FOUND, true).is_err()
}

/// Whether rows that only lack a label must be tried as subtotals. That is so if the file's last row
/// has no label either, and does not add up otherwise.
pub(in crate::source::text) fn has_bare_subtotals(layout: &Layout, cells: &Cells) -> bool {
    let needs_them = || {
        let verdicts = search(layout, cells, Purpose::Skip);
        verdicts.is_ok_and(|it| it.plain.is_err() && it.with_bare_subtotals.is_ok())
    };
    matches!(layout.landmarks.ending, Ending::Unlabelled(_))
        && *layout.searches.has_bare_subtotals.get_or_init(needs_them)
}

/// What two ledgers make of a file. Subtotals without marks would keep its last row from being the
/// sum of all others, so one of them tries the rows that only lack a label as subtotals.
struct Verdicts {
    plain: Result<()>,
    with_bare_subtotals: Result<()>,
}

/// Goes through the file once for both ledgers.
fn search(layout: &Layout, cells: &Cells, purpose: Purpose) -> Result<Verdicts> {
    let may_end_with_total = !matches!(layout.landmarks.ending, Ending::Record);
    let mut ledgers = [false, true].map(|tries_bare| Ok(Ledger::new(layout, purpose, tries_bare)));
    for_each_block(
        layout,
        cells,
        layout.first_record(),
        layout.data.end,
        |rows| {
            let entries = tally(rows, may_end_with_total, &[]);
            for outcome in &mut ledgers {
                if let Ok(ledger) = outcome
                    && let Err(error) = ledger.take(&entries)
                {
                    *outcome = Err(error);
                }
            }
            purpose == Purpose::Skip || ledgers[0].is_ok()
        },
    )?;
    let [plain, with_bare_subtotals] = ledgers.map(|ledger| ledger?.finish());
    Ok(Verdicts {
        plain,
        with_bare_subtotals,
    })
}

/// Gives `visit` the rows that start between these places, until it returns false.
pub(super) fn for_each_block(
    layout: &Layout,
    cells: &Cells,
    mut position: Position,
    end: u64,
    mut visit: impl FnMut(&Rows) -> bool,
) -> Result<()> {
    let mut block = Block::default();
    while position.byte < end {
        let block_end = end.min(position.byte + layout.block_bytes());
        block.fill(layout, position.byte..block_end + OVERLAP_BYTES)?;
        block.drop_footer(layout);
        let cut = block.cut_for_certain(layout, position, block_end)?;
        let first_line = position.line;
        position.byte += cut.byte_count() as u64;
        position.line += block.line_count();
        let mut rows = block.rows(layout, cells, cut, first_line)?;
        sift(&mut rows)?;
        if !visit(&rows) {
            break;
        }
    }
    Ok(())
}
