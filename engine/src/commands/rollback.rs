//! `rollback`: returns a store to its state before a request, with all that depends on that.

use crate::control::{Actor, Closed};
use crate::dataset::Catalog;
use crate::error::{Error, Result};
use crate::request::{LiveListing, lost_by_rollback};
use crate::text::listed;
use crate::warehouse::{RolledBack, Writer};
use crate::workspace::Workspace;

/// Which request to roll back, and how.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rollback {
    /// The request's number.
    pub request: u64,
    /// Also rolls back the store's later requests, and those downstream that took their changes.
    /// Without it, the rollback is refused if there are any.
    pub cascade: bool,
    /// Goes on although a file that was taken cannot be loaded again.
    pub force: bool,
}

impl Rollback {
    /// This request alone.
    pub fn of(request: u64) -> Rollback {
        Rollback {
            request,
            cascade: false,
            force: false,
        }
    }

    /// This request, and all that must go with it.
    pub fn cascading(request: u64) -> Rollback {
        Rollback {
            cascade: true,
            ..Rollback::of(request)
        }
    }
}

pub(crate) fn rollback(workspace: &Workspace, options: &Rollback) -> Result<Vec<RolledBack>> {
    let writer = Writer::open(workspace)?;
    let plan = writer.plan_rollback(options.request)?;
    let requests = plan.requests();
    if requests.len() > 1 && !options.cascade {
        return Err(needs_cascade(options.request, &requests));
    }
    if !options.force {
        let listing = LiveListing::new(workspace);
        for store in &plan.stores {
            let lost = lost_by_rollback(workspace.model(), &listing, &store.now, &store.before)?;
            if !lost.is_empty() {
                return Err(Error::failed(format!(
                    "a rollback would lose history of `{}`: {}. `--force` goes on all the same",
                    store.now.name,
                    listed(lost, "file")
                )));
            }
        }
    }
    let catalog = Catalog::current(workspace);
    for store in &plan.stores {
        if let Some(id) = workspace.model().stores.id_of(&store.now.name)
            && let Some(closed) = Closed::of(&catalog, id, Actor::Rollback)
        {
            match store.changed_files(&catalog.schema(id))? {
                Some(changes) => closed.check_changes(&store.now, &changes)?,
                None => closed.check_same(&store.now, &store.before)?,
            }
        }
    }
    writer.roll_back(&plan)?;
    Ok(requests)
}

fn needs_cascade(request: u64, all: &[RolledBack]) -> Error {
    let mut message =
        format!("request {request} can go only with these, which `--cascade` rolls back too:");
    for other in all.iter().filter(|other| other.request != request) {
        message += &format!("\n  request {} into `{}`", other.request, other.store);
    }
    Error::failed(message)
}
