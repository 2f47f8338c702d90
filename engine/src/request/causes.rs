//! Why a request takes a slower way than it might, and the words in which it says so.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::post::Inexact;
use crate::report::Message;

/// Why a request runs on the driver alone although there is a cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum DriverCause {
    Enriches,
    ChangesThePast,
    Publishes,
    ReplacesStaging,
    KeepsState,
    KeepsHistory,
    SortsRecords,
    TriesFileOrders,
    FileNameNotUtf8,
    ReadsDatabase,
    ReadsDeltaTable,
    ReadsChanges,
    ReadsView,
    ReadsEarlierVersion,
    RetriesStack,
}

/// Why a load from stores cannot just take their changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum RecomputeCause {
    /// Another load from a store has run before this one, and comes after it.
    OrderChanged,
    /// The store's enrichments were applied in format 1, which did not keep what they started from.
    EnrichedInFormat1,
    /// The results are from format 1, whose rules have let NULLs pass that these do not.
    NullsInFormat1,
    SourceHasLost,
    ModeIsFull,
    ModeOrSourceChanged,
    /// The rules, a parameter, the date or a looked-up field, as the basis names it.
    BasisChanged(String),
    /// The store of this name, which it reads or looks up.
    SourceRestarted(String),
    /// The Delta table of this name.
    SourceRestored(String),
    NoChangeFeed(String),
    /// The feed of the Delta table of this name does not lead to as many rows as that has.
    FeedIsShort(String),
    /// Its rules or its view need the rows of a Delta table in an order.
    SortsDeltaTable,
    /// Its `state` decides what it looks up, or which keys it posts.
    StateDecides,
    HasScope,
    ReadsSlice,
    ReadsRequest,
    ReadsNow,
    LooksUpTarget,
    IsStaging,
    IsTimeDependent,
    SourceReordered,
    HasRecordModes,
    SortsRecordModes,
    /// Those of the store of this name.
    ChangesVacuumed(String),
    TooManyChanges,
    /// Following the changes has failed, perhaps for a bad record, which a recomputation can name.
    NotFollowed,
    RecordModesMayDelete,
    /// What posting has found.
    Inexact(Inexact),
}

impl DriverCause {
    pub fn message(self) -> Message {
        let why = match self {
            DriverCause::ChangesThePast => "it withdraws or deletes",
            DriverCause::Enriches => "it enriches",
            DriverCause::Publishes => "it publishes",
            DriverCause::ReplacesStaging => "it replaces rows of a staging store",
            DriverCause::KeepsState => "its rules keep `state` from one record to the next",
            DriverCause::KeepsHistory => "it keeps `history`",
            DriverCause::SortsRecords => "it sorts its records by `order`",
            DriverCause::TriesFileOrders => {
                "the names of its files do not tell their order, and its source has no `file_order`"
            }
            DriverCause::FileNameNotUtf8 => "the name of a file is not UTF-8",
            DriverCause::ReadsDatabase => "it reads a database",
            DriverCause::ReadsDeltaTable => "it reads a Delta table",
            DriverCause::ReadsChanges => "it takes only the changes of stores",
            DriverCause::ReadsView => "it reads a view",
            DriverCause::ReadsEarlierVersion => "it reads a store as it was earlier",
            DriverCause::RetriesStack => "it retries an error stack",
        };
        ran_on_driver(why)
    }
}

pub(super) fn ran_on_driver(why: impl fmt::Display) -> Message {
    Message::warning(format!("it ran on the driver alone, because {why}"))
}

/// It completes the sentence "The target is recomputed, because …".
impl fmt::Display for RecomputeCause {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        use RecomputeCause::*;
        out.write_str(match self {
            BasisChanged(what) => return write!(out, "{what} changed"),
            SourceRestarted(source) => return write!(out, "`{source}` has been started anew"),
            SourceRestored(table) => return write!(out, "`{table}` has been restored"),
            NoChangeFeed(table) => return write!(out, "`{table}` has no change feed"),
            FeedIsShort(table) => {
                return write!(
                    out,
                    "the change feed of `{table}` does not add up to its rows"
                );
            }
            SortsDeltaTable => "it needs the rows of a Delta table in an order",
            ChangesVacuumed(store) => {
                return write!(out, "a vacuum has freed the changes of `{store}`");
            }
            EnrichedInFormat1 => "it was enriched by an earlier release",
            NullsInFormat1 => "an earlier release has let NULLs pass that now mean something else",
            SourceHasLost => "a field that it reads may have lost a number since",
            OrderChanged => "a load that comes after this one has run before it",
            ModeIsFull => "its mode is full",
            ModeOrSourceChanged => "the load's mode or source has changed",
            StateDecides => "its `state` decides which rows a change affects",
            HasScope => "it is a snapshot with a `scope`",
            ReadsSlice => "its view enriches from a scenario and period",
            NotFollowed => "the rows that have changed could not be computed on their own",
            ReadsRequest => "its rules read REQUEST()",
            ReadsNow => "its rules read NOW()",
            LooksUpTarget => "it reads or looks up its own target",
            IsStaging => "it is a staging store",
            IsTimeDependent => "it is time-dependent",
            SourceReordered => "the order of the source's rows has changed",
            HasRecordModes => "its record modes may delete what other loads have posted",
            SortsRecordModes => "its `order` may put new record modes before earlier ones",
            TooManyChanges => "that is quicker where so many rows are affected",
            RecordModesMayDelete => {
                "record modes may have deleted results that are to be taken back"
            }
            Inexact(self::Inexact::AlreadyGone) => {
                "results that are to be taken back are no longer in the target"
            }
            Inexact(self::Inexact::SharedRow) => "several records may overwrite one row",
        })
    }
}
