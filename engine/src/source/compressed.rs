//! A file is the same whether or not it has been compressed, so that archiving it in its place
//! changes no number.

use std::collections::{HashMap, HashSet};

use super::SourceFile;
use crate::error::{Error, Result};

/// A file's name without the ending of its compression: `x.csv.gz` is `x.csv`.
pub(crate) fn unpacked_name(name: &str) -> &str {
    match name.rsplit_once('.') {
        Some((plain, ending))
            if ending.eq_ignore_ascii_case("gz") || ending.eq_ignore_ascii_case("zst") =>
        {
            plain
        }
        _ => name,
    }
}

/// Of a file that lies beside its compressed self, only the first. None is read.
pub(crate) fn first_of_twins(found: &[SourceFile]) -> Vec<SourceFile> {
    let mut names = HashSet::new();
    let is_first = |file: &&SourceFile| names.insert(unpacked_name(&file.name).to_string());
    found.iter().filter(is_first).cloned().collect()
}

/// The same, but it fails if the bytes of such twins differ.
pub(crate) fn without_twins(
    mut found: Vec<SourceFile>,
    fingerprint: impl Fn(&SourceFile) -> Result<String>,
) -> Result<Vec<SourceFile>> {
    if found
        .iter()
        .all(|file| unpacked_name(&file.name) == file.name)
    {
        return Ok(found);
    }
    let mut firsts: HashMap<&str, &SourceFile> = HashMap::new();
    let mut twins = HashSet::new();
    for file in &found {
        let first = *firsts.entry(unpacked_name(&file.name)).or_insert(file);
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
