//! Gives a table's folder another name, which object storage cannot do in one step.
//!
//! The objects are copied within the server, and the old ones are then removed. Meanwhile a note in
//! the warehouse says which of the two folders is incomplete, and that one counts as not there. So
//! the folder seems to move at the moment at which the note changes. The next writer finishes a
//! move that was cut off.

use std::io;

use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path as Key;
use serde::{Deserialize, Serialize};

use super::ObjectStorage;
use crate::storage::bucket::CALLS_AT_ONCE;
use crate::storage::if_found;

pub(super) const NOTE: &str = "_moving";

/// The folders are named within the warehouse.
#[derive(Serialize, Deserialize)]
struct Move {
    from: String,
    to: String,
    is_copied: bool,
}

impl ObjectStorage {
    pub(super) fn move_folder(&self, from: &Key, to: &Key) -> io::Result<()> {
        let begun = Move {
            from: self.name_within(from)?,
            to: self.name_within(to)?,
            is_copied: false,
        };
        self.write_note(&begun)?;
        self.carry_out(begun)
    }

    pub(super) fn finish_moving(&self) -> io::Result<()> {
        match self.read_note()? {
            Some(unfinished) => self.carry_out(unfinished),
            None => Ok(()),
        }
    }

    /// The folder that a move has half made or half removed, if one is under way.
    pub(super) fn incomplete_folder(&self) -> io::Result<Option<String>> {
        let incomplete = |note: Move| if note.is_copied { note.from } else { note.to };
        Ok(self.read_note()?.map(incomplete))
    }

    fn read_note(&self) -> io::Result<Option<Move>> {
        let Some(content) = if_found(self.content(&self.key_of_name(NOTE)?))? else {
            return Ok(None);
        };
        Ok(Some(serde_json::from_slice(&content.bytes)?))
    }

    fn write_note(&self, note: &Move) -> io::Result<()> {
        self.replace(&self.key_of_name(NOTE)?, &serde_json::to_vec(note)?)
    }

    fn carry_out(&self, mut note: Move) -> io::Result<()> {
        let from = self.key_of_name(&note.from)?;
        let to = self.key_of_name(&note.to)?;
        let listing = self.bucket.list_below(&from, usize::MAX);
        let objects = self.bucket.wait(listing)?;
        let keys: Vec<Key> = objects.into_iter().map(|meta| meta.location).collect();
        if !note.is_copied {
            self.copy_all(&keys, &from, &to)?;
            note.is_copied = true;
            self.write_note(&note)?;
        }
        self.remove(&keys)?;
        self.remove(&[self.key_of_name(NOTE)?])?;
        self.with_known(|known| known.forget_listings());
        Ok(())
    }

    fn copy_all(&self, keys: &[Key], from: &Key, to: &Key) -> io::Result<()> {
        let copy = async |key: &Key| {
            let within = key.prefix_match(from).into_iter().flatten();
            let target: Key = to.parts().chain(within).collect();
            self.bucket.copy(key, &target).await
        };
        for some in keys.chunks(16 * CALLS_AT_ONCE) {
            self.check_lease()?;
            let copying = stream::iter(some)
                .map(Ok)
                .try_for_each_concurrent(CALLS_AT_ONCE, &copy);
            self.bucket.wait(copying)?;
        }
        Ok(())
    }
}
