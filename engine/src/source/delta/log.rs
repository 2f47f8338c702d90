//! All calls to `delta_kernel` that reach a table's storage. Their errors and panics become errors
//! that name the table.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};

use bytes::Bytes;
use delta_kernel::scan::state::{DvInfo, ScanFile};
use delta_kernel::{Engine, KernelError, KernelResult, Snapshot, SnapshotRef};
use delta_kernel_default_engine::DefaultEngineBuilder;
use delta_kernel_default_engine::executor::tokio::TokioMultiThreadExecutor;
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use percent_encoding::percent_decode_str;
use url::Url;

use super::confined::{Confined, ELSEWHERE, is_on_storage_of};
use crate::error::{Error, Result, contained};
use crate::runtime::locked;
use crate::source::SourceFile;
use crate::source::find::DELTA_LOG;
use crate::source::object;
use crate::storage::{Bucket, NoAnswer, address_of, without_secrets};
use crate::text::digest;

/// How many files of the log are read at once.
const FILES_AT_ONCE: NonZero<usize> = NonZero::new(16).unwrap();

/// It has a thread of its own, so all tables on disk share it.
static ENGINE_ON_DISK: LazyLock<Arc<dyn Engine>> = LazyLock::new(|| {
    let builder = DefaultEngineBuilder::new(Arc::new(LocalFileSystem::new()));
    Arc::new(builder.with_buffer_size(FILES_AT_ONCE).build())
});

pub(super) struct Log {
    /// What messages and the warehouse call the table.
    pub name: String,
    pub folder: PathBuf,
    /// The folder as the kernel knows it.
    root: Url,
    engine: Confined,
    /// Those of the commits that have been read, under their versions.
    digests: Mutex<BTreeMap<u64, Option<String>>>,
}

impl Log {
    pub fn open(name: String, folder: &Path) -> Result<Log> {
        let (engine, root) = engine_and_root(&name, folder)?;
        Ok(Log {
            name,
            folder: folder.into(),
            root: root.clone(),
            engine: Confined { engine, root },
            digests: Mutex::default(),
        })
    }

    /// Without a version, the latest.
    pub fn snapshot(&self, version: Option<u64>) -> Result<SnapshotRef> {
        self.call(|engine| {
            let builder = Snapshot::builder_for(self.root.as_str());
            match version {
                Some(version) => builder.at_version(version).build(engine),
                None => builder.build(engine),
            }
        })
    }

    /// It fails if the table needs a feature that the kernel lacks.
    pub fn files_of(&self, snapshot: SnapshotRef) -> Result<Vec<ScanFile>> {
        self.call(|engine| {
            let scan = snapshot.scan_builder().without_row_transforms().build()?;
            let mut files = Vec::new();
            for listed in scan.scan_metadata(engine)? {
                files = listed?.visit_scan_files(files, |files, file| files.push(file))?;
            }
            Ok(files)
        })
    }

    /// Shows `visit` the commits of these versions in their order. False if one of them is gone.
    pub fn read_commits(
        &self,
        versions: impl Iterator<Item = u64> + Clone,
        visit: &mut dyn FnMut(u64, Bytes) -> Result<()>,
    ) -> Result<bool> {
        let mut commits = self.call(|engine| {
            let mut files = Vec::new();
            for version in versions.clone() {
                let url = self.root.join(&format!("{DELTA_LOG}/{version:020}.json"))?;
                files.push((url, None));
            }
            engine.storage_handler().read_files(files)
        })?;
        for version in versions {
            let commit = self.call(|_| match commits.next() {
                Some(Err(error)) if is_not_found(&error) => Ok(None),
                other => other.transpose(),
            })?;
            let Some(bytes) = commit else {
                return Ok(false);
            };
            visit(version, bytes)?;
        }
        Ok(true)
    }

    /// Tells a commit from another of the same version, which a table has once it was put back from
    /// a backup and has moved on. `None` if the commit is gone from the log.
    pub fn digest_of_commit(&self, version: u64) -> Result<Option<String>> {
        if let Some(known) = locked(&self.digests).get(&version) {
            return Ok(known.clone());
        }
        let mut found = None;
        self.read_commits(version..=version, &mut |_, bytes| {
            found = Some(digest(&bytes));
            Ok(())
        })?;
        locked(&self.digests).insert(version, found.clone());
        Ok(found)
    }

    /// The numbers of a deletion vector's rows, counted from 0 and in rising order.
    pub fn rows_in(&self, vector: &DvInfo) -> Result<Vec<u64>> {
        self.call(|engine| {
            let rows = vector.get_row_indexes(engine, &self.root)?;
            if rows.as_ref().map(|rows| rows.len() as u64) != vector.cardinality()? {
                let problem = "it has another number of rows than the log says";
                return Err(KernelError::deletion_vector(problem));
            }
            Ok(rows.unwrap_or_default())
        })
    }

    /// The file that the log calls by this path.
    pub fn file(&self, path: &str) -> Result<SourceFile> {
        let elsewhere = || Error::failed(format!("the Delta table {} {ELSEWHERE}", self.name));
        let url = self.root.join(path).map_err(|_| elsewhere())?;
        // The log must not lead rulefold, with its credentials, to any place that it names.
        if !is_on_storage_of(&self.root, &url) {
            return Err(elsewhere());
        }
        let name = match url.path().strip_prefix(self.root.path()) {
            Some(inside) => format!("{}/{inside}", self.name),
            None => url.path().into(),
        };
        let name = percent_decode_str(&name).decode_utf8_lossy().into_owned();
        if let Some(table) = address_of(&self.folder)? {
            let key = Key::from_url_path(url.path()).map_err(|error| self.unreadable(error))?;
            return object::file(&table.with_key(key));
        }
        let path = url.to_file_path().map_err(|()| elsewhere())?;
        let metadata = path.metadata();
        let metadata = metadata.map_err(Error::on("read", Path::new(&name)))?;
        Ok(SourceFile::on_disk(name, path, &metadata))
    }

    pub fn unreadable(&self, cause: impl std::fmt::Display) -> Error {
        let cause = without_secrets(&cause.to_string());
        Error::failed(format!(
            "cannot read the Delta table {}: {cause}",
            self.name
        ))
    }

    fn call<T>(&self, body: impl FnOnce(&dyn Engine) -> KernelResult<T>) -> Result<T> {
        contained(&self.name, || {
            body(&self.engine).map_err(|error| match without_backtrace(&error) {
                // A file that is not there has an error of its own.
                cause @ KernelError::ObjectStore(_) => self.unreadable(cause).with_detail(NoAnswer),
                cause => self.unreadable(cause),
            })
        })
    }
}

/// What the kernel needs to reach the table in this folder.
fn engine_and_root(name: &str, folder: &Path) -> Result<(Arc<dyn Engine>, Url)> {
    let no_url = || Error::failed(format!("the path of {name} cannot be written as a URL"));
    if let Some(address) = address_of(folder)? {
        let bucket = Bucket::of(&address).map_err(Error::on("read", folder))?;
        let executor = Arc::new(TokioMultiThreadExecutor::new(bucket.threads));
        let builder = DefaultEngineBuilder::new(bucket.store).with_buffer_size(FILES_AT_ONCE);
        let mut root = Url::parse(&address.bucket_url()).map_err(|_| no_url())?;
        let mut segments = root.path_segments_mut().map_err(|()| no_url())?;
        segments.pop_if_empty().extend(address.key.parts()).push("");
        drop(segments);
        return Ok((Arc::new(builder.with_task_executor(executor).build()), root));
    }
    let real = folder
        .canonicalize()
        .map_err(Error::on("read", Path::new(name)))?;
    let root = Url::from_directory_path(real).map_err(|()| no_url())?;
    Ok((ENGINE_ON_DISK.clone(), root))
}

/// With `RUST_BACKTRACE` set, the kernel wraps its errors.
fn without_backtrace(error: &KernelError) -> &KernelError {
    match error {
        KernelError::Backtraced { source, .. } => source,
        other => other,
    }
}

fn is_not_found(error: &KernelError) -> bool {
    matches!(without_backtrace(error), KernelError::FileNotFound(_))
}
