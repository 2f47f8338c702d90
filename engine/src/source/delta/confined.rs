//! Keeps `delta_kernel` on a table's own storage.
//!
//! A log may name any URL for a deletion vector or a part of a checkpoint, and the kernel would
//! call that host. It does not show those names, so they are checked as it asks for the files.

use std::sync::Arc;

use bytes::Bytes;
use delta_kernel::schema::SchemaRef;
use delta_kernel::{
    Engine, EngineData, EvaluationHandler, FileDataReadResultIterator, FileMeta, FileSize,
    FileSlice, JsonHandler, KernelError, KernelResult, KernelResultIteratorStatic, ParquetFooter,
    ParquetHandler, PredicateRef, StorageHandler,
};
use url::Url;

pub(super) const ELSEWHERE: &str = "has a file on another storage than its own";

pub(super) fn is_on_storage_of(root: &Url, url: &Url) -> bool {
    url.scheme() == root.scheme() && url.authority() == root.authority()
}

/// An engine that reads only from the storage of `root`, and writes nothing.
#[derive(Clone)]
pub(super) struct Confined {
    pub engine: Arc<dyn Engine>,
    pub root: Url,
}

impl Confined {
    fn check(&self, url: &Url) -> KernelResult<()> {
        if is_on_storage_of(&self.root, url) {
            Ok(())
        } else {
            Err(KernelError::generic(format!("it {ELSEWHERE}")))
        }
    }
}

fn only_reads<T>() -> KernelResult<T> {
    Err(KernelError::unsupported("a source is never written to"))
}

impl Engine for Confined {
    fn evaluation_handler(&self) -> Arc<dyn EvaluationHandler> {
        self.engine.evaluation_handler()
    }

    fn storage_handler(&self) -> Arc<dyn StorageHandler> {
        Arc::new(self.clone())
    }

    /// The files of JSON are those of the log's own folder.
    fn json_handler(&self) -> Arc<dyn JsonHandler> {
        self.engine.json_handler()
    }

    fn parquet_handler(&self) -> Arc<dyn ParquetHandler> {
        Arc::new(self.clone())
    }
}

impl StorageHandler for Confined {
    fn list_from(&self, path: &Url) -> KernelResult<KernelResultIteratorStatic<FileMeta>> {
        self.check(path)?;
        self.engine.storage_handler().list_from(path)
    }

    fn read_files(&self, files: Vec<FileSlice>) -> KernelResult<KernelResultIteratorStatic<Bytes>> {
        files.iter().try_for_each(|(url, _)| self.check(url))?;
        self.engine.storage_handler().read_files(files)
    }

    fn head(&self, path: &Url) -> KernelResult<FileMeta> {
        self.check(path)?;
        self.engine.storage_handler().head(path)
    }

    fn copy_atomic(&self, _: &Url, _: &Url) -> KernelResult<()> {
        only_reads()
    }

    fn put(&self, _: &Url, _: Bytes, _: bool) -> KernelResult<()> {
        only_reads()
    }

    fn delete(&self, _: &Url) -> KernelResult<()> {
        only_reads()
    }
}

impl ParquetHandler for Confined {
    fn read_parquet_files(
        &self,
        files: &[FileMeta],
        schema: SchemaRef,
        predicate: Option<PredicateRef>,
    ) -> KernelResult<FileDataReadResultIterator> {
        for file in files {
            self.check(&file.location)?;
        }
        let handler = self.engine.parquet_handler();
        handler.read_parquet_files(files, schema, predicate)
    }

    fn read_parquet_footer(&self, file: &FileMeta) -> KernelResult<ParquetFooter> {
        self.check(&file.location)?;
        self.engine.parquet_handler().read_parquet_footer(file)
    }

    fn write_parquet_file(
        &self,
        _: Url,
        _: KernelResultIteratorStatic<Box<dyn EngineData>>,
    ) -> KernelResult<FileSize> {
        only_reads()
    }
}
