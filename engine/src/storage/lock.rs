//! Lets one writer at a time into a warehouse on disk. The system frees the lock when its process
//! ends, however that ends.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use rulefold_rules::value::{Heap, Type, printed};

use crate::error::{Error, Result};
use crate::runtime::{Event, Runtime, now_micros};

const FILE: &str = "_lock";
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The right to write to a warehouse, which lasts until this is dropped.
pub struct Lock {
    _guard: Box<dyn Send + Sync>,
}

impl Lock {
    pub(super) fn until_dropped(guard: impl Send + Sync + 'static) -> Lock {
        Lock {
            _guard: Box::new(guard),
        }
    }
}

struct LockedFile(File);

/// Waits until the lock is free, and tells the runtime's observer who holds it meanwhile.
pub(super) fn take(folder: &Path, runtime: &Runtime) -> Result<Lock> {
    let path = folder.join(FILE);
    let mut file = File::options()
        .create(true)
        .append(true)
        .open(&path)
        .map_err(Error::on("open", &path))?;
    let mut has_told = false;
    // It asks again and again, because Ctrl-C would not end a wait inside the system.
    while let Err(refusal) = file.try_lock() {
        if let TryLockError::Error(error) = refusal {
            return Err(Error::on("lock", &path)(error));
        }
        if !has_told {
            runtime.tell(Event::Waiting(&holder(&path)));
            has_told = true;
        }
        runtime.cancellation.check()?;
        std::thread::sleep(POLL_INTERVAL);
    }
    // The signature may fail: a full disk must not keep out the vacuum that would free it.
    _ = file
        .set_len(0)
        .and_then(|()| writeln!(file, "{}", signature(None)));
    Ok(Lock::until_dropped(LockedFile(file)))
}

pub(super) fn is_held(folder: &Path) -> bool {
    File::open(folder.join(FILE))
        .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

impl Drop for LockedFile {
    /// Closing the file would not free the lock while a child process, which another thread is just
    /// starting, still has the file open.
    fn drop(&mut self) {
        _ = self.0.unlock();
    }
}

/// Who holds the lock, for the message of a writer that must wait.
pub(super) fn signature(machine: Option<&str>) -> String {
    let user = match std::env::var("USER") {
        Ok(user) => format!(" of {user}"),
        Err(_) => String::new(),
    };
    let machine = match machine {
        Some(machine) => format!(" on {machine}"),
        None => String::new(),
    };
    let whole_second = now_micros() / 1_000_000 * 1_000_000;
    let since = printed(Type::Timestamp, whole_second.into(), &Heap::default());
    format!(
        "process {}{user}{machine}, since {since} UTC",
        std::process::id()
    )
}

fn holder(path: &Path) -> String {
    let signature = fs::read_to_string(path).ok();
    let first_line = signature.as_deref().and_then(|text| text.lines().next());
    first_line.unwrap_or("another process").into()
}
