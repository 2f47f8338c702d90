//! A file is the same whether or not it has been compressed, so that archiving it in its place
//! changes no number.

use std::collections::{HashMap, HashSet};

use super::SourceFile;
use crate::error::{Error, Result};

/// A file's name without the ending of its compression: `x.csv.gz` is `x.csv`.
pub(crate) fn plain_name(name: &str) -> &str {
    match name.rsplit_once('.') {
        Some((plain, ending))
            if ending.eq_ignore_ascii_case("gz") || ending.eq_ignore_ascii_case("zst") =>
        {
            plain
        }
        _ => name,
    }
}

/// Of a file that lies beside its compressed self, only the first stays. It fails if their bytes differ.
pub(crate) fn without_twins(
    mut found: Vec<SourceFile>,
    fingerprint: impl Fn(&SourceFile) -> Result<String>,
) -> Result<Vec<SourceFile>> {
    if found.iter().all(|file| plain_name(&file.name) == file.name) {
        return Ok(found);
    }
    let mut firsts: HashMap<&str, &SourceFile> = HashMap::new();
    let mut twins = HashSet::new();
    for file in &found {
        let first = *firsts.entry(plain_name(&file.name)).or_insert(file);
        if first.name == file.name {
            continue;
        }
        if fingerprint(first)? != fingerprint(file)? {
            return Err(Error::failed(format!(
                "{} and {} count as one file, but their records differ; move or rename one of them",
                first.name, file.name
            )));
        }
        twins.insert(file.name.clone());
    }
    found.retain(|file| !twins.contains(&file.name));
    Ok(found)
}
