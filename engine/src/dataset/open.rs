//! Opens a source or a store as a stream of rows. Views are built on this, and
//! [`Reader`](crate::view::Reader) opens all three kinds of dataset.

use std::sync::Arc;

use rulefold_rules::model::{SourceId, StoreId};

use serde::{Deserialize, Serialize};

use super::Catalog;
use crate::error::{Error, Result};
use crate::rows::{RowStream, Schema, read_in_order};
use crate::runtime::Event;
use crate::source::postgres::read_table;
use crate::source::text::Wanted;
use crate::source::{OpenFiles, SourceFile};
use crate::table::Table;

/// What it means if a source has no files.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum MissingFiles {
    /// The source has no rows, and a warning says so.
    #[default]
    Warn,
    /// The same, but it is an error on the right side of a join, which would blank the joined values.
    FailInJoins,
    /// It is an error, because it would be taken for an order to delete every row.
    Fail,
}

impl MissingFiles {
    /// What it means on the right side of a join.
    pub fn in_join(self) -> MissingFiles {
        match self {
            MissingFiles::Warn => MissingFiles::Warn,
            MissingFiles::FailInJoins | MissingFiles::Fail => MissingFiles::Fail,
        }
    }
}

/// Which of a store's files are read. Rows keep their numbers whichever are left out.
#[derive(Clone)]
pub(crate) enum StoreFiles {
    All,
    /// Whether each file is read, in key order.
    Only(Vec<bool>),
}

/// A source or store that is ready to be read.
pub(crate) struct OpenDataset<'a> {
    /// The only fields that a program may read.
    fields: Vec<usize>,
    origin: Origin<'a>,
}

enum Origin<'a> {
    Source {
        files: Vec<SourceFile>,
        open: OpenFiles<'a>,
        block_bytes: Option<u64>,
    },
    Store {
        table: Arc<Table>,
        schema: Schema,
        files: StoreFiles,
    },
}

impl<'a> OpenDataset<'a> {
    /// All records of a source: all its files, or a copy of its whole table or query.
    pub fn source(
        catalog: &Catalog<'a>,
        source: SourceId,
        fields: &[usize],
        missing: MissingFiles,
    ) -> Result<OpenDataset<'a>> {
        let id = source;
        let source = &catalog.model().sources[id];
        let sources = &catalog.workspace.sources;
        let runtime = catalog.runtime();
        let files = match sources.database(source) {
            Some(database) => catalog.pinned_or(id, || {
                Ok(vec![read_table(source, database, &runtime.cancellation)?])
            })?,
            None => catalog.files(id)?,
        };
        let warn = |warning: &str| {
            if catalog.tells_warnings {
                runtime.tell(Event::Warning(warning));
            }
        };
        if files.is_empty() {
            let nothing = catalog.workspace.no_files_found(id, catalog.parameters())?;
            if missing == MissingFiles::Fail {
                return Err(Error::failed(format!(
                    "{nothing}, and a load must not take that for no rows"
                )));
            }
            warn(&nothing);
        }
        let open = OpenFiles::new(source, &files, &Wanted::of_source(source))?;
        for warning in open.warnings() {
            warn(warning);
        }
        let block_bytes = runtime.tuning.block_bytes;
        Ok(OpenDataset {
            fields: fields.to_vec(),
            origin: Origin::Source {
                files,
                open,
                block_bytes,
            },
        })
    }

    /// The rows of a store, in key order, as the project defines them.
    pub fn store(
        catalog: &Catalog,
        store: StoreId,
        fields: &[usize],
        files: StoreFiles,
    ) -> Result<OpenDataset<'a>> {
        let table = catalog.readable_table(store)?;
        Ok(OpenDataset::table(
            table,
            catalog.schema(store),
            fields,
            files,
        ))
    }

    /// The rows of a table at any version, read as rows of `schema`.
    pub fn table(
        table: Arc<Table>,
        schema: Schema,
        fields: &[usize],
        files: StoreFiles,
    ) -> OpenDataset<'a> {
        OpenDataset {
            fields: fields.to_vec(),
            origin: Origin::Store {
                table,
                schema,
                files,
            },
        }
    }

    /// A stream can be read once, and each call gives a new one.
    pub fn stream(&self) -> Box<dyn RowStream + '_> {
        match &self.origin {
            Origin::Source {
                open, block_bytes, ..
            } => Box::new(open.hashing_input(&self.fields, *block_bytes)),
            Origin::Store {
                table,
                schema,
                files,
            } => {
                let all = table.input(schema, self.fields.iter().copied());
                match files {
                    StoreFiles::All => Box::new(all),
                    StoreFiles::Only(is_read) => Box::new(all.only(|file| is_read[file])),
                }
            }
        }
    }

    /// Reads no further than to the first record.
    pub fn has_records(&self) -> Result<bool> {
        let stream = self.stream();
        let mut open = stream.opener();
        for piece in 0..stream.weights().len() {
            let mut records = 0;
            open(piece, &mut |package| {
                records += package.count();
                Ok(())
            })?;
            if records > 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn count_records(&self) -> Result<u64> {
        let mut records = 0;
        read_in_order(&*self.stream(), &mut |package| {
            records += package.count() as u64;
            Ok(())
        })?;
        Ok(records)
    }

    /// Must be called after reading. Fails if a file has changed meanwhile, so that its rows may
    /// be a mixture of two versions.
    pub fn check_unchanged(&self) -> Result<()> {
        match &self.origin {
            Origin::Source { files, .. } => files.iter().try_for_each(SourceFile::check_unchanged),
            Origin::Store { .. } => Ok(()),
        }
    }
}
