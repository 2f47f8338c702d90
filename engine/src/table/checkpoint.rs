//! Checkpoints, which keep the time to open a table from growing with its history.
//!
//! Every hundredth commit writes two: the table's [`State`] as JSON for rulefold, and a Delta
//! checkpoint in Parquet for other engines. Both only save time, since the log is never shortened.

use std::path::PathBuf;
use std::sync::Arc;

use arrow_schema::DataType::{Boolean, Int32, Int64, Utf8};
use arrow_schema::{DataType, Field, Schema};
use parquet::arrow::ArrowWriter;

use super::log::{Action, Protocol};
use super::snapshot::State;
use super::{LOG, OWN, Table, check_format};
use crate::error::{Error, Result};
use crate::storage::{IfExists, Step};
use crate::text::json;

/// How many versions lie between two checkpoints.
pub(super) const INTERVAL: u64 = 100;

pub(super) const DELTA_ENDING: &str = ".checkpoint.parquet";

/// Whether the commit of this version writes checkpoints.
pub(super) fn is_due(version: u64) -> bool {
    version > 0 && version.is_multiple_of(INTERVAL)
}

pub(super) fn state_path(table: &Table, version: u64) -> PathBuf {
    let name = format!("state-{version:020}.json");
    table.folder.join(OWN).join(name)
}

fn version_in_name(name: &str) -> Option<u64> {
    let digits = name.strip_prefix("state-")?.strip_suffix(".json")?;
    digits.parse().ok()
}

/// The version of rulefold's latest checkpoint.
pub(super) fn latest_version(table: &Table) -> Result<Option<u64>> {
    let names = table.storage.list_if_there(&table.folder.join(OWN))?;
    Ok(names.iter().filter_map(|name| version_in_name(name)).max())
}

/// The latest saved state that holds at most so many entries. A checkpoint that is missing or
/// unreadable is passed over, because the log tells the same.
pub(super) fn read_latest(table: &Table, entries: u64) -> Result<Option<State>> {
    for nth in (1..entries.div_ceil(INTERVAL)).rev() {
        let path = state_path(table, nth * INTERVAL);
        if let Ok(bytes) = table.storage.read(&path)
            && let Ok(state) = serde_json::from_slice::<State>(&bytes)
        {
            check_format(state.format, &path)?;
            return Ok(Some(state));
        }
    }
    Ok(None)
}

/// Writes both checkpoints of the table's latest version.
pub(super) fn write(table: &Table) -> Result<()> {
    let version = table.state.entries - 1;
    let path = state_path(table, version);
    let state = json(&table.state)?;
    table
        .storage
        .put(&path, state.as_bytes(), IfExists::Replace)?;
    write_for_delta(table, version)
}

/// Writes the Delta checkpoint of the table's version again, if there is one and it says otherwise.
pub(super) fn renew_for_delta(table: &Table) -> Result<()> {
    let path = delta_path(table, table.state.entries - 1);
    let Some(old) = table.storage.read_if_there(&path)? else {
        return Ok(());
    };
    let new = encode(&actions_of(table)?).map_err(Error::on("encode", &path))?;
    if new != old {
        table.storage.put(&path, &new, IfExists::Replace)?;
    }
    Ok(())
}

fn delta_path(table: &Table, version: u64) -> PathBuf {
    let name = format!("{version:020}{DELTA_ENDING}");
    table.folder.join(LOG).join(name)
}

fn actions_of(table: &Table) -> Result<Vec<Action>> {
    let Some(metadata) = table.state.metadata.clone() else {
        return Err(Error::internal("a table with commits has no metadata"));
    };
    let mut actions = vec![Action::Protocol(Protocol::OURS), Action::MetaData(metadata)];
    actions.extend(table.state.files.iter().cloned().map(Action::Add));
    Ok(actions)
}

fn write_for_delta(table: &Table, version: u64) -> Result<()> {
    let storage = &table.storage;
    let log = table.folder.join(LOG);
    let actions = actions_of(table)?;
    let bytes = encode(&actions).map_err(Error::on("encode a checkpoint for", &log))?;
    let path = delta_path(table, version);
    storage.put(&path, &bytes, IfExists::Replace)?;

    // A reader that is told of a checkpoint fails if a power failure has lost it.
    storage.step(Step::Sync(&log))?;
    let pointer = serde_json::json!({ "version": version, "size": actions.len() }).to_string();
    let pointer_path = log.join("_last_checkpoint");
    storage.put(&pointer_path, pointer.as_bytes(), IfExists::Replace)
}

/// A Parquet file with a row for each action.
fn encode(actions: &[Action]) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
    let schema = Arc::new(action_schema());
    let mut decoder = arrow_json::ReaderBuilder::new(schema.clone())
        .with_batch_size(actions.len())
        .build_decoder()?;
    decoder.serialize(actions)?;
    let rows = decoder.flush()?.ok_or("it has no actions")?;
    let mut writer = ArrowWriter::try_new(Vec::new(), schema, None)?;
    writer.write(&rows)?;
    Ok(writer.into_inner()?)
}

/// The columns of a Delta checkpoint: one for each kind of action, of which a row fills one.
fn action_schema() -> Schema {
    let protocol = vec![
        field("minReaderVersion", Int32),
        field("minWriterVersion", Int32),
    ];
    let metadata = vec![
        field("id", Utf8),
        group("format", vec![field("provider", Utf8), text_map("options")]),
        field("schemaString", Utf8),
        Field::new_list("partitionColumns", field("element", Utf8), true),
        text_map("configuration"),
        field("createdTime", Int64),
    ];
    let file = vec![
        field("path", Utf8),
        text_map("partitionValues"),
        field("size", Int64),
        field("dataChange", Boolean),
    ];
    let mut add = file.clone();
    add.extend([
        field("modificationTime", Int64),
        field("stats", Utf8),
        text_map("tags"),
    ]);
    let mut remove = file;
    remove.push(field("deletionTimestamp", Int64));
    Schema::new(vec![
        group("protocol", protocol),
        group("metaData", metadata),
        group("add", add),
        group("remove", remove),
    ])
}

fn field(name: &str, ty: DataType) -> Field {
    Field::new(name, ty, true)
}

fn group(name: &str, fields: Vec<Field>) -> Field {
    Field::new_struct(name, fields, true)
}

fn text_map(name: &str) -> Field {
    let key = Field::new("key", Utf8, false);
    Field::new_map(name, "key_value", key, field("value", Utf8), false, true)
}
