//! All that an executor needs to open a project as the driver has, without seeing its files.

use std::path::{Path, PathBuf};

use rulefold_rules::model::Connections;
use serde::{Deserialize, Serialize};

use super::open::Texts;
use super::{DefinitionText, OpenOptions, Workspace};
use crate::error::Result;
use crate::runtime::{RuntimeOptions, Tuning, default_memory_limit, processors};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Recipe {
    pub(super) folder: PathBuf,
    pub(super) warehouse: PathBuf,
    pub(super) texts: Texts,
    pub(super) definitions: Option<DefinitionText>,
    pub(super) parameters: Vec<(String, String)>,
    /// The limit that the caller has chosen, if any.
    pub(super) memory: Option<usize>,
    pub(super) tuning: Tuning,
}

impl Recipe {
    pub fn warehouse(&self) -> &Path {
        &self.warehouse
    }

    /// Only the driver reads and writes databases, so no executor gets their passwords.
    pub fn without_connections(&self) -> Recipe {
        let mut recipe = self.clone();
        let mut connections = Connections::default();
        let files = recipe.texts.values_mut().flatten();
        for file in files.chain(&mut recipe.definitions) {
            file.text = connections.remove_from(&file.text);
        }
        recipe
    }

    /// Opens the project for one of the tasks that share this machine, each with so many threads.
    pub fn open(self, threads: usize) -> Result<Workspace> {
        let threads = threads.max(1);
        let tasks = processors().div_ceil(threads);
        let memory = self
            .memory
            .unwrap_or_else(|| default_memory_limit() / tasks);
        let runtime = RuntimeOptions {
            threads: Some(threads),
            memory: Some(memory),
            tuning: Tuning {
                times_rules: false,
                ..self.tuning
            },
            ..RuntimeOptions::default()
        };
        Workspace::open(OpenOptions {
            folder: self.folder,
            warehouse: Some(self.warehouse),
            texts: self.texts,
            definitions: self.definitions,
            parameters: self.parameters,
            runtime,
            ..OpenOptions::default()
        })
    }
}
