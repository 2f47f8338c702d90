//! The object that holds a warehouse's [lease](super::lease).
//!
//! Its first line is a [`Record`] in JSON. After a release, the rest is what the writer hands over.

use std::io;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use object_store::path::Path as Key;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::error::{Error, Result};
use crate::storage::bucket::{Condition, Version};
use crate::storage::lock::signature;
use crate::storage::{Bucket, if_found};

const TERM_VARIABLE: &str = "RULEFOLD_LEASE_SECONDS";
const DEFAULT_TERM_SECONDS: u64 = 30;
const LONGEST_TERM_SECONDS: u64 = 600;

#[derive(Clone)]
pub(super) struct LeaseObject {
    pub bucket: Bucket,
    pub key: Key,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    /// `None` after a release.
    pub holder: Option<Holder>,
    #[serde(flatten)]
    pub pending: Pending,
    /// New in each put, because a server may make the version from the bytes.
    nonce: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Holder {
    id: String,
    /// For the message of a writer that must wait.
    pub signature: String,
    term_seconds: u64,
}

/// What a holder has begun. It passes to the next holder, who must settle it first.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Pending {
    /// The log entry that a holder may have sent, within the warehouse.
    pub entry: Option<String>,
    pub moving: Option<Move>,
}

/// The folders are named within the warehouse.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Move {
    pub from: String,
    pub to: String,
    pub is_copied: bool,
}

/// The object as it has been read.
pub(super) struct Found {
    pub record: Record,
    pub handover: Bytes,
    pub version: Version,
    modified: SystemTime,
}

impl LeaseObject {
    pub async fn read(&self) -> io::Result<Option<Found>> {
        let Some((content, meta)) = if_found(self.bucket.get(&self.key).await)? else {
            return Ok(None);
        };
        let mut handover = content.bytes;
        let end = memchr::memchr(b'\n', &handover).map_or(handover.len(), |end| end + 1);
        let record = serde_json::from_slice(&handover.split_to(end)).map_err(|error| {
            io::Error::other(format!(
                "it is damaged: {error}; remove it while no writer is running"
            ))
        })?;
        Ok(Some(Found {
            record,
            handover,
            version: content.version,
            modified: meta.last_modified.into(),
        }))
    }

    pub async fn put(
        &self,
        record: &Record,
        handover: &[u8],
        condition: Condition,
    ) -> io::Result<Version> {
        let mut bytes = serde_json::to_vec(record)?;
        bytes.push(b'\n');
        bytes.extend(handover);
        self.bucket.put(&self.key, bytes.into(), condition).await
    }

    /// Whether a writer holds the lease, or has died with it a short while ago.
    pub fn is_held(&self) -> io::Result<bool> {
        let Some(found) = self.bucket.wait(self.read())? else {
            return Ok(false);
        };
        let age = found.age();
        let holder = found.record.holder;
        Ok(holder.is_some_and(|holder| age < 2 * holder.term()))
    }
}

impl Record {
    pub fn new(holder: Option<&Holder>, pending: &Pending) -> Record {
        Record {
            holder: holder.cloned(),
            pending: pending.clone(),
            nonce: Uuid::new_v4().to_string(),
        }
    }
}

impl Found {
    /// By this machine's clock.
    pub fn age(&self) -> Duration {
        self.modified.elapsed().unwrap_or_default()
    }

    pub fn is_held_by(&self, holder: &Holder) -> bool {
        self.record.holder.as_ref() == Some(holder)
    }
}

impl Holder {
    pub fn new() -> Result<Holder> {
        let machine = whoami::hostname().ok();
        Ok(Holder {
            id: Uuid::new_v4().to_string(),
            signature: signature(machine.as_deref()),
            term_seconds: term_seconds()?,
        })
    }

    pub fn term(&self) -> Duration {
        Duration::from_secs(self.term_seconds.min(LONGEST_TERM_SECONDS))
    }

    /// How long to wait for a call. One that hangs must leave time for another within the term.
    pub fn patience(&self) -> Duration {
        (self.term() / 4).max(Duration::from_secs(2))
    }
}

fn term_seconds() -> Result<u64> {
    let Ok(text) = std::env::var(TERM_VARIABLE) else {
        return Ok(DEFAULT_TERM_SECONDS);
    };
    match text.parse() {
        Ok(seconds @ 1..=LONGEST_TERM_SECONDS) => Ok(seconds),
        _ => Err(Error::wrong_call(format!(
            "{TERM_VARIABLE} must be a whole number from 1 to {LONGEST_TERM_SECONDS}"
        ))),
    }
}
