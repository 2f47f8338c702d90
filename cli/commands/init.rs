//! `rulefold init`: writes an example project that runs as it is, and links its schema for editors.

use std::fs;
use std::path::{Path, PathBuf};

use rulefold_engine::Error;
use rulefold_rules::model::json_schema;

use crate::invocation::{Invocation, Outcome, PROJECT_FILE, Status};

const SCHEMA_FILE: &str = "rulefold.schema.json";

#[derive(clap::Args)]
pub struct Init {
    /// The folder to write it to
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Which project to write
    #[arg(long, value_name = "NAME", default_value = "sales")]
    example: Example,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Example {
    /// One load that splits each sale between two sales groups
    Sales,
    /// The month-end close of five companies, from trial balances to statements
    Close,
}

/// A file's path within its project, and its content.
type File = (&'static str, &'static [u8]);

/// Builds these files of a folder into the program. `include` in `Cargo.toml` must cover the folder,
/// or the published crate cannot be built.
macro_rules! embedded {
    ($folder:literal: $($name:literal,)*) => {
        &[$(($name, include_bytes!(concat!($folder, "/", $name))),)*]
    };
}

const SALES: &[File] = embedded!("../template":
    "rulefold.toml",
    "sales.test.toml",
    "data/customers.csv",
    "data/sales_2024_01.csv",
);

const CLOSE: &[File] = embedded!("../../fixtures/close":
    "rulefold.toml",
    "data/account_map.csv",
    "data/accounts.csv",
    "data/entities.csv",
    "data/rates.csv",
    "data/statement_lines.csv",
    "data/trial_balances.xlsx",
    "tests/closed.test.toml",
    "tests/controls.test.toml",
    "tests/translation.test.toml",
);

impl Example {
    fn files(self) -> &'static [File] {
        match self {
            Example::Sales => SALES,
            Example::Close => CLOSE,
        }
    }

    fn command_that_shows_the_result(self) -> &'static str {
        match self {
            Example::Sales => "rulefold show sales",
            Example::Close => "rulefold show balance_sheet --pivot period",
        }
    }
}

impl Init {
    pub fn execute(&self, invocation: &mut Invocation) -> Outcome {
        let folder = invocation.writable_folder(&self.dir)?;
        let files = self.example.files();
        check_nothing_is_overwritten(&folder, files)?;
        for &(name, content) in files {
            if name == PROJECT_FILE {
                write_file(&folder.join(name), &with_link_to_schema(content))?;
            } else {
                write_file(&folder.join(name), content)?;
            }
        }
        let schema = format!("{:#}\n", json_schema());
        write_if_absent(&folder.join(SCHEMA_FILE), &schema)?;
        write_if_absent(&folder.join(".gitignore"), "/warehouse/\n")?;
        invocation.say(&format!(
            "wrote a project to {}. In that folder, try:\n  rulefold run\n  {}\n  rulefold test",
            folder.display(),
            self.example.command_that_shows_the_result()
        ));
        Ok(Status::Done)
    }
}

/// Editors for TOML take a file's schema from this comment in its first line.
fn with_link_to_schema(project: &[u8]) -> Vec<u8> {
    let link = format!("#:schema ./{SCHEMA_FILE}\n");
    [link.as_bytes(), project].concat()
}

fn check_nothing_is_overwritten(folder: &Path, files: &[File]) -> Result<(), Error> {
    for (name, _) in files {
        let path = folder.join(name);
        if path.exists() {
            return Err(Error::wrong_call(format!(
                "{} already exists, so nothing was written",
                path.display()
            )));
        }
    }
    Ok(())
}

fn write_if_absent(path: &Path, text: &str) -> Result<(), Error> {
    if path.exists() {
        return Ok(());
    }
    write_file(path, text.as_bytes())
}

fn write_file(path: &Path, content: &[u8]) -> Result<(), Error> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder).map_err(Error::on("create", folder))?;
    }
    fs::write(path, content).map_err(Error::on("write", path))
}
