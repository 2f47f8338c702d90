//! Completes what a request remembers of its inputs, by which the next run tells that nothing is new.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::Running;
use super::enriching::ReadyRun;
use crate::error::Result;
use crate::request::plan::{Listed, Selection, SourceRecords};
use crate::request::unpacked_name;
use crate::table::{Content, Delivery, DeliveryId, Inputs, Layer, LoadRead, LoadState};

impl Running<'_> {
    /// A view lists its sources by itself, and so may have read other files than were planned.
    pub(super) fn check_listings(&mut self) {
        let is_unchanged = |listed: &Listed| -> Result<bool> {
            let catalog = self.catalog.with_context(&listed.taken_with)?;
            let files = catalog
                .workspace
                .files(listed.source, catalog.parameters())?;
            Ok(Listed::of(listed.source, listed.taken_with.clone(), &files) == *listed)
        };
        let mut listings = self.plan.listed.iter();
        self.has_read_as_planned &= listings.all(|listed| matches!(is_unchanged(listed), Ok(true)));
    }

    /// The inputs of the plan's load. It must still have all the deliveries that it has read.
    pub(super) fn inputs_of_load(&self) -> Result<Option<Inputs>> {
        if !self.has_read_as_planned {
            return Ok(None);
        }
        let Some(remembered) = &self.plan.remembered else {
            return Ok(None);
        };
        if self.has_read_other_files(&remembered.files) {
            return Ok(None);
        }
        let known = self.fingerprints(&remembered.load);
        let names = remembered.files.iter();
        let fingerprints: Option<Vec<&str>> = names
            .map(|name| known.get(unpacked_name(name)).copied())
            .collect();
        let mut inputs = remembered.inputs.clone();
        inputs.contents = fingerprints
            .as_deref()
            .map(Inputs::contents_of)
            .transpose()?;
        Ok(Some(inputs))
    }

    /// A file may have come between the listing that gave these names and the one for the parts.
    fn has_read_other_files(&self, names: &[String]) -> bool {
        let names: HashSet<&String> = names.iter().collect();
        self.plan.parts.iter().any(|part| match &part.input {
            Selection::Source(_, SourceRecords::Files(files)) => {
                files.iter().any(|file| !names.contains(&file.name))
            }
            _ => false,
        })
    }

    /// Under their unpacked names, those of the load's files in their latest versions, and of the files
    /// that a snapshot or a view has just read.
    fn fingerprints(&self, load: &str) -> HashMap<&str, &str> {
        let of_parts = self.plan.parts.iter().flat_map(|part| &part.deliveries);
        let read: HashSet<DeliveryId> = of_parts.map(|delivery| delivery.id).collect();
        let mut own: Vec<&Delivery> = self.deliveries.iter().collect();
        own.retain(|delivery| delivery.is_of(load));
        own.sort_by_key(|delivery| (delivery.file().is_none(), delivery.id));
        let mut fingerprints = HashMap::new();
        for delivery in own {
            let files = match &delivery.content {
                Content::File(file) => std::slice::from_ref(file),
                Content::Snapshot(snapshot) if read.contains(&delivery.id) => &snapshot.files,
                Content::View { files, .. } if read.contains(&delivery.id) => files,
                _ => continue,
            };
            for file in files {
                fingerprints.insert(unpacked_name(&file.name), file.fingerprint.as_str());
            }
        }
        fingerprints
    }

    /// Gives the files that have arrived, and have been read, their fingerprints.
    pub(super) fn complete_arrivals(&self, loads: &mut BTreeMap<String, Option<LoadState>>) {
        for (load, state) in loads {
            let Some(state) = state.as_mut().filter(|state| !state.arrivals.is_empty()) else {
                continue;
            };
            let own = self.deliveries.iter().filter(|own| own.is_of(load));
            let read: HashMap<_, &String> = own
                .flat_map(Delivery::files)
                .map(|file| ((&file.name, file.size, file.modified), &file.fingerprint))
                .collect();
            for file in state.arrivals.iter_mut().map(|known| &mut known.file) {
                let found = read.get(&(&file.name, file.size, file.modified));
                if let Some(fingerprint) =
                    found.map(|it| it.to_string()).filter(|it| !it.is_empty())
                {
                    file.fingerprint = fingerprint;
                }
            }
        }
    }

    /// Notes the inputs in the state of the plan's load, once its deliveries and its stack are final.
    pub(super) fn note_last_read(
        &self,
        inputs: Option<Inputs>,
        loads: &mut BTreeMap<String, Option<LoadState>>,
    ) -> Result<()> {
        if let (Some(remembered), Some(inputs)) = (&self.plan.remembered, inputs)
            && let Some(Some(state)) = loads.get_mut(&remembered.load)
        {
            let outcome = LoadRead::outcome_of(&remembered.load, state, &self.deliveries)?;
            state.last_read = Some(LoadRead { inputs, outcome });
        }
        Ok(())
    }

    pub(super) fn layers_afterwards(&self, enrichers: &[ReadyRun]) -> Vec<Layer> {
        let mut layers = self.plan.enriching.layers.clone();
        for ready in enrichers.iter().filter(|ready| ready.has_renewed_all()) {
            layers[ready.run.layer].may_keep_deleted = false;
        }
        for ready in enrichers {
            layers[ready.run.layer].copies.extend(ready.copies.clone());
        }
        if !self.has_read_as_planned {
            for layer in &mut layers {
                layer.last_read = None;
            }
        }
        layers
    }
}
