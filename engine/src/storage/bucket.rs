//! The calls to one bucket of object storage, through the `object_store` crate.
//!
//! The calls are futures, so that many can be under way at once. The rest of the engine has no
//! futures, and runs them with [`wait`]. Every error that leaves this file is free of secrets.

use std::collections::HashMap;
use std::error::Error as _;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::path::Path as Key;
use object_store::{
    BackoffConfig, ClientConfigKey, GetOptions, ListResult, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMode, RetryConfig, UpdateVersion, WriteMultipart,
};
use serde::{Deserialize, Serialize};
use tokio::runtime::{Builder, Handle, Runtime};

use super::address::{Address, Service};
use super::if_found;
use super::secrets::without_secrets;
use crate::runtime::{locked, processors};

/// How many calls of one kind are under way at once.
pub(super) const CALLS_AT_ONCE: usize = 16;

/// The client repeats a call that the server has turned away, but not one whose answer has broken
/// off. A call that may safely be made twice is therefore tried so many times.
const ATTEMPTS: usize = 3;

/// Many uploads share the line, and on a slow one the client's own limit of 30 s would end them all.
const CALL_TIMEOUT: &str = "2min";

/// A large file is uploaded in parts of this size, of which S3 allows 10,000.
const PART_BYTES: usize = 16 << 20;
const PARTS_AT_ONCE: usize = 4;

/// The threads that move the bytes of all buckets. They start at the first call.
static THREADS: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(processors().clamp(2, 8));
    builder.enable_all().build()
});

/// Each bucket's client under its URL, so that all calls share its connections and credentials.
static BUCKETS: LazyLock<Mutex<HashMap<String, Bucket>>> = LazyLock::new(Mutex::default);

#[derive(Clone)]
pub(crate) struct Bucket {
    /// Its errors must pass through [`failure`] before anyone sees them.
    pub store: Arc<dyn ObjectStore>,
    pub threads: Handle,
}

/// What tells one content of an object from the next.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Version {
    pub tag: Option<String>,
    /// Google's conditions need this, and the others' need the tag.
    pub generation: Option<String>,
}

/// When an object may be written.
#[derive(Clone)]
pub(super) enum Condition {
    Always,
    Absent,
    Unchanged(Version),
}

/// An object that has been read.
#[derive(Clone)]
pub(super) struct Content {
    pub bytes: Bytes,
    pub version: Version,
}

impl Bucket {
    /// The bucket of an address, with the settings of the environment's variables. It makes no call.
    pub fn of(address: &Address) -> io::Result<Bucket> {
        let url = address.bucket_url();
        let mut buckets = locked(&BUCKETS);
        if let Some(bucket) = buckets.get(&url) {
            return Ok(bucket.clone());
        }
        let threads = THREADS
            .as_ref()
            .map_err(|error| io::Error::other(format!("no thread can be started: {error}")))?;
        let bucket = Bucket {
            store: client(address.service, &url)?,
            threads: threads.handle().clone(),
        };
        buckets.insert(url, bucket.clone());
        Ok(bucket)
    }

    /// Runs some calls to their end on this thread.
    pub fn wait<T>(&self, calls: impl Future<Output = T>) -> T {
        // Tokio's own `block_on` would panic in a program that calls rulefold from a future.
        let _entered = self.threads.enter();
        futures::executor::block_on(tokio::task::unconstrained(calls))
    }

    /// `None` if there is no such object.
    pub async fn head(&self, key: &Key) -> io::Result<Option<ObjectMeta>> {
        if_found(repeated(|| self.store.head(key)).await)
    }

    pub(super) async fn get(&self, key: &Key) -> io::Result<(Content, ObjectMeta)> {
        repeated(|| async {
            let answer = self.store.get(key).await?;
            let meta = answer.meta.clone();
            let content = Content {
                bytes: answer.bytes().await?,
                version: Version {
                    tag: meta.e_tag.clone(),
                    generation: meta.version.clone(),
                },
            };
            Ok((content, meta))
        })
        .await
    }

    /// Some bytes of an object, in the pieces in which they have arrived. It fails with the kind
    /// `AlreadyExists` if the object no longer has this tag.
    pub(super) async fn get_range(
        &self,
        key: &Key,
        tag: Option<&str>,
        range: Range<u64>,
    ) -> io::Result<Vec<Bytes>> {
        repeated(|| async {
            let options = GetOptions {
                if_match: tag.map(String::from),
                range: Some(range.clone().into()),
                ..GetOptions::default()
            };
            let answer = self.store.get_opts(key, options).await?;
            answer.into_stream().try_collect().await
        })
        .await
    }

    /// It fails with the kind `AlreadyExists` if the condition does not hold. That may also mean
    /// that the put has been made, its reply was lost, and the client has sent it again.
    pub(super) async fn put(
        &self,
        key: &Key,
        bytes: Bytes,
        condition: Condition,
    ) -> io::Result<Version> {
        let put = |mode: PutMode| self.store.put_opts(key, bytes.clone().into(), mode.into());
        let answer = match condition {
            Condition::Always => repeated(|| put(PutMode::Overwrite)).await?,
            Condition::Absent => put(PutMode::Create).await.map_err(failure)?,
            Condition::Unchanged(version) => {
                let expected = UpdateVersion {
                    e_tag: version.tag,
                    version: version.generation,
                };
                put(PutMode::Update(expected)).await.map_err(failure)?
            }
        };
        Ok(Version {
            tag: answer.e_tag,
            generation: answer.version,
        })
    }

    /// Uploads a file of any size. The object appears whole or not at all.
    pub async fn upload(&self, key: &Key, mut file: File) -> io::Result<()> {
        let mut part = next_part(&mut file)?;
        if part.len() < PART_BYTES {
            self.put(key, part, Condition::Always).await?;
            return Ok(());
        }
        let upload = repeated(|| self.store.put_multipart(key)).await?;
        let mut writer = WriteMultipart::new_with_chunk_size(upload, PART_BYTES);
        let sent: io::Result<()> = async {
            while !part.is_empty() {
                let room = writer.wait_for_capacity(PARTS_AT_ONCE).await;
                room.map_err(failure)?;
                writer.put(part);
                part = next_part(&mut file)?;
            }
            Ok(())
        }
        .await;
        if let Err(error) = sent {
            // The parts of an unfinished upload are kept, and billed, until it is given up.
            _ = writer.abort().await;
            return Err(error);
        }
        writer.finish().await.map_err(failure)?;
        Ok(())
    }

    pub(super) async fn copy(&self, from: &Key, to: &Key) -> io::Result<()> {
        repeated(|| self.store.copy(from, to)).await
    }

    /// An object that is not there counts as removed.
    pub async fn remove(&self, keys: &[Key]) -> io::Result<()> {
        repeated(|| async {
            let wanted = stream::iter(keys.to_vec()).map(Ok).boxed();
            let mut outcomes = self.store.delete_stream(wanted);
            while let Some(outcome) = outcomes.next().await {
                match outcome {
                    Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                    Err(error) => return Err(error),
                }
            }
            Ok(())
        })
        .await
    }

    /// The objects and the folders in a folder.
    pub async fn list(&self, folder: &Key) -> io::Result<ListResult> {
        repeated(|| self.store.list_with_delimiter(Some(folder))).await
    }

    /// Up to so many of the objects in a folder and in all folders below it.
    pub async fn list_below(&self, folder: &Key, most: usize) -> io::Result<Vec<ObjectMeta>> {
        repeated(|| self.store.list(Some(folder)).take(most).try_collect()).await
    }
}

fn client(service: Service, url: &str) -> io::Result<Arc<dyn ObjectStore>> {
    let retry = RetryConfig {
        max_retries: 8,
        backoff: BackoffConfig {
            init_backoff: Duration::from_millis(50),
            max_backoff: Duration::from_secs(3),
            base: 2.5,
        },
        retry_timeout: Duration::from_secs(180),
    };
    Ok(match service {
        Service::S3 => {
            let mut builder = AmazonS3Builder::from_env().with_url(url).with_retry(retry);
            if std::env::var_os("AWS_TIMEOUT").is_none() {
                let key = AmazonS3ConfigKey::Client(ClientConfigKey::Timeout);
                builder = builder.with_config(key, CALL_TIMEOUT);
            }
            check_endpoint(&builder)?;
            Arc::new(builder.build().map_err(failure)?)
        }
        Service::Azure => {
            let builder = MicrosoftAzureBuilder::from_env().with_url(url);
            Arc::new(builder.with_retry(retry).build().map_err(failure)?)
        }
        Service::Google => {
            let builder = GoogleCloudStorageBuilder::from_env().with_url(url);
            Arc::new(builder.with_retry(retry).build().map_err(failure)?)
        }
    })
}

/// The client's own error for these mistakes is "builder error".
fn check_endpoint(builder: &AmazonS3Builder) -> io::Result<()> {
    let own_endpoint = builder.get_config_value(&AmazonS3ConfigKey::S3Endpoint);
    let Some(endpoint) =
        own_endpoint.or_else(|| builder.get_config_value(&AmazonS3ConfigKey::Endpoint))
    else {
        return Ok(());
    };
    let allows_http = builder
        .get_config_value(&AmazonS3ConfigKey::Client(ClientConfigKey::AllowHttp))
        .is_some_and(|value| value != "false");
    let scheme = url::Url::parse(&endpoint).map(|url| url.scheme().to_string());
    match scheme.as_deref() {
        Ok("https") => Ok(()),
        Ok("http") if allows_http => Ok(()),
        Ok("http") => Err(io::Error::other(
            "the endpoint is not encrypted; to use it all the same, set AWS_ALLOW_HTTP=true",
        )),
        _ => Err(io::Error::other(
            "AWS_ENDPOINT_URL is no link such as https://storage.example.com:9000",
        )),
    }
}

fn next_part(file: &mut File) -> io::Result<Bytes> {
    let mut part = Vec::new();
    file.take(PART_BYTES as u64).read_to_end(&mut part)?;
    Ok(part.into())
}

async fn repeated<T, Call>(call: impl Fn() -> Call) -> io::Result<T>
where
    Call: Future<Output = object_store::Result<T>>,
{
    let mut attempt = 1;
    loop {
        match call().await {
            Err(object_store::Error::Generic { .. }) if attempt < ATTEMPTS => attempt += 1,
            outcome => return outcome.map_err(failure),
        }
    }
}

/// The error of a call, without secrets, and with the kind by which the engine tells it.
pub(crate) fn failure(error: object_store::Error) -> io::Error {
    use object_store::Error::{
        AlreadyExists, InvalidPath, NotFound, NotModified, PermissionDenied, Precondition,
        Unauthenticated,
    };
    use object_store::path::Error::{BadSegment, EmptySegment};
    let message = without_secrets(&with_deepest_cause(&error));
    // The client has one error for both, but a mistyped bucket must not read as an empty warehouse.
    let lacks_bucket = message.contains("NoSuchBucket") || message.contains("ContainerNotFound");
    if lacks_bucket {
        return io::Error::other("its bucket does not exist");
    }
    match error {
        NotFound { .. } => io::Error::new(io::ErrorKind::NotFound, "there is no such object"),
        AlreadyExists { .. } | Precondition { .. } | NotModified { .. } => {
            io::Error::new(io::ErrorKind::AlreadyExists, "someone else has changed it")
        }
        InvalidPath {
            source: EmptySegment { path } | BadSegment { path, .. },
        } => io::Error::other(format!(
            "the bucket has the name {:?}, and no folder can be listed that has a name with `//`, a part \
             `.` or `..`, or a control character; rename or remove the objects whose names start so",
            without_secrets(&path)
        )),
        PermissionDenied { .. } | Unauthenticated { .. } => {
            io::Error::new(io::ErrorKind::PermissionDenied, message)
        }
        _ => io::Error::other(message),
    }
}

/// Only the deepest cause tells a refused connection from an unknown host or a bad certificate.
fn with_deepest_cause(error: &object_store::Error) -> String {
    let message = error.to_string();
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    match causes.last().map(|cause| cause.to_string()) {
        Some(cause) if !message.contains(&cause) => format!("{message}: {cause}"),
        _ => message,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// MinIO stores no such object, but S3 does. The client parses each listed name in this way.
    #[test]
    fn a_name_that_cannot_be_listed_is_told_with_its_remedy() {
        for name in ["in//a.csv", "in/../a.csv"] {
            let message = failure(Key::parse(name).unwrap_err().into()).to_string();
            assert!(
                message.contains(name) && message.contains("rename or remove"),
                "{message}"
            );
        }
    }
}
