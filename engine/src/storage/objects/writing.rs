//! Changes a warehouse's objects. Each change first checks the lease, and then notes what is known.

use std::io;

use bytes::Bytes;
use object_store::path::Path as Key;

use super::ObjectStorage;
use super::known::split;
use super::lease::Lease;
use crate::storage::bucket::{Condition, Content, Version};
use crate::storage::if_found;

/// A log entry that changes nothing. It takes the place of a commit that must not be made any more.
const VOID_ENTRY: &str =
    "{\"commitInfo\":{\"timestamp\":0,\"operation\":\"FENCE\",\"engineInfo\":\"rulefold\"}}\n";

/// How often a put on a condition is tried while its outcome is unclear.
const ATTEMPTS: usize = 6;

/// S3 removes so many objects in one call.
const REMOVALS_IN_CALL: usize = 1000;

/// Why a log entry is not there, or may not be.
pub(super) enum NotCreated {
    Surely(io::Error),
    Maybe(io::Error),
}

impl ObjectStorage {
    /// An executor has no lease. It only writes files under new names, and removes those again.
    pub(super) fn check_lease(&self) -> io::Result<()> {
        match self.lease() {
            Some(lease) => lease.check(),
            None => Ok(()),
        }
    }

    pub(super) fn start_upload(&self, key: Key, bytes: &[u8]) -> io::Result<()> {
        self.check_lease()?;
        self.uploads.start(key, bytes)
    }

    pub(super) fn finish_upload(&self, key: &Key) -> io::Result<()> {
        self.uploads.finish(key, |uploaded| {
            self.with_known(|known| known.note_put(key, uploaded.size, &uploaded.version));
        })
    }

    pub(super) fn replace(&self, key: &Key, bytes: &[u8]) -> io::Result<()> {
        self.update(key, |_| bytes.to_vec())
    }

    /// An object cannot grow, so it is put again.
    pub(super) fn append(&self, key: &Key, more: &[u8]) -> io::Result<()> {
        self.update(key, |earlier| [earlier, more].concat())
    }

    /// Puts new bytes in place of an object's, on the condition that it has not changed. So a call
    /// that arrives late cannot undo what the next writer has done.
    fn update(&self, key: &Key, changed: impl Fn(&[u8]) -> Vec<u8>) -> io::Result<()> {
        self.check_lease()?;
        let mut earlier = if_found(self.content(key))?;
        let mut attempt = 1;
        loop {
            let (bytes, condition) = match earlier {
                Some(Content { bytes, version }) => {
                    (changed(&bytes), Condition::Unchanged(version))
                }
                None => (changed(&[]), Condition::Absent),
            };
            let bytes = Bytes::from(bytes);
            let Err(error) = self.put_noted(key, bytes.clone(), condition) else {
                return Ok(());
            };
            earlier = self.read_again(key)?;
            if earlier.as_ref().is_some_and(|found| found.bytes == bytes) {
                return Ok(());
            }
            if attempt == ATTEMPTS {
                return Err(error);
            }
            attempt += 1;
            // The change may be that of a writer that has taken the lease over.
            self.own_lease()?.renew()?;
        }
    }

    /// Commits a log entry. `lease` explains why it is announced first.
    pub(super) fn create(&self, key: &Key, bytes: &[u8]) -> Result<(), NotCreated> {
        let announce = || {
            let lease = self.own_lease()?;
            lease.check()?;
            self.check_reads()?;
            lease.announce(self.name_within(key)?)?;
            Ok(lease)
        };
        let lease = announce().map_err(NotCreated::Surely)?;
        let found = self.fill(key, bytes).map_err(NotCreated::Maybe)?;
        lease.settle();
        if found == bytes {
            return Ok(());
        }
        // If the lease is lost, that is the better reason to give.
        let taken = || io::Error::new(io::ErrorKind::AlreadyExists, "another writer has made it");
        Err(NotCreated::Surely(
            lease.renew().err().unwrap_or_else(taken),
        ))
    }

    /// Keeps the commit that an earlier writer has announced from being made later.
    pub(super) fn fence(&self, lease: &Lease) -> io::Result<()> {
        let Some(entry) = lease.entry() else {
            return Ok(());
        };
        let key = self.key_of_name(&entry)?;
        if self.follows_an_entry(&key)? {
            // On a server that ignores the condition, the void entry would replace a commit.
            lease.check()?;
            self.fill(&key, VOID_ENTRY.as_bytes())?;
        }
        lease.settle();
        Ok(())
    }

    /// Someone may have removed the table since, or restored a backup of it. A later entry would then
    /// leave a gap in its log.
    fn follows_an_entry(&self, entry: &Key) -> io::Result<bool> {
        let (log, name) = split(entry);
        let digits = name.trim_end_matches(".json");
        let version: u64 = digits.parse().map_err(io::Error::other)?;
        let Some(before) = version.checked_sub(1) else {
            return Ok(true);
        };
        let before = log.join(format!("{before:0width$}.json", width = digits.len()));
        Ok(self.bucket.wait(self.bucket.head(&before))?.is_some())
    }

    /// Puts an object unless there is one, and gives the bytes that it then has. A put that has
    /// failed may still arrive later, so the outcome is known only once some object is there.
    fn fill(&self, key: &Key, bytes: &[u8]) -> io::Result<Bytes> {
        let bytes = Bytes::copy_from_slice(bytes);
        let mut attempt = 1;
        loop {
            let Err(error) = self.put_noted(key, bytes.clone(), Condition::Absent) else {
                return Ok(bytes);
            };
            if let Ok(Some(found)) = self.read_again(key) {
                return Ok(found.bytes);
            }
            if attempt == ATTEMPTS {
                return Err(error);
            }
            attempt += 1;
        }
    }

    pub(super) fn remove(&self, keys: &[Key]) -> io::Result<()> {
        for some in keys.chunks(REMOVALS_IN_CALL) {
            for key in some {
                self.uploads.give_up(key);
            }
            self.check_lease()?;
            self.check_reads()?;
            let removed = self.bucket.wait(self.bucket.remove(some));
            self.with_known(|known| {
                for key in some {
                    match removed {
                        Ok(()) => known.note_removal(key),
                        Err(_) => known.forget(key),
                    }
                }
            });
            removed?;
        }
        Ok(())
    }

    fn put_noted(&self, key: &Key, bytes: Bytes, condition: Condition) -> io::Result<()> {
        let put = self.bucket.put(key, bytes.clone(), condition);
        match self.bucket.wait(put) {
            Ok(version) => {
                self.note_found(key, bytes, version);
                Ok(())
            }
            Err(error) => {
                self.with_known(|known| known.forget(key));
                Err(error)
            }
        }
    }

    /// Asks the server, whatever is known.
    fn read_again(&self, key: &Key) -> io::Result<Option<Content>> {
        let Some((content, _)) = if_found(self.bucket.wait(self.bucket.get(key)))? else {
            return Ok(None);
        };
        self.note_found(key, content.bytes.clone(), content.version.clone());
        Ok(Some(content))
    }

    fn note_found(&self, key: &Key, bytes: Bytes, version: Version) {
        self.with_known(|known| {
            known.note_put(key, bytes.len(), &version);
            known.note_content(key, &Content { bytes, version });
        });
    }
}
