//! Functions that look beyond their arguments: to stores, to the record's fate, and to the running
//! load. The checker builds their expressions, because they need more than a kernel.

use super::Body::Built;
use super::Function;
use crate::check::{Checker, Site};
use crate::program::{Expr, Fate, Given};
use crate::value::Type;

pub(super) const LOOKUPS: &[Function] = &[
    Function {
        signatures: &["LOOKUP(field: store.field, key?: any, …) -> the type of the field"],
        summary: "A field of the store's row with this key, or NULL where there is none. For time-dependent data a \
                  date follows the key. A miss rejects no record by itself, so an unmapped account would be booked \
                  under a blank. For a mapping, use a `read` rule with `missing = \"reject\"`, or give the target's \
                  field `required = true`. The examples have a store `plants` with one row: plant `0010` in Kiel.",
        examples: &[
            ("LOOKUP(plants.city, 10)", "Kiel"),
            ("LOOKUP(plants.city, 77)", "NULL"),
        ],
        body: Built(|checker, site| checker.lookup_call(site)),
    },
    Function {
        signatures: &["EXISTS(store: store, key?: any, …) -> boolean"],
        summary: "Whether the store has a row with this key. For time-dependent data a date follows the key.",
        examples: &[
            ("EXISTS(plants, '0010')", "true"),
            ("EXISTS(plants, NULL)", "false"),
        ],
        body: Built(|checker, site| checker.exists_call(site)),
    },
];

pub(super) const CONTROL: &[Function] = &[
    Function {
        signatures: &["SKIP_RECORD()"],
        summary: "`skip` from inside a formula.",
        examples: &[("IF(1 = 2, SKIP_RECORD(), 5)", "5")],
        body: Built(|checker, site| stop(checker, site, Fate::Skipped, "")),
    },
    Function {
        signatures: &["SKIP_RECORD_AS_ERROR(why?: any)"],
        summary: "`reject` from inside a formula.",
        examples: &[("IF(-1 < 0, SKIP_RECORD_AS_ERROR(), 5)", "ERROR")],
        body: Built(|checker, site| stop(checker, site, Fate::Rejected, "SKIP_RECORD_AS_ERROR()")),
    },
    Function {
        signatures: &["ABORT_PACKAGE(why?: any)"],
        summary: "`abort` from inside a formula. It fails the whole request.",
        examples: &[("TRY(ABORT_PACKAGE())", "ERROR")],
        body: Built(|checker, site| stop(checker, site, Fate::Aborted, "ABORT_PACKAGE()")),
    },
];

pub(super) const FUNCTIONS: &[Function] = &[
    Function {
        signatures: &["GROUP_NAME() -> text"],
        summary: "The name of the rule group that is making the record, in a rule or the end routine.",
        examples: &[("GROUP_NAME()", "ERROR")],
        body: Built(|checker, site| checker.group_name(site.span)),
    },
    Function {
        signatures: &["SOURCE_FILE() -> text"],
        summary: "The path of the record's file, relative to the project's folder, or NULL if it has none.",
        examples: &[("SOURCE_FILE()", "NULL")],
        body: Built(|checker, site| Ok(checker.given(Given::File, Type::Text, site.span))),
    },
    Function {
        signatures: &["SOURCE_SHEET() -> text"],
        summary: "The name of the record's sheet, or NULL if it is not from a workbook.",
        examples: &[("SOURCE_SHEET()", "NULL")],
        body: Built(|checker, site| Ok(checker.given(Given::Sheet, Type::Text, site.span))),
    },
    Function {
        signatures: &["SOURCE_LINE() -> integer"],
        summary: "The line on which the record starts in its file, counting the header, or NULL if it has no file.",
        examples: &[("SOURCE_LINE()", "NULL")],
        body: Built(|checker, site| Ok(checker.source_line(site.span))),
    },
    Function {
        signatures: &["REQUEST() -> integer"],
        summary: "The number of the running request, or NULL outside a load.",
        examples: &[("REQUEST()", "NULL")],
        body: Built(|checker, site| Ok(checker.given(Given::Request, Type::Integer, site.span))),
    },
];

/// Ends the record with the call's argument as its message, or with the default if there is none.
fn stop(checker: &mut Checker, mut site: Site, fate: Fate, default_message: &str) -> super::Built {
    let message = site
        .arguments
        .pop()
        .unwrap_or_else(|| Expr::text(default_message, site.span));
    Ok(checker.stop(fate, message))
}
