//! What a commit does to a table, and the log entry that says so.

use super::log::{Action, CommitInfo, DataFile, KIND_PROPERTY, Metadata, Protocol, Removal};
use super::renames::Renaming;
use super::{CommitMetadata, FORMAT, Table};
use crate::error::Result;
use crate::rows::Schema;
use crate::runtime::now_micros;
use crate::text::json;

pub(crate) struct Commit {
    pub operation: Operation,
    /// The schema from this commit on. `None` leaves it as it is.
    pub schema: Option<Schema>,
    pub added: Vec<DataFile>,
    pub removed: Vec<DataFile>,
    /// The change files. Without any, readers take the rows of the removed files as deleted, and
    /// those of the added files as inserted.
    pub changes: Vec<DataFile>,
    pub metadata: CommitMetadata,
}

/// What other engines call a commit when they show a table's history. Rulefold never reads it.
#[derive(Clone, Copy)]
pub(crate) enum Operation {
    /// A request into an empty store.
    Write,
    /// A request into a filled store.
    Merge,
    /// A rollback.
    Restore,
    Vacuum,
    /// The same rows are put into other files, which readers of the change feed pass over.
    Compact,
    /// An error stack is emptied.
    DiscardErrors,
    /// Files, fields or loads are known by new names.
    Rename,
    /// New controls have been tried on all rows.
    Control,
}

impl Operation {
    fn name(self) -> &'static str {
        match self {
            Operation::Write => "WRITE",
            Operation::Merge => "MERGE",
            Operation::Restore => "RESTORE",
            Operation::Vacuum => "VACUUM",
            Operation::Compact => "OPTIMIZE",
            Operation::Rename => "RENAME",
            Operation::Control => "CONTROL",
            Operation::DiscardErrors => "DISCARD ERRORS",
        }
    }
}

impl Commit {
    /// A commit that changes only what rulefold remembers, and no row.
    pub fn of_metadata(operation: Operation, metadata: CommitMetadata) -> Commit {
        Commit {
            operation,
            schema: None,
            added: Vec::new(),
            removed: Vec::new(),
            changes: Vec::new(),
            metadata,
        }
    }

    /// The text of the entry that makes this commit the table's next version.
    pub(super) fn into_entry_text(self, table: &Table) -> Result<String> {
        let mut text = String::new();
        for action in self.into_actions(table)? {
            text += &json(&action)?;
            text.push('\n');
        }
        Ok(text)
    }

    fn into_actions(self, table: &Table) -> Result<Vec<Action>> {
        let now = now_millis();
        let info = CommitInfo {
            timestamp: now,
            operation: self.operation.name().into(),
            engine_info: concat!("rulefold ", env!("CARGO_PKG_VERSION")).into(),
            rulefold: CommitMetadata {
                format: FORMAT,
                renaming: table.unrecorded.clone(),
                ..self.metadata
            },
        };
        let mut actions = vec![Action::CommitInfo(Box::new(info))];
        // The log may start with an entry that changes nothing.
        if table.state.metadata.is_none() {
            actions.push(Action::Protocol(Protocol::OURS));
        }
        let renames_fields = table.unrecorded.as_ref().is_some_and(Renaming::has_fields);
        if let Some(schema) = self.schema.as_ref().or(table.stored.as_ref())
            && (renames_fields || table.stored.as_ref() != Some(schema))
        {
            actions.push(Action::MetaData(metadata_with(table, schema, now)?));
        }
        let data_change = !matches!(self.operation, Operation::Compact);
        for file in self.removed {
            actions.push(Action::Remove(removal(file, now, data_change)));
        }
        for file in self.added {
            actions.push(Action::Add(DataFile {
                data_change,
                ..file
            }));
        }
        actions.extend(self.changes.into_iter().map(Action::Cdc));
        Ok(actions)
    }
}

/// The time as the log holds it.
pub(super) fn now_millis() -> i64 {
    now_micros() / 1000
}

fn removal(file: DataFile, now: i64, data_change: bool) -> Removal {
    Removal {
        path: file.path,
        deletion_timestamp: now,
        data_change,
        extended_file_metadata: true,
        partition_values: file.partition_values,
        size: file.size,
    }
}

/// The table's metadata with this schema. A table keeps the id and the time of its first commit.
fn metadata_with(table: &Table, schema: &Schema, now: i64) -> Result<Metadata> {
    let properties = [
        ("delta.enableChangeDataFeed", "true"),
        // Otherwise another engine's clean-up would delete the log, which is the loads' history.
        ("delta.logRetentionDuration", "interval 36500 days"),
        (KIND_PROPERTY, schema.kind.name()),
    ];
    let earlier = table.state.metadata.as_ref();
    Ok(Metadata {
        id: match earlier {
            Some(earlier) => earlier.id.clone(),
            None => uuid::Uuid::new_v4().to_string(),
        },
        format: serde_json::json!({ "provider": "parquet", "options": {} }),
        schema_string: schema.to_delta()?,
        partition_columns: Vec::new(),
        configuration: properties
            .map(|(name, value)| (name.into(), value.into()))
            .into(),
        created_time: earlier.map_or(now, |earlier| earlier.created_time),
    })
}
