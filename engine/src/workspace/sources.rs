//! Where each source's records are: at its own `path` or `url`, or in what the caller has put in
//! their place.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rulefold_rules::model::{Database, Format, ParameterValues, Source, SourceId};

use super::Workspace;
use crate::error::{Error, Result};
use crate::source::{Finder, Frame, SourceFile, Supplier, glob_of_folder};
use crate::storage::{address_of, is_address};

/// What a caller puts in the place of a source's own files or database.
#[derive(Clone, Debug)]
pub enum SourceOverride {
    /// A path or glob, from `--source`.
    Pattern(String),
    /// A DataFrame of Spark's.
    Frame(Arc<Frame>),
    /// A scenario's texts, beside the source's own files or in their place.
    Given { files: Vec<PathBuf>, beside: bool },
}

pub(crate) struct Sources {
    pub finder: Finder,
    /// Under each source's name in lower case.
    overrides: HashMap<String, SourceOverride>,
    /// A scenario never reaches outside its folder, so it neither reads nor writes a database,
    /// and a source on object storage has no files of its own.
    pub is_scenario: bool,
}

impl Sources {
    /// Where a source has several overrides, the last counts.
    pub fn new(
        finder: Finder,
        overrides: Vec<(String, SourceOverride)>,
        is_scenario: bool,
    ) -> Sources {
        let overrides = overrides
            .into_iter()
            .map(|(name, chosen)| (name.to_lowercase(), chosen))
            .collect();
        Sources {
            finder,
            overrides,
            is_scenario,
        }
    }

    fn override_of(&self, source: &Source) -> Option<&SourceOverride> {
        self.overrides.get(&source.name.key())
    }

    /// The DataFrame that stands in for the source, if one does.
    pub fn frame(&self, source: &Source) -> Option<&Frame> {
        match self.override_of(source) {
            Some(SourceOverride::Frame(frame)) => Some(frame),
            _ => None,
        }
    }

    /// The database that the source is read from. `None` where it is read from files.
    pub fn database<'a>(&self, source: &'a Source) -> Option<&'a Database> {
        if self.is_scenario || self.override_of(source).is_some() {
            return None;
        }
        source
            .database
            .as_ref()
            .filter(|database| !database.url.is_empty())
    }

    /// Whether the caller has named other files in the place of the source's own.
    pub fn is_overridden(&self, source: &Source) -> bool {
        matches!(self.override_of(source), Some(SourceOverride::Pattern(_)))
    }
}

impl Workspace {
    /// The path or glob of the source's files. `None` where something else stands in their place.
    /// Fails if nothing says where the source is.
    pub fn pattern(
        &self,
        source: SourceId,
        parameters: &ParameterValues,
    ) -> Result<Option<String>> {
        let source = &self.model().sources[source];
        let sources = &self.sources;
        match sources.override_of(source) {
            Some(SourceOverride::Pattern(pattern)) => return Ok(Some(pattern.clone())),
            Some(SourceOverride::Given { beside: false, .. } | SourceOverride::Frame(_)) => {
                return Ok(None);
            }
            None if source.path.is_none()
                && sources.database(source).is_none()
                && !sources.is_scenario =>
            {
                let name = &source.name;
                return Err(Error::wrong_call(format!(
                    "the source `{name}` has no `path` or `url`; add one, or give `--source {name}=PATH`"
                )));
            }
            Some(SourceOverride::Given { beside: true, .. }) | None => {}
        }
        // Without its parameter's text, the glob would match the files of every value.
        for &parameter in &source.path_parameters {
            if parameters[parameter]
                .as_ref()
                .is_some_and(|value| value.printed().is_empty())
            {
                let name = &self.model().parameters[parameter].field.name;
                return Err(Error::wrong_call(format!(
                    "the `path` of `{}` needs the parameter `{name}`, which is empty",
                    source.name
                )));
            }
        }
        if sources.is_scenario && self.has_address(source) {
            return Ok(None);
        }
        self.model()
            .path_of(source, parameters, &variable)
            .map_err(Error::wrong_call)
    }

    fn has_address(&self, source: &Source) -> bool {
        let written = source.path.as_ref().map(|path| path.text.clone());
        let filled = self.model().any_path_of(source, &variable);
        filled
            .or(written)
            .is_some_and(|path| is_address(Path::new(&path)))
    }

    /// The source's path, if that may lead to a Delta table.
    pub fn path_of_table(&self, id: SourceId, parameters: &ParameterValues) -> Option<String> {
        let source = &self.model().sources[id];
        let is_given = matches!(self.sources.override_of(source), Some(SourceOverride::Given { files, .. }) if !files.is_empty());
        if is_given || !matches!(source.format, None | Some(Format::Delta)) {
            return None;
        }
        // Whoever asks for its files gets the error.
        self.pattern(id, parameters).ok().flatten()
    }

    /// The source's files, in the order in which they are read. A DataFrame counts as one file,
    /// once the driver has staged it. It fails for a Delta table, which only a `Catalog` opens.
    pub fn files(&self, id: SourceId, parameters: &ParameterValues) -> Result<Vec<SourceFile>> {
        let source = &self.model().sources[id];
        let sources = &self.sources;
        if let Some(staged) = sources.frame(source).and_then(Frame::staged_file) {
            return Ok(vec![staged?]);
        }
        let mut files = match self.pattern(id, parameters)? {
            Some(pattern) => sources.finder.find(&pattern)?,
            None => Vec::new(),
        };
        if let Some(table) = files.first().and_then(SourceFile::table) {
            return Err(Error::failed(format!(
                "{} is a Delta table, which the source `{}` cannot read as files; set `format = \"delta\"`",
                table.name(),
                source.name
            )));
        }
        for file in &mut files {
            file.note_partitions(source);
        }
        if let Some(SourceOverride::Given { files: given, .. }) = sources.override_of(source) {
            for path in given {
                let file = sources.finder.file(path.clone())?;
                files.push(SourceFile {
                    supplier: Supplier::Scenario,
                    ..file
                });
            }
        }
        Ok(files)
    }

    /// The files that the wildcards of a source's `path` find with any values of its parameters. A
    /// path without wildcards has none. `None` if they cannot be listed.
    pub fn files_of_any_values(&self, source: SourceId) -> Option<Vec<SourceFile>> {
        let source = &self.model().sources[source];
        let written = &source.path.as_ref()?.text;
        // A `${VARIABLE}` may hold some too.
        let may_have_wildcards = written.contains(['*', '?', '[', '{']);
        if !may_have_wildcards || (self.sources.is_scenario && self.has_address(source)) {
            return Some(Vec::new());
        }
        let pattern = self.model().any_path_of(source, &variable)?;
        self.sources.finder.find(&pattern).ok()
    }

    /// Refuses to write a file where it would replace or become a source's file, or lie among those
    /// of the warehouse.
    pub fn check_may_export_to(&self, path: &Path) -> Result<()> {
        let shown = path.display();
        let path = match address_of(path)? {
            Some(address) => address.to_path(),
            None => std::path::absolute(path).map_err(Error::on("find", path))?,
        };
        if resolved(&path).starts_with(resolved(&self.tables.folder)) {
            return Err(Error::wrong_call(format!(
                "{shown} lies in the warehouse; export to another folder"
            )));
        }
        let finder = &self.sources.finder;
        for (id, source) in self.model().sources.iter() {
            let own = self.model().any_path_of(source, &variable);
            // A source whose path cannot be made in this call reads nothing in it either.
            let current = self.pattern(id, &self.parameters).ok().flatten();
            let mut patterns: Vec<String> = own.into_iter().chain(current).collect();
            for pattern in &mut patterns {
                if !pattern.contains('*') && finder.is_folder(pattern).unwrap_or(false) {
                    *pattern = glob_of_folder(pattern);
                }
            }
            if patterns.iter().any(|pattern| {
                finder.would_find(pattern, &path) || finder.would_find(pattern, &resolved(&path))
            }) {
                return Err(Error::wrong_call(format!(
                    "{shown} is on the `path` of the source `{}`, which would then load it; \
                     export to another name or folder",
                    source.name
                )));
            }
        }
        Ok(())
    }

    /// For a message: that the source has no files, and where they were looked for.
    pub fn no_files_found(&self, source: SourceId, parameters: &ParameterValues) -> Result<String> {
        Ok(match self.pattern(source, parameters)? {
            Some(pattern) => format!("no file matches `{pattern}`"),
            None => format!("`{}` has no files", self.model().sources[source].name),
        })
    }
}

/// The environment variable of this name. An empty one counts as not set, since a path with nothing
/// in its place would name another folder.
pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// An absolute path without links or `..`, as far as its folders exist.
fn resolved(path: &Path) -> PathBuf {
    if is_address(path) {
        return path.into();
    }
    for start in path.ancestors() {
        if let (Ok(real), Ok(rest)) = (start.canonicalize(), path.strip_prefix(start)) {
            return real.components().chain(rest.components()).collect();
        }
    }
    path.into()
}
