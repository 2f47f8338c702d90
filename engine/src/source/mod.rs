//! Turns a source's files, or its table in a database, into a stream of records.
//!
//! # From a file to records
//!
//! 1. **Find.** A [`Finder`] turns a path or a glob into [`SourceFile`]s (`find`, `file`), on disk
//!    or on `object` storage, and all readers get their `bytes` in the same way. What is
//!    no file becomes one first: `postgres` copies a query to a temporary file, and `frame` stages
//!    a DataFrame as Parquet. A `folder` gives its Parquet files, which have fields from their
//!    `partition`, or one file that stands for a `delta` table.
//! 2. **Open.** [`OpenFiles`] (`input`) asks each file for its `format`, and opens it with one of
//!    two readers, `text` or `parquet`. Opening finds the wanted `columns` and reads no records.
//!    The text reader needs plain UTF-8 that it can read from any offset, so a compressed file
//!    (`unpack`), a file in another encoding and a `workbook` are copied to a temporary
//!    file (`spool`) first.
//! 3. **Divide.** [`OpenFiles::input`] lists the pieces that threads can read independently: blocks
//!    of text, and row groups of Parquet. That list is a [`RowStream`](crate::rows::RowStream),
//!    which is all that the rest of the engine sees.
//! 4. **Read.** A thread that takes a piece gets it as one or more
//!    [`Package`](crate::rows::Package)s. A package turns a column into cells only when a rule
//!    asks for it, so a field that no rule reads is never parsed.
//!
//! On the way each file gets a `fingerprint`, by which a later load recognises it, also once
//! it is `compressed`, and its `currency_signs` are checked.
//!
//! # Adding a format
//!
//! Give it a variant of [`Format`](rulefold_rules::model::Format) and a word for the `format` key,
//! both in the rules crate, and put the endings of its files in `format.rs`. The compiler
//! then stops at `OpenFile::open` in `input.rs`, where the format chooses its reader:
//!
//! - **Text with a record on each line** goes to the text reader. Add a variant of `Lines` in
//!   `text/lines.rs`, as `text/fixed.rs` has, and choose it in `text/layout/mod.rs`.
//! - **Rows that can be read only from the start** go to the text reader too. Write them to a
//!   `Spool`, as `workbook` does, and call that from `text/content.rs`. Headers, footers, spellings
//!   and parallel reading then come for free.
//! - **A file with pieces of its own** gets a module like `parquet`, with a type that is a
//!   `Package`, and a variant each of `OpenFile` and `Piece` in `input.rs`.
//!
//! Two places outside this module also look at the format: `commands/infer/shape.rs` proposes a
//! file's columns, and `request/cluster/splits.rs` decides whether tasks can share one file.

mod bytes;
mod columns;
pub(crate) mod compressed;
mod currency_signs;
mod delta;
mod file;
mod find;
mod fingerprint;
mod folder;
mod format;
mod frame;
mod input;
mod object;
mod parquet;
mod partition;
pub(crate) mod postgres;
mod spool;
pub mod text;
mod unpack;
mod workbook;

pub(crate) use self::bytes::FileBytes;
pub(crate) use columns::plain_name;
pub(crate) use compressed::{first_of_twins, without_twins};
pub(crate) use delta::{DeltaTable, Feed, Gap, PastIsGone};
pub(crate) use file::{SourceFile, Stamp, Supplier};
pub(crate) use find::{Finder, is_outside_project, natural_key};
pub(crate) use fingerprint::{Fingerprint, fingerprint, fingerprint_of_packed};
pub(crate) use folder::glob_of_folder;
pub use frame::Frame;
pub(crate) use frame::{FramePart, remove_staged};
pub(crate) use input::OpenFiles;
pub(crate) use object::ObjectFolders;
pub(crate) use parquet::ParquetFile;
pub(crate) use spool::{merged_columns, spooled_cells};
pub(crate) use text::encoding;
pub(crate) use unpack::unpacked;
pub(crate) use workbook::Workbook;
pub use workbook::{SHEET_DIGITS, SHEET_ROWS};
