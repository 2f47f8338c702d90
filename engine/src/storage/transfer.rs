//! What is written to object storage outside a warehouse's tables: exports, staged DataFrames, and
//! the scratch warehouses of scenarios.

use std::fs::File;
use std::io;
use std::path::Path;

use super::{Address, Bucket, address_of};
use crate::error::{Error, Result};

/// Copies a file to an address. The object appears whole or not at all.
pub fn upload(file: &Path, address: &Path) -> Result<()> {
    let target = parsed(address)?;
    let send = || {
        let bucket = Bucket::of(&target)?;
        bucket.wait(bucket.upload(&target.key, File::open(file)?))
    };
    send().map_err(Error::on("write", address))
}

/// Removes every object below an address.
pub fn remove_objects_below(address: &Path) -> Result<()> {
    let folder = parsed(address)?;
    let remove = || -> io::Result<()> {
        let bucket = Bucket::of(&folder)?;
        let objects = bucket.wait(bucket.list_below(&folder.key, usize::MAX))?;
        let keys: Vec<_> = objects.into_iter().map(|meta| meta.location).collect();
        bucket.wait(bucket.remove(&keys))
    };
    remove().map_err(Error::on("remove", address))
}

fn parsed(address: &Path) -> Result<Address> {
    address_of(address)?.ok_or_else(|| Error::internal("a path on disk is used as an address"))
}
