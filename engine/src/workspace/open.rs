//! Opens a project: reads its files, checks it, and settles what the caller has chosen.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rulefold_rules::definition::{Definition, Typed};
use rulefold_rules::diagnostic::{self, Code};
use rulefold_rules::limits;
use rulefold_rules::model::{Origin, Root, Source};
use rulefold_rules::program::{Native, ParameterValues};
use rulefold_rules::value::{Cell, Heap, Spelling, Type, parse};
use serde::{Deserialize, Serialize};

use super::{Recipe, SourceOverride, Sources, Workspace};
use crate::error::{Diagnostic, Error, Result, accepted};
use crate::runtime::{Runtime, RuntimeOptions};
use crate::source::{Finder, encoding};
use crate::storage::{Address, LocalStorage, ObjectStorage, Storage, is_address};
use crate::table::{FormerNames, TableDirectory};
use crate::text::{digest, json};

const PROJECT_FILE: &str = "rulefold.toml";

/// The text of a file of definitions, and the name under which messages show it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct DefinitionText {
    pub name: String,
    pub text: String,
}

/// For the project file and for each glob of `include`, the files that it gave.
pub(crate) type Texts = BTreeMap<String, Vec<DefinitionText>>;

#[derive(Default)]
pub(crate) struct OpenOptions {
    pub folder: PathBuf,
    /// A scenario's scratch folder, whose files hide the project's.
    pub shadow: Option<PathBuf>,
    /// Definitions in place of the project file's.
    pub definitions: Option<DefinitionText>,
    /// The project's files as another process has read them. These are not read again.
    pub texts: Texts,
    /// In place of the project's own. A relative path starts at the project's folder.
    pub warehouse: Option<PathBuf>,
    /// `None` is the file system or the object storage that the warehouse's path names.
    pub storage: Option<Arc<dyn Storage>>,
    /// Names and values, as `--set` takes them.
    pub parameters: Vec<(String, String)>,
    pub today: Option<String>,
    pub sources: Vec<(String, SourceOverride)>,
    pub natives: Vec<Native>,
    pub runtime: RuntimeOptions,
}

impl Workspace {
    /// Reads and checks the project. It reads no data. The error has every mistake in the definition.
    pub fn open(options: OpenOptions) -> Result<Workspace> {
        let folder = std::path::absolute(options.folder.join("."))
            .map_err(Error::on("find", &options.folder))?;
        let is_scenario = options.shadow.is_some();
        let finder = Finder {
            folders: options.shadow.into_iter().chain([folder.clone()]).collect(),
        };
        let mut files = ProjectFiles {
            finder: &finder,
            texts: options.texts,
        };
        let root = files.root(&folder, options.definitions.clone())?;
        let memory = options.runtime.memory;
        let has_natives = !options.natives.is_empty();
        let runtime = Runtime::new(options.runtime)?;
        let mut definition = runtime
            .install(|| Definition::new(root, &mut |pattern| files.read(pattern), options.natives));
        let warnings = check_sources(&mut definition)?;
        check_overrides(&definition, &options.sources)?;
        let parameters = parameter_values(&definition, &options.parameters)?;
        let today = options.today.as_deref().map(parse_today).transpose()?;
        let warehouse = match options.warehouse {
            Some(chosen) => chosen,
            None => definition
                .model
                .warehouse_of(&super::sources::variable)
                .map_err(Error::wrong_call)?
                .map_or("warehouse".into(), PathBuf::from),
        };
        let (warehouse, storage) = locate_warehouse(&folder, &warehouse)?;
        let tables = TableDirectory {
            folder: warehouse,
            storage: options.storage.unwrap_or(storage),
            former_names: Arc::new(FormerNames::of(&definition.model)),
        };
        let mut project_digest = None;
        if !has_natives {
            let all = (
                env!("CARGO_PKG_VERSION"),
                &files.texts,
                &options.definitions,
            );
            project_digest = Some(digest(json(&all)?.as_bytes()));
        }
        let recipe = Recipe {
            folder,
            warehouse: tables.folder.clone(),
            texts: files.texts,
            definitions: options.definitions,
            parameters: options.parameters,
            memory,
            tuning: runtime.tuning,
        };
        let sources = Sources::new(finder, options.sources, is_scenario);
        Ok(Workspace {
            definition,
            warnings,
            runtime,
            sources,
            tables,
            parameters,
            today,
            recipe,
            digest: project_digest,
        })
    }
}

/// The warehouse's absolute path or its address, and the storage that holds it.
fn locate_warehouse(project: &Path, warehouse: &Path) -> Result<(PathBuf, Arc<dyn Storage>)> {
    let address =
        Address::of(warehouse).map_err(|why| Error::wrong_call(format!("the warehouse {why}")))?;
    let Some(address) = address else {
        return Ok((project.join(warehouse), Arc::new(LocalStorage)));
    };
    let path = address.to_path();
    // Starting anew in the bucket would silently leave out all that this folder holds.
    let mistaken = project.join(warehouse);
    if mistaken.join("_format").exists() {
        return Err(Error::wrong_call(format!(
            "an earlier release has taken {} for a folder, and made the warehouse in {}; \
             copy its files to the bucket, and remove that folder",
            path.display(),
            mistaken.display()
        )));
    }
    let storage = ObjectStorage::new(address)
        .map_err(|why| Error::wrong_call(format!("cannot use {}: {why}", path.display())))?;
    Ok((path, Arc::new(storage)))
}

/// Reads the project's files, and keeps their texts for the [`Recipe`].
struct ProjectFiles<'a> {
    finder: &'a Finder,
    texts: Texts,
}

impl ProjectFiles<'_> {
    fn root(&mut self, folder: &Path, definitions: Option<DefinitionText>) -> Result<Root> {
        if let Some(definitions) = definitions {
            return Ok(Root::Scenario(definitions.into()));
        }
        let is_on_disk = self
            .finder
            .folders
            .iter()
            .any(|folder| folder.join(PROJECT_FILE).exists());
        if !is_on_disk && !self.texts.contains_key(PROJECT_FILE) {
            return Err(Error::wrong_call(format!(
                "there is no {PROJECT_FILE} in {}; `rulefold init` writes one",
                folder.display()
            )));
        }
        let mut found = self.read(PROJECT_FILE).map_err(Error::wrong_call)?;
        let file = found
            .pop()
            .ok_or_else(|| Error::internal("the project file was found, but not read"))?;
        Ok(Root::Project(file))
    }

    fn read(&mut self, pattern: &str) -> Result<Vec<Origin>, String> {
        if is_address(Path::new(pattern)) {
            return Err("a project's own files must be on disk, and this is an address".into());
        }
        if !self.texts.contains_key(pattern) {
            let mut texts = Vec::new();
            for file in self
                .finder
                .find(pattern)
                .map_err(|error| error.to_string())?
            {
                // Scenarios end in `.toml` too, and a glob passes over them.
                if !file.name.ends_with(".test.toml") {
                    texts.push(DefinitionText::read(&file.path, &file.name)?);
                }
            }
            self.texts.insert(pattern.into(), texts);
        }
        Ok(self.texts[pattern]
            .iter()
            .cloned()
            .map(Origin::from)
            .collect())
    }
}

impl DefinitionText {
    /// The text of a TOML file, if it is within the limit.
    pub fn read(path: &Path, name: &str) -> Result<DefinitionText, String> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(limits::BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| format!("cannot read {name}: {error}"))?;
        if bytes.len() > limits::BYTES {
            return Err(format!(
                "{name} is larger than the limit of 16 MiB for a project file"
            ));
        }
        let text = String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = memchr::memchr_iter(b'\n', valid).count() + 1;
            format!("{name}, line {line}: these bytes are not UTF-8; save the file with the encoding UTF-8")
        })?;
        Ok(DefinitionText {
            name: name.into(),
            text,
        })
    }
}

impl From<DefinitionText> for Origin {
    fn from(DefinitionText { name, text }: DefinitionText) -> Origin {
        Origin { name, text }
    }
}

/// Adds the checks that need this crate's libraries. Gives the definition's warnings, or fails if
/// it has errors.
fn check_sources(definition: &mut Definition) -> Result<Vec<Diagnostic>> {
    for source in definition.model.sources.values() {
        definition.diagnostics.extend(check_encoding(source));
        definition.diagnostics.extend(check_path(source));
    }
    definition
        .diagnostics
        .sort_by_key(|diagnostic| diagnostic.span);
    let diagnostics = Diagnostic::all(&definition.diagnostics, &definition.files);
    if diagnostics.iter().any(Diagnostic::is_error) {
        return Err(Error::definition(diagnostics));
    }
    Ok(diagnostics)
}

fn check_encoding(source: &Source) -> Option<diagnostic::Diagnostic> {
    let name = source.delimited.encoding.as_ref()?;
    let why = encoding(&source.delimited).err()?;
    let help =
        "examples are \"utf-8\", \"utf-16\", \"windows-1252\", \"iso-8859-2\" and \"shift_jis\"";
    Some(diagnostic::Diagnostic::new(Code::BadValue, name.span, why).help(help))
}

fn check_path(source: &Source) -> Option<diagnostic::Diagnostic> {
    let path = source.path.as_ref()?;
    let bad_value =
        |message: String| diagnostic::Diagnostic::new(Code::BadValue, path.span, message);
    if path.text.trim().is_empty() {
        let help = "name a file, or a glob such as \"data/*.csv\"";
        return Some(bad_value("this path is empty".into()).help(help));
    }
    if let Err(why) = check_address(&path.text) {
        let refusal = bad_value(format!("the path {why}"));
        if path.text.starts_with("postgres") {
            return Some(refusal.help("a database is read with `url` in place of `path`"));
        }
        return Some(refusal);
    }
    let error = glob::Pattern::new(&path.text).err()?;
    let help = "`*` matches within a name and `**/` any folders; a plain `[` is written `[[]`";
    Some(bad_value(format!("this is not a glob: {}", error.msg)).help(help))
}

/// A placeholder may stand for the bucket, so any letter stands in for its marks.
fn check_address(path: &str) -> Result<(), String> {
    let plain = path.replace(['$', '{', '}'], "x");
    Address::of(Path::new(&plain)).map(drop)
}

fn check_overrides(definition: &Definition, overrides: &[(String, SourceOverride)]) -> Result<()> {
    let sources = &definition.model.sources;
    for (name, _) in overrides {
        if sources.get(name).is_none() {
            let known = sources.values().map(|source| source.name.text.as_str());
            return Err(Error::unknown("source", name, known));
        }
    }
    Ok(())
}

/// The defaults, with the caller's values in their place.
fn parameter_values(
    definition: &Definition,
    given: &[(String, String)],
) -> Result<ParameterValues> {
    let parameters = &definition.model.parameters;
    let mut values = definition.defaults.clone();
    for (name, text) in given {
        let parameter = parameters
            .id_of(name)
            .ok_or_else(|| Error::unknown("parameter", name, parameters.keys()))?;
        let typed = Typed {
            name: &format!("--set {name}"),
            text,
        };
        let (value, _warnings) = accepted(definition.parameter(parameter, typed))?;
        values[parameter] = Some(value);
    }
    Ok(values)
}

fn parse_today(text: &str) -> Result<i64> {
    match parse(text, Type::Date, &Spelling::DEFAULT, &mut Heap::default()) {
        Ok(day) if day != Cell::NULL => Ok(day.integer()),
        _ => Err(Error::wrong_call(format!(
            "today's date `{text}` is not a date such as 2024-03-14"
        ))),
    }
}
