//! Lets one writer at a time into a warehouse on object storage, where no system frees the lock of
//! a process that has ended.
//!
//! The lease is one object, which is only ever replaced on the condition that it has not changed.
//! It is never deleted, because servers disagree on what that condition means for a missing object.
//! Its holder rewrites it several times in each term. Whoever sees it unchanged for a whole term
//! may take it over, so no two machines need to agree on the time.
//!
//! # Why a writer that has lost its lease commits nothing
//!
//! A writer may be paused at any moment, and a call may be delayed for long, so looking at the
//! clock before a commit would not be enough. Instead, the writer first names the log entry in the
//! lease, which only the holder can do. Whoever takes the lease next finds that name, and puts a
//! void entry there unless the commit is there already. An entry is put only where none is, so the
//! commit has either been made before the next writer reads the table, or it can never be made.

use std::io;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use uuid::Uuid;

use super::lease_object::{Found, Holder, LeaseObject, Move, Pending, Record};
use crate::error::{Error, Result};
use crate::runtime::{Event, Runtime, locked};
use crate::storage::bucket::{Condition, Version};

const RENEWALS_IN_TERM: u32 = 6;
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const ATTEMPTS: usize = 5;

/// A lease that is this old by our clock has ended, and need not be watched for a term. S3 refuses the
/// calls of a machine whose clock is a quarter of an hour off. Elsewhere a wrong clock can make a
/// running writer fail, but can harm no table.
const SURELY_ENDED: Duration = Duration::from_secs(30 * 60);

/// A lease that has been taken. It may have been lost since.
pub(super) struct Lease {
    object: LeaseObject,
    holder: Holder,
    state: Mutex<State>,
}

struct State {
    /// Of the object as this writer has last put it.
    version: Version,
    pending: Pending,
    /// When that put was sent, or earlier.
    renewed: Moment,
    is_lost: bool,
    has_tried_conditions: bool,
}

/// A moment by both clocks, since the first stands still while a machine is suspended, and the second
/// may be set back.
#[derive(Clone, Copy)]
struct Moment(Instant, SystemTime);

impl Moment {
    fn now() -> Moment {
        Moment(Instant::now(), SystemTime::now())
    }

    fn elapsed(self) -> Duration {
        self.0.elapsed().max(self.1.elapsed().unwrap_or_default())
    }
}

/// A thread that renews a lease until this is dropped.
pub(super) struct Renewer {
    stop: Option<mpsc::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Lease {
    /// Waits until the lease is free or has ended, and takes it. It also gives what the last writer
    /// has handed over. `failure` names the object in an error.
    pub fn take(
        object: LeaseObject,
        runtime: &Runtime,
        failure: impl Fn(io::Error) -> Error,
    ) -> Result<(Lease, Bytes)> {
        let holder = Holder::new()?;
        let bucket = object.bucket.clone();
        let mut watch = Watch::default();
        let mut failures = 0;
        let mut handover = Bytes::new();
        let mut sent = Moment::now();
        let (version, pending) = loop {
            runtime.cancellation.check()?;
            let mut condition = Condition::Absent;
            let mut pending = Pending::default();
            match bucket.wait(object.read()).map_err(&failure)? {
                // Our last put has been made, and only its reply was lost.
                Some(found) if found.is_held_by(&holder) => {
                    break (found.version, found.record.pending);
                }
                Some(found) if watch.must_wait(&found, runtime) => {
                    failures = 0;
                    thread::sleep(POLL_INTERVAL);
                    continue;
                }
                Some(found) => {
                    condition = Condition::Unchanged(found.version);
                    pending = found.record.pending;
                    handover = found.handover;
                }
                None => {}
            }
            if failures == 0 {
                sent = Moment::now();
            }
            let record = Record::new(Some(&holder), &pending);
            let put = object.put(&record, &[], condition);
            match bucket.wait(within(holder.patience(), put)) {
                Ok(version) => break (version, pending),
                Err(error) if failures == 2 * ATTEMPTS => return Err(failure(error)),
                Err(_) => failures += 1,
            }
        };
        let state = Mutex::new(State {
            version,
            pending,
            renewed: sent,
            is_lost: false,
            has_tried_conditions: false,
        });
        let lease = Lease {
            object,
            holder,
            state,
        };
        Ok((lease, handover))
    }

    /// The log entry that this writer or an earlier one may have sent, and that is not settled.
    pub fn entry(&self) -> Option<String> {
        locked(&self.state).pending.entry.clone()
    }

    /// Names a log entry in the lease, which must be done before that entry is sent.
    pub fn announce(&self, entry: String) -> io::Result<()> {
        let mut state = locked(&self.state);
        if let Some(unsettled) = &state.pending.entry {
            return Err(io::Error::other(format!(
                "it is not known whether {unsettled} has been written"
            )));
        }
        state.pending.entry = Some(entry);
        let renewed = self.renew_locked(&mut state);
        if renewed.is_err() {
            state.pending.entry = None;
        }
        renewed
    }

    /// The announced entry is there, whoever has put it.
    pub fn settle(&self) {
        locked(&self.state).pending.entry = None;
    }

    pub fn unfinished_move(&self) -> Option<Move> {
        locked(&self.state).pending.moving.clone()
    }

    /// Notes in the lease how far a move has come, or that it has ended.
    pub fn note_move(&self, moving: Option<Move>) -> io::Result<()> {
        let mut state = locked(&self.state);
        state.pending.moving = moving;
        self.renew_locked(&mut state)
    }

    /// Fails unless this writer may still write. It asks the server only when in doubt.
    pub fn check(&self) -> io::Result<()> {
        let mut state = locked(&self.state);
        if state.is_lost || state.renewed.elapsed() > self.holder.term() / 2 {
            self.renew_locked(&mut state)?;
        }
        if !state.has_tried_conditions {
            self.try_conditions(&state)?;
            state.has_tried_conditions = true;
        }
        Ok(())
    }

    /// Starts a new term. It fails if another writer has taken the lease.
    pub fn renew(&self) -> io::Result<()> {
        self.renew_locked(&mut locked(&self.state))
    }

    /// Frees the lease. If that fails, it ends with its term.
    pub fn release(&self, handover: &[u8]) {
        let mut state = locked(&self.state);
        let record = Record::new(None, &state.pending);
        _ = self.replace(&mut state, &record, handover, self.holder.term());
        state.is_lost = true;
    }

    fn renew_locked(&self, state: &mut State) -> io::Result<()> {
        let record = Record::new(Some(&self.holder), &state.pending);
        self.replace(state, &record, &[], self.holder.patience())
    }

    fn replace(
        &self,
        state: &mut State,
        record: &Record,
        handover: &[u8],
        patience: Duration,
    ) -> io::Result<()> {
        let bucket = &self.object.bucket;
        let sent = Moment::now();
        let mut last_error = lost();
        for _ in 0..ATTEMPTS {
            if state.is_lost {
                return Err(lost());
            }
            let condition = Condition::Unchanged(state.version.clone());
            let put = self.object.put(record, handover, condition);
            match bucket.wait(within(patience, put)) {
                Ok(version) => {
                    state.version = version;
                    state.renewed = sent;
                    return Ok(());
                }
                Err(error) => last_error = error,
            }
            // This put or an earlier one may have been made, and only its reply lost.
            match bucket.wait(within(patience, self.object.read())) {
                Ok(Some(found)) if found.record == *record => {
                    state.version = found.version;
                    state.renewed = sent;
                    return Ok(());
                }
                Ok(Some(found)) if found.is_held_by(&self.holder) => state.version = found.version,
                Ok(_) => state.is_lost = true,
                Err(error) => last_error = error,
            }
        }
        Err(if state.is_lost { lost() } else { last_error })
    }

    /// Sends two puts that the server must refuse. One that accepts them would let two writers
    /// commit the same version.
    fn try_conditions(&self, state: &State) -> io::Result<()> {
        let record = Record::new(Some(&self.holder), &state.pending);
        let wrong_version = Version {
            tag: Some(format!("\"{}\"", Uuid::nil().simple())),
            generation: Some("1".into()),
        };
        let is_refused = async |condition: Condition| {
            let mut attempt = 1;
            loop {
                let put = self.object.put(&record, &[], condition.clone());
                match within(self.holder.patience(), put).await {
                    Ok(_) => return Ok(false),
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(true),
                    Err(error) if attempt == ATTEMPTS => return Err(error),
                    Err(_) => attempt += 1,
                }
            }
        };
        let both = futures::future::try_join(
            is_refused(Condition::Absent),
            is_refused(Condition::Unchanged(wrong_version)),
        );
        let (minds_presence, minds_version) = self.object.bucket.wait(both)?;
        if minds_presence && minds_version {
            return Ok(());
        }
        Err(io::Error::other(
            "the server ignores conditional puts (`If-None-Match` and `If-Match`), so two writers \
             could overwrite each other's requests. A warehouse needs a server that honours them",
        ))
    }
}

/// What a waiting writer has seen of the lease.
#[derive(Default)]
struct Watch {
    /// The version that was last seen, and since when.
    unchanged: Option<(Version, Instant)>,
    has_waited: bool,
}

impl Watch {
    /// Whether the lease is still another's. The first time, the runtime's observer is told whose.
    fn must_wait(&mut self, found: &Found, runtime: &Runtime) -> bool {
        let Some(holder) = &found.record.holder else {
            return false;
        };
        let since = match &self.unchanged {
            Some((version, since)) if *version == found.version => *since,
            _ => Instant::now(),
        };
        self.unchanged = Some((found.version.clone(), since));
        if since.elapsed() > holder.term() || found.age() > SURELY_ENDED {
            return false;
        }
        if !self.has_waited {
            runtime.tell(Event::Waiting(&holder.signature));
            self.has_waited = true;
        }
        true
    }
}

impl Renewer {
    pub fn start(lease: Arc<Lease>) -> io::Result<Renewer> {
        let (stop, stopped) = mpsc::channel::<()>();
        let interval = lease.holder.term() / RENEWALS_IN_TERM;
        let thread = thread::Builder::new().spawn(move || {
            while stopped.recv_timeout(interval) == Err(mpsc::RecvTimeoutError::Timeout) {
                // The next write finds out whether the lease has survived a failure.
                _ = lease.renew();
            }
        })?;
        Ok(Renewer {
            stop: Some(stop),
            thread: Some(thread),
        })
    }
}

impl Drop for Renewer {
    fn drop(&mut self) {
        drop(self.stop.take());
        if let Some(thread) = self.thread.take() {
            _ = thread.join();
        }
    }
}

async fn within<T>(patience: Duration, call: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    match tokio::time::timeout(patience, call).await {
        Ok(outcome) => outcome,
        Err(_) => Err(io::Error::other("the server does not answer")),
    }
}

fn lost() -> io::Error {
    io::Error::other(
        "this writer was paused or cut off for longer than its lease, and another has taken the \
         warehouse over; run the command again",
    )
}
