//! Every key of the project file, declared once. Reading a file, the suggestions for a misspelled
//! key and the JSON Schema all work from these declarations.

use self::Shape::*;
use super::JoinKind;
use crate::limits;

/// What the value of a key must look like.
#[derive(Clone, Copy)]
pub(super) enum Shape {
    Text,
    Boolean,
    /// A whole number within these inclusive bounds.
    Count {
        least: u64,
        most: u64,
    },
    /// A text, number, boolean or date.
    Constant,
    /// One of these words, in any letter case.
    OneOf(&'static [&'static str]),
    /// A list of texts. A single text counts as a list of one.
    Texts,
    /// A table of these keys.
    Table(&'static [Key]),
    /// A text, or a table of these keys.
    TextOr(&'static [Key]),
    /// A table whose keys the user chooses, and whose values have this shape.
    Map(&'static Shape),
    /// A text, or a table of texts whose keys the user chooses.
    TextOrMap,
    /// A list whose items have this shape.
    List(&'static Shape),
}

/// A key that a table may have.
pub(super) struct Key {
    pub name: &'static str,
    pub shape: Shape,
    pub required: bool,
    /// A sentence for users, which editors show, as does the message for a missing key.
    pub about: &'static str,
}

const fn count(least: u64, most: u64) -> Shape {
    Count { least, most }
}

const fn optional(name: &'static str, shape: Shape, about: &'static str) -> Key {
    Key {
        name,
        shape,
        required: false,
        about,
    }
}

const fn required(name: &'static str, shape: Shape, about: &'static str) -> Key {
    Key {
        name,
        shape,
        required: true,
        about,
    }
}

const DESCRIPTION: Key = optional("description", Text, "What this is, for people.");
const WAS: Key = optional("was", Text, "The name that this had before it was renamed.");
const LINE_COUNT: Shape = count(0, 1_000_000);

/// The top-level keys of a file.
pub(super) const FILE: &[Key] = &[
    optional("project", Table(PROJECT), "Settings of the whole project."),
    optional(
        "parameter",
        Map(&Table(PARAMETER)),
        "Values that formulas read as $NAME and that --set changes.",
    ),
    optional(
        "type",
        Map(&Table(FIELD)),
        "Field definitions to share (BW: InfoObjects).",
    ),
    optional("exit", Map(&Table(EXIT)), "Conversion exits of your own."),
    optional(
        "function",
        Map(&Table(FUNCTION)),
        "Functions for any formula.",
    ),
    optional("fiscal", Map(&Table(FISCAL)), "Fiscal year variants."),
    optional(
        "unit",
        Map(&Table(UNIT)),
        "Further units for UNIT_CONVERSION.",
    ),
    optional(
        "currency",
        Table(CURRENCY),
        "Where CONVERT_CURRENCY finds its rates.",
    ),
    optional(
        "source",
        Map(&Table(SOURCE)),
        "Files, or tables in PostgreSQL, to read.",
    ),
    optional("store", Map(&Table(STORE)), "Tables in the warehouse."),
    optional(
        "transformation",
        Map(&Table(TRANSFORMATION)),
        "Loads from a source, view or store into a store.",
    ),
    optional(
        "view",
        Map(&Table(VIEW)),
        "Named results of steps over a source, store or view, which are not stored.",
    ),
    optional(
        "enrichment",
        Map(&Table(ENRICHMENT)),
        "Fill the fields of a store from another dataset, in place.",
    ),
    optional(
        "publication",
        Map(&Table(PUBLICATION)),
        "Tables in PostgreSQL that are kept equal to a store.",
    ),
    optional(
        "control",
        Map(&Table(CONTROL)),
        "What must hold of a store's rows before a request is committed.",
    ),
    optional(
        "scenario",
        Map(&Table(SCENARIO)),
        "Planning scenarios, by which enrichments read and write one slice.",
    ),
];

const PROJECT: &[Key] = &[
    optional("name", Text, "The project's name."),
    optional("include", Texts, "Globs of more files with definitions."),
    optional(
        "warehouse",
        Text,
        "The folder of the stores, or an address such as s3://bucket/warehouse. \
         ${NAME} is a variable of the environment. \
         The default is `warehouse`.",
    ),
    optional(
        "time_zone",
        Text,
        "An IANA name such as Europe/Berlin. It decides the day of a timestamp and of TODAY(), \
         and is the zone of a timestamp that is written without an offset.",
    ),
    DESCRIPTION,
];

const PARAMETER: &[Key] = &[
    required("type", Text, "A field type."),
    optional("default", Constant, "The value without --set."),
    DESCRIPTION,
];

/// The keys of a field, and of a shared `[type]`.
const FIELD: &[Key] = &[
    required("type", Text, "A built-in type, or the name of a [type]."),
    optional(
        "exit",
        Text,
        "A conversion exit: alpha, matn1, upper, peri7, isola, invdt, or the name of an [exit].",
    ),
    optional(
        "unit",
        Text,
        "The field that holds this amount's currency or unit.",
    ),
    optional("required", Boolean, "With true, NULL is rejected."),
    optional(
        "aggregation",
        OneOf(&["overwrite", "sum", "min", "max"]),
        "In a store: how records of one key merge.",
    ),
    optional(
        "column",
        Text,
        "In a source: the column's name, if it is not the field's.",
    ),
    optional(
        "format",
        Text,
        "In a source: the date format, such as DD/MM/YYYY.",
    ),
    optional(
        "width",
        count(1, limits::BYTES as u64),
        "In a source of fixed width: the number of characters.",
    ),
    optional(
        "round",
        Boolean,
        "In a source: with true, a number with more places than the type has is rounded.",
    ),
    optional(
        "may_be_absent",
        Boolean,
        "In a source of JSON Lines: with true, the field is NULL in a file that never has its key.",
    ),
    optional(
        "was",
        Text,
        "In a store: the name that the field had before it was renamed.",
    ),
    DESCRIPTION,
];

const EXIT: &[Key] = &[
    required(
        "input",
        Text,
        "A formula over `value` that gives the stored spelling.",
    ),
    optional(
        "output",
        Text,
        "A formula over `value` that gives the external spelling.",
    ),
    DESCRIPTION,
];

const FUNCTION: &[Key] = &[
    optional(
        "parameters",
        Map(&Text),
        "The name and type of each parameter, in order.",
    ),
    required("returns", Text, "The type of the result."),
    required("body", Text, "A routine that returns the result."),
    DESCRIPTION,
];

const FISCAL: &[Key] = &[
    required(
        "first_month",
        count(1, 12),
        "The calendar month of period 1.",
    ),
    optional(
        "named_after",
        OneOf(&["start", "end"]),
        "Which calendar year gives the fiscal year its number.",
    ),
    DESCRIPTION,
];

const UNIT: &[Key] = &[
    required("base", Text, "The unit in which this one is measured."),
    required(
        "factor",
        Constant,
        "How many of the base make one of this unit.",
    ),
    DESCRIPTION,
];

const CURRENCY: &[Key] = &[
    required("rates", Text, "The master store of exchange rates."),
    optional(
        "reference",
        Text,
        "The currency that bridges two currencies without a rate of their own.",
    ),
    optional(
        "places",
        Text,
        "A store like SAP's TCURX, with the decimal places of each currency that has not two.",
    ),
    DESCRIPTION,
];

const ABOUT_URL: &str =
    "postgresql://user@host/database, in which ${NAME} is a variable of the environment.";

const PUBLICATION: &[Key] = &[
    required("store", Text, "The store to publish."),
    required("url", Text, ABOUT_URL),
    required(
        "table",
        Text,
        "The table to keep equal to it, perhaps as SCHEMA.TABLE.",
    ),
    DESCRIPTION,
];

const SOURCE: &[Key] = &[
    optional(
        "path",
        Text,
        "A file or a glob, relative to the project's folder or at an address such as s3://bucket/*.csv. \
         $NAME is a parameter, and ${NAME} a variable of the environment.",
    ),
    required("fields", Map(&TextOr(FIELD)), "The fields to read."),
    optional(
        "format",
        OneOf(&[
            "csv", "parquet", "xlsx", "xls", "xlsb", "ods", "jsonl", "fixed",
        ]),
        "The format, if the files' endings do not tell it.",
    ),
    optional(
        "delimiter",
        Text,
        "The separator. By default the header decides among , ; tab and |.",
    ),
    optional(
        "header",
        Boolean,
        "With false, columns are taken by position.",
    ),
    optional("skip_lines", LINE_COUNT, "Lines to drop from the start."),
    optional("skip_footer", LINE_COUNT, "Lines to drop from the end."),
    optional(
        "skip_matching",
        Texts,
        "Regular expressions. A line in which one is found is dropped.",
    ),
    optional(
        "totals",
        OneOf(&["skip", "keep"]),
        "Whether rows of totals are checked and dropped, or are records.",
    ),
    optional(
        "quote",
        Boolean,
        "With false, a quote is a character. With true, a quoted value may hold any lines.",
    ),
    optional(
        "short_rows",
        Boolean,
        "With true, a row may leave out its empty last cells.",
    ),
    optional(
        "trim",
        Boolean,
        "With false, values keep their outer blanks.",
    ),
    optional("null", Texts, "Texts that stand for NULL."),
    optional(
        "encoding",
        Text,
        "The character encoding, if it is not UTF-8.",
    ),
    optional("decimal", OneOf(&[".", ","]), "The decimal separator."),
    optional(
        "thousands",
        OneOf(&[",", ".", " ", "'", "’", "\u{a0}", "\u{202f}", "_"]),
        "The thousands separator.",
    ),
    optional(
        "credit",
        OneOf(&["negative", "positive"]),
        "The sign of an amount that ends in CR. One that ends in DR has the other.",
    ),
    optional(
        "percent",
        OneOf(&["fraction", "points"]),
        "Whether 19% is 0.19 or 19.",
    ),
    optional(
        "date_format",
        Text,
        "The format of every date field, such as DD/MM/YYYY.",
    ),
    optional(
        "sheet",
        Text,
        "A workbook's sheet, or a glob of several. The default is the visible one that has the header.",
    ),
    optional(
        "on_change",
        OneOf(&["replace", "add"]),
        "Whether a file that has changed replaces its earlier version, or is added to it.",
    ),
    optional(
        "file_order",
        OneOf(&["name", "arrival"]),
        "What orders the files, where their names do not clearly tell it.",
    ),
    optional("url", Text, ABOUT_URL),
    optional("table", Text, "The table to read, perhaps as SCHEMA.TABLE."),
    optional("query", Text, "The query to read."),
    optional(
        "cursor",
        Text,
        "A column whose values rise, by which a delta finds new rows.",
    ),
    optional(
        "overlap",
        Constant,
        "How far behind the cursor to read again: a number, or a time such as \"10 minutes\".",
    ),
    optional(
        "append_only",
        Boolean,
        "Whether rows are never updated, so that a cursor may feed a store that sums or appends.",
    ),
    optional(
        "ignore_older_changes",
        Boolean,
        "Whether a delta goes on although rows far behind its cursor have changed, and does not look for those.",
    ),
    DESCRIPTION,
];

const STORE: &[Key] = &[
    required(
        "kind",
        OneOf(&["standard", "cube", "master", "staging"]),
        "How the store keeps its rows.",
    ),
    optional("key", Texts, "The fields that identify a row."),
    required("fields", Map(&TextOr(FIELD)), "The store's fields."),
    optional(
        "validity",
        Texts,
        "For master data: the date fields from, and perhaps until, which a row holds.",
    ),
    optional(
        "closed",
        Text,
        "A formula over the key. The rows for which it is true cannot change.",
    ),
    optional(
        "layer",
        OneOf(&["entry", "warehouse", "transformation", "datamart"]),
        "The store's layer.",
    ),
    WAS,
    optional(
        "retired",
        Texts,
        "Loads that have left the project, and whose rows stay as history.",
    ),
    DESCRIPTION,
];

const TRANSFORMATION: &[Key] = &[
    required("source", Text, "The source, view or store to read."),
    required("target", Text, "The store to post to."),
    optional(
        "filter",
        Text,
        "A formula. Records for which it is not true are dropped.",
    ),
    optional("start", Text, "The start routine."),
    optional(
        "group",
        Map(&Map(&TextOr(RULE))),
        "Rule groups: a rule for each target field, and perhaps `when`.",
    ),
    optional("end", Text, "The end routine."),
    optional(
        "duplicates",
        OneOf(&["merge", "fail"]),
        "What happens when two records have one key.",
    ),
    optional(
        "mode",
        OneOf(&["delta", "full", "snapshot"]),
        "What each run reads.",
    ),
    optional(
        "scope",
        Texts,
        "A snapshot replaces only rows whose values of these fields occur in its result.",
    ),
    optional(
        "slice",
        Map(&Constant),
        "A snapshot replaces only the rows with these values, each a constant or a \"$parameter\".",
    ),
    optional(
        "allow_empty",
        Boolean,
        "With true, a snapshot that finds no records may delete its rows.",
    ),
    optional(
        "files",
        OneOf(&["all", "latest"]),
        "Which of several files a snapshot reads.",
    ),
    optional(
        "history",
        Text,
        "A formula for the day from which a changed key gets a new interval, such as TODAY().",
    ),
    optional(
        "order",
        Texts,
        "The source fields, each perhaps followed by `desc`, that order a delivery's records.",
    ),
    optional(
        "record_mode",
        Text,
        "A formula that gives BW's record mode: empty, N, A, Y, X, D or R.",
    ),
    optional(
        "on_error",
        OneOf(&["fail", "stack"]),
        "What a rejected record does to its request.",
    ),
    optional(
        "max_errors",
        count(0, u32::MAX as u64),
        "The most records that one request may stack.",
    ),
    optional(
        "semantic_key",
        Texts,
        "The source fields by which `state` and the error stack keep records together.",
    ),
    WAS,
    DESCRIPTION,
];

const VIEW: &[Key] = &[
    required(
        "from",
        Text,
        "The source, store or view whose rows enter the first step.",
    ),
    optional(
        "steps",
        List(&Table(STEP)),
        "What happens to the rows, in order.",
    ),
    DESCRIPTION,
];

// The keys that steps share with enrichments.
const SET: Key = optional(
    "set",
    Map(&Text),
    "For each field to fill, a formula over both rows.",
);
const ONLY_NULL: Key = optional(
    "only_null",
    Boolean,
    "Fills each field only where it is NULL.",
);
const SOURCE_SCENARIO: Key = optional(
    "source_scenario",
    Text,
    "A formula for the scenario to read. The default is $scenario.",
);
const SOURCE_PERIOD: Key = optional(
    "source_period",
    Text,
    "A formula for the period to read. The default is $period.",
);

/// The keys of all kinds of step. `view.rs` says which of them go together.
const STEP: &[Key] = &[
    optional("select", Texts, "Keeps these columns, in this order."),
    optional("rename", Map(&Text), "New name = old name."),
    optional(
        "calculate",
        Map(&Text),
        "Adds or replaces columns, each seeing those before it.",
    ),
    optional(
        "filter",
        Text,
        "Keeps the rows for which this formula is true.",
    ),
    optional(
        "join",
        Text,
        "The dataset to join, which is held in memory.",
    ),
    optional(
        "on",
        TextOrMap,
        "Pairs of columns that must be equal: this side's = the other side's. \
         With `rollup`: the column that finds a record's node.",
    ),
    optional(
        "type",
        OneOf(&JoinKind::NAMES),
        "With `join`: which rows stay. The default is inner.",
    ),
    optional(
        "where",
        Text,
        "With `join`: a further condition on each pair of rows.",
    ),
    optional(
        "expect",
        OneOf(&["one"]),
        "With `join`: fails where a row has two matches.",
    ),
    optional("enrich", Text, "The dataset to fill columns from."),
    SET,
    ONLY_NULL,
    SOURCE_SCENARIO,
    SOURCE_PERIOD,
    optional(
        "aggregate",
        Map(&Text),
        "For each result, a formula with SUM, MIN, MAX, AVG, COUNT, COUNT_DISTINCT, FIRST, \
         LAST, MEDIAN or STRING_AGG.",
    ),
    optional(
        "by",
        Texts,
        "With `aggregate`, `window`, `fill` or `pivot`: the columns that make a group.",
    ),
    optional(
        "deduplicate",
        Texts,
        "Keeps one row for each value of these columns.",
    ),
    optional(
        "keep",
        OneOf(&["first", "last"]),
        "With `deduplicate`: which row stays. The default is first.",
    ),
    optional(
        "order",
        Texts,
        "With `deduplicate` or `window`: the columns that order the rows, before their arrival \
         does. Each may be followed by ` desc`.",
    ),
    optional(
        "union",
        Text,
        "The dataset whose rows are appended, matching columns by name.",
    ),
    optional(
        "unpivot",
        Texts,
        "Makes one row for each of these columns. In a name, * is any text and ? any character.",
    ),
    optional("name", Text, "With `unpivot`: the column for their names."),
    optional(
        "value",
        Text,
        "With `unpivot`: the column for their values. With `pivot`: what is summed.",
    ),
    optional(
        "window",
        Map(&Text),
        "For each new column, a formula with aggregate functions, ROW_NUMBER, RANK, LAG, LEAD \
         or ALLOCATE.",
    ),
    optional(
        "rows",
        count(1, limits::WINDOW_ROWS as u64),
        "With `window`: aggregate functions cover only so many rows, up to this one.",
    ),
    optional(
        "fill",
        Text,
        "Adds a row for each day, period or integer that a group lacks in this column.",
    ),
    optional(
        "until",
        Text,
        "With `fill`: a formula for the last value. The default is the greatest in the input.",
    ),
    optional(
        "values",
        Text,
        "With `fill`: DATASET.COLUMN, whose values are the sequence.",
    ),
    optional(
        "rollup",
        Text,
        "The dataset of a hierarchy. Each record is repeated for its node and each above it.",
    ),
    optional("node", Text, "With `rollup`: the column that names a node."),
    optional(
        "parent",
        Text,
        "With `rollup`: the column that names the node above, and is NULL at a root.",
    ),
    optional(
        "leaf",
        Texts,
        "With `rollup`: the column that `on` must equal, or the two ends of an interval. \
         The default is `node`.",
    ),
    optional(
        "missing",
        OneOf(&["fail", "keep"]),
        "With `rollup`: what happens to a record without a node. The default is fail.",
    ),
    optional(
        "pivot",
        Text,
        "The column whose values decide in which of `columns` a record is summed.",
    ),
    optional(
        "columns",
        Map(&Constant),
        "With `pivot`: each new column, and the value that belongs in it.",
    ),
    optional(
        "sort",
        Texts,
        "Orders the rows by these columns. Each may be followed by ` desc`.",
    ),
    optional(
        "limit",
        count(0, i64::MAX as u64),
        "Keeps only the first so many rows.",
    ),
    DESCRIPTION,
];

const ENRICHMENT: &[Key] = &[
    required("target", Text, "The store to change."),
    required("source", Text, "The source, store or view to read."),
    optional(
        "on",
        Map(&Text),
        "Pairs of columns that must be equal: this side's = the other side's.",
    ),
    SET,
    ONLY_NULL,
    SOURCE_SCENARIO,
    SOURCE_PERIOD,
    WAS,
    DESCRIPTION,
];

const CONTROL: &[Key] = &[
    required("store", Text, "The store whose rows are tried."),
    optional("where", Text, "A formula that chooses the rows."),
    optional("by", Texts, "The fields that make a group."),
    required(
        "assert",
        Text,
        "A formula that must be true of each row or, with aggregate functions, of each group.",
    ),
    optional(
        "severity",
        OneOf(&["fail", "warn"]),
        "With warn, a request is posted although the control does not hold.",
    ),
    DESCRIPTION,
];

const SCENARIO: &[Key] = &[
    required("periods", List(&Constant), "The scenario's periods."),
    optional(
        "active",
        Boolean,
        "With false, enrichments that would read it are skipped.",
    ),
    DESCRIPTION,
];

/// The keys of a rule that is written as a table, in place of a formula.
const RULE: &[Key] = &[
    optional("constant", Constant, "This value."),
    optional("read", Text, "STORE.FIELD, found by the store's key."),
    optional(
        "key",
        Texts,
        "With `read`: a formula for each field of the store's key.",
    ),
    optional(
        "date",
        Text,
        "With `read`: a formula for the day on which time-dependent data is read.",
    ),
    optional(
        "default",
        Constant,
        "With `read`: the value where no row is found.",
    ),
    optional(
        "missing",
        OneOf(&["null", "reject"]),
        "With `read`: what happens where no row is found.",
    ),
    optional(
        "routine",
        Text,
        "A routine that returns the value, and perhaps its unit.",
    ),
    optional("initial", Boolean, "Writes the type's initial value."),
    optional("no_transformation", Boolean, "Leaves the stored value."),
    optional(
        "distribute",
        Text,
        "A formula for a period, whose key figures are shared out by days.",
    ),
    DESCRIPTION,
];
