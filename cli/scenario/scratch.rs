//! The temporary folder of a scenario, and the commands that run in it.
//!
//! The folder holds a warehouse of its own, and the files that the steps write, which hide the
//! project's files of the same name. Commands run in this process, as they would on the command
//! line, but with their results and messages captured.

use std::fs;
use std::iter;
use std::path::{Path, PathBuf};

use clap::Parser;
use clap::error::ErrorKind;
use indexmap::IndexMap;
use rulefold_engine::internal::{
    DefinitionText, Settings, SourceOverride, is_address, remove_objects_below,
};
use tempfile::TempDir;

use super::file::{Step, declared_sources};
use crate::arguments::{Arguments, Command, Options};
use crate::console::{Capture, Console};
use crate::invocation::{Invocation, Status, source_patterns, within_scratch};

const LEAVES_SCRATCH: &str =
    "a scenario stays in its scratch folder, so it cannot use `-C`, `--warehouse` or `test`";

pub(super) struct Scratch<'a> {
    /// The call of `rulefold test`.
    outer: &'a Invocation,
    project_folder: PathBuf,
    /// The scenario's own definitions, which stand in for the project file.
    definitions: Option<DefinitionText>,
    folder: TempDir,
    /// In the folder, or below the address that `rulefold test` has been given as its `--warehouse`.
    warehouse: PathBuf,
    /// By the source's name in lower case.
    given: IndexMap<String, GivenFiles>,
    /// How many files have been given, so that each gets a new name.
    given_count: usize,
}

/// The files that the steps so far have given to one source.
struct GivenFiles {
    files: Vec<PathBuf>,
    /// Whether the source reads its own files too.
    beside_own: bool,
    /// Whether a later step's `project` has dropped the source. Its files wait for its return.
    has_left: bool,
}

/// A command that has run, and what it has printed.
pub(super) struct CommandRun {
    pub ending: Ending,
    pub output: String,
    pub messages: String,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    Succeeded,
    Failed,
    /// The command line has a mistake, such as an unknown option, so nothing has run.
    NotUnderstood,
}

impl<'a> Scratch<'a> {
    pub fn new(
        outer: &'a Invocation,
        project_folder: PathBuf,
        definitions: Option<DefinitionText>,
    ) -> Result<Scratch<'a>, String> {
        let folder = tempfile::tempdir()
            .map_err(|error| format!("cannot make a scratch folder: {error}"))?;
        let warehouse = match &outer.options.warehouse {
            Some(address) if is_address(address) => {
                let unique = folder.path().file_name().unwrap_or_default().display();
                address.join(format!("_scenario{unique}"))
            }
            _ => folder.path().join("warehouse"),
        };
        Ok(Scratch {
            warehouse,
            outer,
            project_folder,
            definitions,
            folder,
            given: IndexMap::new(),
            given_count: 0,
        })
    }

    fn files_folder(&self) -> PathBuf {
        self.folder.path().join("files")
    }

    /// Makes these the definitions of all later commands.
    pub fn replace_definitions(&mut self, definitions: DefinitionText) {
        let declared = declared_sources(&definitions.text);
        for (source, given) in &mut self.given {
            given.has_left = declared
                .as_ref()
                .is_some_and(|names| !names.contains(source));
        }
        self.definitions = Some(definitions);
    }

    /// Takes away a file that a step or a command has written.
    pub fn remove_file(&mut self, name: &str) -> Result<(), String> {
        let path = within_scratch(&self.files_folder(), Path::new(name))
            .map_err(|error| error.to_string())?;
        if !path.is_file() {
            return Err(format!(
                "cannot remove {name}, because no earlier step has written it"
            ));
        }
        for given in self.given.values_mut() {
            given.files.retain(|file| *file != path);
        }
        remove(&path)
    }

    /// Writes the files of a step's `given`, `add` and `write`.
    pub fn provide_files(&mut self, step: &Step) -> Result<(), String> {
        fs::create_dir_all(self.files_folder()).map_err(|error| error.to_string())?;
        for (source, text) in &step.given {
            let only_file = GivenFiles {
                files: vec![self.write_source_file(source, text)?],
                beside_own: false,
                has_left: false,
            };
            // The earlier files must really go, or a rebuild would still find them by their names.
            if let Some(replaced) = self.given.insert(source.to_lowercase(), only_file) {
                for file in &replaced.files {
                    remove(file)?;
                }
            }
        }
        for (source, text) in &step.add {
            let path = self.write_source_file(source, text)?;
            let none_yet = GivenFiles {
                files: Vec::new(),
                beside_own: true,
                has_left: false,
            };
            let given = self.given.entry(source.to_lowercase()).or_insert(none_yet);
            given.files.push(path);
            given.has_left = false;
        }
        for (name, text) in &step.write {
            self.write_file(name, text)?;
        }
        Ok(())
    }

    /// The file lies in a hidden folder, so that no glob of the project matches it a second time.
    fn write_source_file(&mut self, source: &str, text: &str) -> Result<PathBuf, String> {
        self.given_count += 1;
        let stem = source.replace(|character: char| !character.is_alphanumeric(), "_");
        self.write_file(&format!(".given/{stem}_{}.csv", self.given_count), text)
    }

    fn write_file(&self, name: &str, text: &str) -> Result<PathBuf, String> {
        let path = within_scratch(&self.files_folder(), Path::new(name))
            .map_err(|error| error.to_string())?;
        let cannot_write = |error| format!("cannot write {name}: {error}");
        if let Some(parent) = path.parent() {
            fs::create_dir_all(parent).map_err(cannot_write)?;
        }
        fs::write(&path, text).map_err(cannot_write)?;
        Ok(path)
    }

    /// Runs the command that these words make after `rulefold`. A command that fails is no error
    /// here, but one that a scenario must not run is.
    pub fn run(&self, words: Vec<String>) -> Result<CommandRun, String> {
        let words = iter::once("rulefold".into()).chain(words);
        let Arguments { options, command } = match Arguments::try_parse_from(words) {
            Ok(arguments) => arguments,
            Err(error) => return Ok(CommandRun::ended_by_parser(&error)),
        };
        if options.folder.is_some()
            || options.warehouse.is_some()
            || matches!(command, Command::Test(_) | Command::Bridge(_))
        {
            return Err(LEAVES_SCRATCH.into());
        }
        let output = Capture::default();
        let messages = Capture::default();
        let console = Console::captured(&output, &messages);
        let mut invocation = Invocation::new(self.options(options), console);
        invocation.settings = self.settings();
        let ending = match invocation.execute(&command) {
            Status::Done => Ending::Succeeded,
            Status::Failed | Status::Wrong | Status::Interrupted => Ending::Failed,
        };
        Ok(CommandRun {
            ending,
            output: output.text(),
            messages: messages.text(),
        })
    }

    /// A command's own options, with those of `rulefold test` where it gives none.
    fn options(&self, own: Options) -> Options {
        let outer = &self.outer.options;
        Options {
            folder: Some(self.project_folder.clone()),
            warehouse: Some(self.warehouse.clone()),
            set: outer.set.iter().cloned().chain(own.set).collect(),
            source: own.source,
            today: own.today.or(outer.today.clone()),
            threads: own.threads.or(outer.threads),
            package_size: own.package_size.or(outer.package_size),
            memory: own.memory.or(outer.memory),
            format: own.format,
        }
    }

    fn settings(&self) -> Settings {
        // The last override of a source counts, so given files win over the outer `--source`.
        let mut sources: Vec<_> = source_patterns(&self.outer.options).collect();
        for (name, given) in self.given.iter().filter(|(_, given)| !given.has_left) {
            let files = SourceOverride::Given {
                files: given.files.clone(),
                beside: given.beside_own,
            };
            sources.push((name.clone(), files));
        }
        Settings {
            definitions: self.definitions.clone(),
            shadow: Some(self.files_folder()),
            sources,
            ..self.outer.settings.clone()
        }
    }
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        if is_address(&self.warehouse) {
            // Objects that stay harm nothing, and the scenario's outcome matters more.
            _ = remove_objects_below(&self.warehouse);
        }
    }
}

fn remove(path: &Path) -> Result<(), String> {
    fs::remove_file(path).map_err(|error| format!("cannot remove {}: {error}", path.display()))
}

impl CommandRun {
    /// The parser ends a command at a mistake, and also to print the help or the version.
    fn ended_by_parser(error: &clap::Error) -> CommandRun {
        let ending = match error.kind() {
            ErrorKind::DisplayHelp | ErrorKind::DisplayVersion => Ending::Succeeded,
            ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => Ending::Failed,
            _ => Ending::NotUnderstood,
        };
        CommandRun {
            ending,
            output: String::new(),
            messages: error.to_string(),
        }
    }
}
