//! DataFrames that stand in for a source's files.
//!
//! Before a job is planned, the driver has the executors write each DataFrame that it needs to
//! Parquet in the warehouse. From then on it is a file like any other, and every attempt and every
//! pass reads the same rows.

use std::path::Path;

use rulefold_rules::model::{Job, JobId};

use super::protocol::parsed;
use super::task::on_executor;
use super::{Call, Cluster};
use crate::error::{Error, Result};
use crate::request::order::need_of_order;
use crate::source::remove_staged;
use crate::storage::{is_address, upload};
use crate::workspace::Workspace;

/// The folder in the warehouse that holds DataFrames while a run reads them.
const FRAMES: &str = "_frames";

/// Stages the DataFrames that this job reads, unless that has been done. A failure is kept with its
/// DataFrame, and fails the requests that ask for its files.
pub(crate) fn stage_frames(workspace: &Workspace, cluster: &dyn Cluster, job: JobId) {
    for &source in &workspace.definition.dependencies.needs[job].sources {
        let source = &workspace.model().sources[source];
        if let Some(frame) = workspace.sources.frame(source) {
            frame.stage(
                source,
                &workspace.tables.folder.join(FRAMES),
                |columns, folder| {
                    let reports = cluster.call(Call::Stage {
                        source: &source.name.key(),
                        columns,
                        folder,
                    })?;
                    parsed(&reports.concat())
                },
            );
        }
    }
}

/// Copies a file of a DataFrame from an executor's own disk to its place in the warehouse. The driver
/// has made the folder, so an executor that lacks it has another disk.
pub fn put_frame_part(file: &Path, place: &Path) -> Result<()> {
    let outcome = if is_address(place) {
        upload(file, place)
    } else {
        let copied = std::fs::copy(file, place);
        copied.map(drop).map_err(Error::on("write", place))
    };
    outcome.map_err(|error| on_executor(error, place))
}

/// Removes what a run that was cut off has left. Only the holder of the lock may call this.
pub(crate) fn remove_stale_frames(workspace: &Workspace) {
    let tables = &workspace.tables;
    let folder = tables.folder.join(FRAMES);
    // In a bucket this question costs no call, whereas removing nothing would.
    if tables.storage.has_folder(&folder).unwrap_or(false) {
        remove_staged(&folder);
    }
}

/// Refuses a DataFrame without an order, if this job's result would depend on how Spark happened
/// to cut it.
pub(crate) fn check_frame_order(workspace: &Workspace, job: JobId) -> Result<()> {
    let model = workspace.model();
    let Job::Load(load) = model.jobs[job] else {
        return Ok(());
    };
    for &source in &workspace.definition.dependencies.needs[job].sources {
        let source = &model.sources[source];
        if workspace
            .sources
            .frame(source)
            .is_some_and(|frame| !frame.is_ordered)
            && let Some(why) = need_of_order(&workspace.definition, load)
        {
            let source = &source.name;
            return Err(Error::wrong_call(format!(
                "the DataFrame for `{source}` has no order, and `{}` {why}; name an order column: order={{\"{source}\": \"COLUMN\"}}",
                model.transformations[load].name
            )));
        }
    }
    Ok(())
}
