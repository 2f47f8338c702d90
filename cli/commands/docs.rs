//! `rulefold docs`: writes the project's web page.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rulefold_engine::Error;

use crate::invocation::{Invocation, Outcome, Status};
use crate::page::{GENERATOR_TAG, Warehouse, page};

#[derive(clap::Args)]
pub struct Docs {
    /// The folder to write index.html to
    #[arg(default_value = "docs")]
    dir: PathBuf,
}

impl Docs {
    pub fn execute(&self, invocation: &mut Invocation) -> Outcome {
        let project = invocation.project()?;
        let folder = invocation.writable_folder(&self.dir)?;
        let warehouse = Warehouse {
            requests: project.requests()?,
            standings: project.status()?,
            seen_at: SystemTime::now(),
        };
        let html = page(project.definition(), &warehouse);
        let path = folder.join("index.html");
        check_may_overwrite(&path)?;
        fs::create_dir_all(&folder).map_err(Error::on("write", &path))?;
        fs::write(&path, html).map_err(Error::on("write", &path))?;
        invocation.say(&format!("wrote {}", path.display()));
        Ok(Status::Done)
    }
}

/// Protects an `index.html` that somebody else has written.
fn check_may_overwrite(path: &Path) -> Result<(), Error> {
    if let Ok(existing) = fs::read(path)
        && !String::from_utf8_lossy(&existing).contains(GENERATOR_TAG)
    {
        return Err(Error::wrong_call(format!(
            "{} is not a page that rulefold wrote; name another folder",
            path.display()
        )));
    }
    Ok(())
}
