//! Gives a table's folder another name, which object storage cannot do in one step.
//!
//! The objects are copied within the server, and the old ones are then removed. Meanwhile the lease
//! says which of the two folders is incomplete, and that one counts as not there. So the folder seems
//! to move at the moment at which the lease changes, and the next writer finishes a move that was
//! cut off. Only the lease's holder can change the lease, so no call that arrives late starts a move.

use std::io;

use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path as Key;

use super::ObjectStorage;
use super::lease_object::Move;
use crate::storage::bucket::CALLS_AT_ONCE;

/// An empty object that is there during a move. It spares readers a look at the lease at all other times.
pub(super) const SIGN: &str = "_moving";

/// The lease is checked after so many copies.
const COPIES_IN_STEP: usize = 16 * CALLS_AT_ONCE;

impl ObjectStorage {
    pub(super) fn move_folder(&self, from: &Key, to: &Key) -> io::Result<()> {
        let begun = Move {
            from: self.name_within(from)?,
            to: self.name_within(to)?,
            is_copied: false,
        };
        self.replace(&self.key_of_name(SIGN)?, &[])?;
        self.own_lease()?.note_move(Some(begun))?;
        self.finish_moving()
    }

    pub(super) fn finish_moving(&self) -> io::Result<()> {
        let lease = self.own_lease()?;
        if let Some(unfinished) = lease.unfinished_move() {
            let from = self.key_of_name(&unfinished.from)?;
            let to = self.key_of_name(&unfinished.to)?;
            let listing = self.bucket.list_below(&from, usize::MAX);
            let mut objects = self.bucket.wait(listing)?;
            // Rulefold writes no empty file, and some tools mark a folder with one.
            objects.retain(|meta| meta.size > 0);
            let keys: Vec<Key> = objects.into_iter().map(|meta| meta.location).collect();
            if !unfinished.is_copied {
                self.copy_all(&keys, &from, &to)?;
                lease.note_move(Some(Move {
                    is_copied: true,
                    ..unfinished
                }))?;
            }
            self.remove(&keys)?;
            lease.note_move(None)?;
            self.with_known(|known| known.forget_listings());
        }
        if self.names(&self.root.key)?.contains(SIGN) {
            self.remove(&[self.key_of_name(SIGN)?])?;
        }
        Ok(())
    }

    /// The folder that a move has half made or half removed, if one is under way.
    pub(super) fn incomplete_folder(&self) -> io::Result<Option<String>> {
        let found = self.bucket.wait(self.lease_object()?.read())?;
        let Some(unfinished) = found.and_then(|found| found.record.pending.moving) else {
            return Ok(None);
        };
        Ok(Some(if unfinished.is_copied {
            unfinished.from
        } else {
            unfinished.to
        }))
    }

    fn copy_all(&self, keys: &[Key], from: &Key, to: &Key) -> io::Result<()> {
        let copy = async |key: &Key| {
            let within = key.prefix_match(from).into_iter().flatten();
            let target: Key = to.parts().chain(within).collect();
            self.bucket.copy(key, &target).await
        };
        for some in keys.chunks(COPIES_IN_STEP) {
            self.check_lease()?;
            let copying = stream::iter(some)
                .map(Ok)
                .try_for_each_concurrent(CALLS_AT_ONCE, &copy);
            self.bucket.wait(copying)?;
        }
        Ok(())
    }
}
