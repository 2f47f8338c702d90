//! One call of a command.
//!
//! An [`Invocation`] gives the command its project, its paths and its console as the options ask,
//! and turns the command's outcome into a message and an exit status.

use std::io;
use std::path::{Component, Path, PathBuf};

use rulefold_engine::internal::{Settings, SourceOverride, is_address};
use rulefold_engine::{Error, ErrorKind, Project, counted};

use crate::arguments::{Command, Format, Options, saturating_usize};
use crate::commands;
use crate::console::Console;
use crate::output::{self, Heading};
use crate::progress::{self, RunMode};

pub const PROJECT_FILE: &str = "rulefold.toml";

/// The exit status of a command.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    Done = 0,
    /// A load, a test or a comparison has failed.
    Failed = 1,
    /// The project or the call is wrong.
    Wrong = 2,
    /// The shell's convention for a process that Ctrl-C has ended.
    Interrupted = 130,
}

impl Status {
    pub fn code(self) -> u8 {
        self as u8
    }

    pub fn failed_if(has_failed: bool) -> Status {
        if has_failed {
            Status::Failed
        } else {
            Status::Done
        }
    }
}

/// Why a command has ended early.
pub enum Failure {
    Engine(Error),
    /// The results could not be written to the console.
    Output(io::Error),
}

pub type Outcome = Result<Status, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure::Engine(error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Failure {
        Failure::Output(error)
    }
}

pub struct Invocation {
    pub options: Options,
    pub console: Console,
    /// What the project is opened with, beside the options. A scenario or the bridge fills it in.
    pub settings: Settings,
    /// The error that has ended the command, which the bridge passes on.
    pub error: Option<Error>,
}

impl Invocation {
    pub fn new(options: Options, console: Console) -> Invocation {
        Invocation {
            options,
            console,
            settings: Settings::default(),
            error: None,
        }
    }

    /// Makes the first Ctrl-C ask the command to end, and the second end the process. Either leaves
    /// the warehouse whole.
    pub fn catch_interrupts(&self) {
        let cancellation = self.settings.cancellation.clone();
        _ = ctrlc::set_handler(move || {
            if cancellation.is_cancelled() {
                std::process::exit(Status::Interrupted.code().into());
            }
            cancellation.cancel();
        });
    }

    /// Runs a command to its end, and reports its error if it has one.
    pub fn execute(&mut self, command: &Command) -> Status {
        match commands::execute(command, self) {
            Ok(status) => match self.console.out.flush() {
                Ok(()) => status,
                Err(error) => self.report_output_error(&error, status),
            },
            Err(Failure::Output(error)) => self.report_output_error(&error, Status::Done),
            Err(Failure::Engine(error)) => {
                _ = self.console.out.flush();
                self.report_error(error)
            }
        }
    }

    /// A closed pipe means only that whoever reads the results has seen enough, so the command then
    /// keeps its `status`.
    fn report_output_error(&mut self, error: &io::Error, status: Status) -> Status {
        if error.kind() == io::ErrorKind::BrokenPipe {
            return status;
        }
        self.report_error(Error::failed(format!("cannot write the results: {error}")))
    }

    fn report_error(&mut self, error: Error) -> Status {
        let diagnostics = error.diagnostics().iter();
        let mistakes = diagnostics.filter(|found| found.is_error()).count();
        if mistakes == 0 {
            self.say(&format!("error: {error}"));
        } else {
            let mistakes = counted(mistakes as u64, "error");
            self.say(&format!("{error}\n\n{mistakes} found"));
        }
        let status = match error.kind() {
            ErrorKind::Definition => Status::Wrong,
            ErrorKind::Interrupted => Status::Interrupted,
            _ => Status::Failed,
        };
        self.error = Some(error);
        status
    }

    /// Writes a message, which is no part of the results.
    pub fn say(&self, message: &str) {
        self.console.messages.say(message);
    }

    /// The format of the results.
    pub fn format(&self) -> Format {
        match self.options.format {
            Some(format) => format,
            None if self.console.out_is_terminal => Format::Table,
            None => Format::Csv,
        }
    }

    /// Whether `--format` asks for results that a program can read, in place of prose.
    pub fn asks_for_data(&self) -> bool {
        matches!(self.options.format, Some(Format::Csv | Format::Json))
    }

    /// Prints rows as the command's results.
    pub fn print_rows(
        &mut self,
        headings: &[Heading],
        rows: impl IntoIterator<Item = Vec<String>>,
    ) -> io::Result<()> {
        let syntax = self.format().into();
        output::write_all(&mut self.console.out, syntax, headings, rows)
    }

    /// Prints rows only if `--format` is given. This is for what a command has told in messages.
    pub fn print_rows_if_asked(
        &mut self,
        headings: &[Heading],
        rows: impl IntoIterator<Item = Vec<String>>,
    ) -> io::Result<()> {
        if self.options.format.is_none() {
            return Ok(());
        }
        self.print_rows(headings, rows)
    }

    /// Resolves a path from the command line, which starts at the folder of `-C`.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        match &self.options.folder {
            Some(folder) if !is_address(path.as_ref()) => folder.join(path),
            _ => path.as_ref().into(),
        }
    }

    /// Resolves a path that the command will write to. In a scenario it lies in the scratch folder.
    pub fn writable_path(&self, path: &Path) -> Result<PathBuf, Error> {
        match &self.settings.shadow {
            Some(scratch) => within_scratch(scratch, path),
            None => Ok(self.path(path)),
        }
    }

    /// As [`Self::writable_path`], for a command that writes only to a disk.
    pub fn writable_folder(&self, path: &Path) -> Result<PathBuf, Error> {
        if is_address(path) {
            return Err(Error::wrong_call(
                "this command writes to a folder on disk, and not to an address",
            ));
        }
        self.writable_path(path)
    }

    /// Opens and checks the project.
    pub fn project(&self) -> Result<Project, Error> {
        self.project_for(RunMode::Real)
    }

    /// As [`Self::project`]. The mode only words the summaries of the requests.
    pub fn project_for(&self, mode: RunMode) -> Result<Project, Error> {
        let options = &self.options;
        let mut builder = Project::builder(self.path(".")).settings(self.project_settings(mode));
        if let Some(threads) = options.threads {
            builder = builder.threads(threads as usize);
        }
        for parameter in &options.set {
            builder = builder.parameter(&parameter.name, &parameter.value);
        }
        if let Some(warehouse) = &options.warehouse {
            builder = builder.warehouse(warehouse);
        }
        if let Some(today) = &options.today {
            builder = builder.today(today);
        }
        builder.open()
    }

    fn project_settings(&self, mode: RunMode) -> Settings {
        let mut settings = self.settings.clone();
        settings.sources.extend(source_patterns(&self.options));
        settings.package_size = self.options.package_size.map(saturating_usize);
        settings.memory = self.options.memory;
        if settings.observer.is_none() {
            settings.observer = Some(progress::observer(self.console.messages.clone(), mode));
        }
        settings
    }
}

/// The sources that `--source` gives other files, as [`Settings::sources`] takes them.
pub fn source_patterns(options: &Options) -> impl Iterator<Item = (String, SourceOverride)> {
    options.source.iter().map(|source| {
        let pattern = SourceOverride::Pattern(source.value.clone());
        (source.name.clone(), pattern)
    })
}

/// Joins a path to a scenario's scratch folder, unless it could lead out of that.
pub fn within_scratch(scratch: &Path, path: &Path) -> Result<PathBuf, Error> {
    if is_address(path) {
        return Err(Error::wrong_call(
            "a scenario writes only inside its scratch folder, and never to an address",
        ));
    }
    let stays_inside = path
        .components()
        .all(|component| matches!(component, Component::Normal(_) | Component::CurDir));
    if !stays_inside {
        return Err(Error::wrong_call(format!(
            "a scenario writes only inside its scratch folder, and {} lies outside",
            path.display()
        )));
    }
    Ok(scratch.join(path))
}
