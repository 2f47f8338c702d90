//! What the sources hold at this moment. The planner asks through a trait, so that a test can
//! answer in place of a file system and a database.

use std::collections::BTreeMap;
use std::sync::Mutex;

use rulefold_rules::model::{Database, SourceId};

use crate::error::Result;
use crate::runtime::locked;
use crate::source::postgres::{Delta, DeltaRequest, read_delta, read_table};
use crate::source::{ObjectFolders, SourceFile, fingerprint, fingerprint_of_packed};
use crate::workspace::Workspace;

pub(crate) trait Listing: Sync {
    /// A hint that the source's files are about to be asked for.
    fn prefetch(&self, _source: SourceId) {}

    /// The source's files, in the order of their names.
    fn files(&self, source: SourceId) -> Result<Vec<SourceFile>>;

    /// The file of this name, whether or not a source lists it.
    fn file_at(&self, name: &str) -> Result<Option<SourceFile>>;

    /// The fingerprint of the file's bytes, after unpacking them.
    fn fingerprint(&self, file: &SourceFile) -> Result<String>;

    /// The fingerprint of its bytes as they are, by which format 1 knew a compressed file.
    fn packed_fingerprint(&self, file: &SourceFile) -> Result<String>;

    /// A copy of all rows of a table or query.
    fn query(&self, source: SourceId, database: &Database) -> Result<SourceFile>;

    /// A copy of the rows that a load with a cursor has yet to take. `None` if the cursor's column
    /// has got a type or an order in which its earlier values tell nothing.
    fn delta(&self, source: SourceId, request: &DeltaRequest) -> Result<Option<Delta>>;
}

/// The project's real files and databases.
pub(crate) struct LiveListing<'a> {
    workspace: &'a Workspace,
    prefetched: Mutex<BTreeMap<SourceId, Result<Vec<SourceFile>>>>,
    object_folders: ObjectFolders,
}

impl<'a> LiveListing<'a> {
    pub fn new(workspace: &'a Workspace) -> LiveListing<'a> {
        LiveListing {
            workspace,
            prefetched: Mutex::default(),
            object_folders: ObjectFolders::default(),
        }
    }
}

impl Listing for LiveListing<'_> {
    fn prefetch(&self, source: SourceId) {
        let files = self.files(source);
        locked(&self.prefetched).insert(source, files);
    }

    fn files(&self, source: SourceId) -> Result<Vec<SourceFile>> {
        let prefetched = locked(&self.prefetched).remove(&source);
        prefetched.unwrap_or_else(|| self.workspace.files(source, &self.workspace.parameters))
    }

    fn file_at(&self, name: &str) -> Result<Option<SourceFile>> {
        let finder = &self.workspace.sources.finder;
        finder.file_named(name, &self.object_folders)
    }

    fn fingerprint(&self, file: &SourceFile) -> Result<String> {
        fingerprint(file)
    }

    fn packed_fingerprint(&self, file: &SourceFile) -> Result<String> {
        fingerprint_of_packed(file)
    }

    fn query(&self, source: SourceId, database: &Database) -> Result<SourceFile> {
        let source = &self.workspace.model().sources[source];
        read_table(source, database, &self.workspace.runtime.cancellation)
    }

    fn delta(&self, source: SourceId, request: &DeltaRequest) -> Result<Option<Delta>> {
        let source = &self.workspace.model().sources[source];
        read_delta(source, request, &self.workspace.runtime)
    }
}
