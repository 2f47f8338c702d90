//! Finds what a delivery was made from, so that it can be read again.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap, HashSet};

use rulefold_rules::model::{Dataset, LoadId, Model, Source, SourceId};

use super::history::past_lost_by_rollback;
use super::ledger::Input;
use super::lost_rows::rows_lost_by_rollback;
use super::names::unpacked_name;
use super::standing::{Evidence, is_same_file};
use super::{Listing, Planner};
use crate::error::{Error, Result};
use crate::request::stack::Stack;
use crate::source::SourceFile;
use crate::storage::NoAnswer;
use crate::table::{Content, Delivery, DeliveryId, FileOrigin, Table, TakenFile};
use crate::text::listed;

/// Looks for taken files among those that some sources have now.
pub(crate) struct Locator<'a> {
    listing: &'a dyn Listing,
    /// Under their unpacked names.
    listed: HashMap<String, SourceFile>,
    sources: Vec<&'a Source>,
    /// Whether a file counts as long as it is at its path, although no source lists it.
    looks_at_paths: bool,
    /// Why it is not known which files some source has.
    no_answer: Option<Error>,
    /// The unpacked names of the listed files, under their sizes.
    by_size: OnceCell<HashMap<u64, Vec<String>>>,
    /// How far the files of each size have been searched for each kind of evidence.
    searches: RefCell<HashMap<(u64, Evidence), Search>>,
}

/// However many files are missing, each listed one is read at most once in the search for them.
#[derive(Default)]
struct Search {
    examined: usize,
    values: HashSet<String>,
}

impl<'a> Locator<'a> {
    /// A source that cannot be listed has no files, unless its bucket has not answered.
    pub fn new(
        model: &'a Model,
        listing: &'a dyn Listing,
        sources: impl IntoIterator<Item = SourceId>,
    ) -> Locator<'a> {
        let mut locator = Locator {
            listing,
            listed: HashMap::new(),
            sources: Vec::new(),
            looks_at_paths: false,
            no_answer: None,
            by_size: OnceCell::new(),
            searches: RefCell::default(),
        };
        for source in sources {
            locator.sources.push(&model.sources[source]);
            // With other parameters, the source would list other files.
            locator.looks_at_paths |= !model.sources[source].path_parameters.is_empty();
            match listing.files(source) {
                Ok(files) => {
                    let named = |file: SourceFile| (unpacked_name(&file.name).to_string(), file);
                    locator.listed.extend(files.into_iter().map(named));
                }
                Err(error) if error.detail::<NoAnswer>().is_some() => {
                    locator.no_answer = Some(error);
                }
                Err(_) => {}
            }
        }
        locator
    }

    /// The file under the name that was taken, compressed or not, whatever its bytes are now.
    pub fn at_its_name(&self, taken: &TakenFile) -> Result<Option<SourceFile>> {
        let name = unpacked_name(&taken.name);
        if let Some(file) = self.listed.get(name) {
            return Ok(Some(file.clone()));
        }
        if let Some(error) = &self.no_answer {
            return Err(error.clone());
        }
        let may_be_unlisted = taken.origin == FileOrigin::Named
            || (taken.origin == FileOrigin::Path && self.looks_at_paths);
        if !may_be_unlisted {
            return Ok(None);
        }
        for ending in ["", ".gz", ".zst"] {
            if let Some(mut file) = self.listing.file_at(&format!("{name}{ending}"))? {
                for source in &self.sources {
                    file.note_partitions(source);
                }
                return Ok(Some(file));
            }
        }
        Ok(None)
    }

    /// The file, if it still has the bytes that were taken.
    pub fn unchanged(&self, taken: &TakenFile) -> Result<Option<SourceFile>> {
        match self.at_its_name(taken)? {
            Some(file) if is_same_file(&file, taken, self.listing)? => Ok(Some(file)),
            _ => Ok(None),
        }
    }

    /// Whether the bytes that were taken are at hand, under any name.
    pub fn has_bytes(&self, taken: &TakenFile) -> Result<bool> {
        if self.unchanged(taken)?.is_some() {
            return Ok(true);
        }
        let Some((evidence, wanted)) = Evidence::of_taken(taken) else {
            return Ok(false);
        };
        let mut searches = self.searches.borrow_mut();
        let search = searches.entry((taken.size, evidence)).or_default();
        while !search.values.contains(&wanted) {
            let Some(name) = self.names_of_size(taken.size).get(search.examined) else {
                return Ok(false);
            };
            search
                .values
                .insert(evidence.value_in(&self.listed[name], self.listing)?);
            search.examined += 1;
        }
        Ok(true)
    }

    fn names_of_size(&self, size: u64) -> &[String] {
        let by_size = self.by_size.get_or_init(|| {
            let mut by_size: HashMap<u64, Vec<String>> = HashMap::new();
            for (name, file) in self.listed.iter().filter(|(_, file)| !file.is_frame()) {
                by_size
                    .entry(file.stamp.size)
                    .or_default()
                    .push(name.clone());
            }
            by_size
        });
        by_size.get(&size).map_or(&[], Vec::as_slice)
    }

    /// Whether a file may have had records, and is no longer at hand.
    pub fn has_lost(&self, taken: &TakenFile) -> Result<bool> {
        Ok(taken.may_have_records() && !self.has_bytes(taken)?)
    }

    /// For a message: why this file cannot be read again.
    pub fn why_missing(&self, taken: &TakenFile) -> String {
        match self.at_its_name(taken) {
            Ok(Some(_)) => format!(
                "{} has changed since an earlier version of it was taken",
                taken.name
            ),
            Ok(None) => format!("{} is gone from the files that are read", taken.name),
            Err(error) => error.to_string(),
        }
    }
}

/// The deliveries that cannot be read again, each with the reason.
pub(super) type Missing = Vec<(DeliveryId, String)>;

impl<'a> Planner<'a> {
    /// A locator for the sources that this load reads, itself or through a view.
    pub(super) fn locator(&self, load: LoadId) -> Result<Locator<'a>> {
        let job = self.catalog.workspace.job_named(&self.key_of(load))?;
        let sources = self.definition.dependencies.needs[job]
            .sources
            .iter()
            .copied();
        Ok(Locator::new(&self.definition.model, self.listing, sources))
    }

    /// What to read for this delivery of a load from a source, or why there is nothing.
    pub(super) fn input_of(
        &self,
        delivery: &Delivery,
        locator: &Locator,
    ) -> Result<Result<Input, String>> {
        Ok(match &delivery.content {
            Content::File(taken) => locator
                .unchanged(taken)?
                .map(Input::File)
                .ok_or_else(|| locator.why_missing(taken)),
            Content::Repair { records, .. } => Ok(Input::Records(Stack::stored(
                self.table,
                records,
                self.catalog.runtime(),
            ))),
            _ => Err(format!("{} cannot be read again", delivery.described())),
        })
    }

    /// Reads these deliveries again, with the rest of their folds. If one cannot be read, nothing is
    /// changed, and the missing ones are given.
    pub(super) fn reread(
        &mut self,
        ids: &BTreeSet<DeliveryId>,
        locator: &Locator,
    ) -> Result<Missing> {
        let listed = self.ledger.deliveries.iter();
        let contributions: BTreeSet<DeliveryId> = listed
            .clone()
            .filter(|delivery| ids.contains(&delivery.id))
            .map(Delivery::contribution)
            .collect();
        let mut inputs = Vec::new();
        let mut missing = Missing::new();
        for delivery in listed.filter(|delivery| contributions.contains(&delivery.contribution())) {
            if delivery.is_withdrawn || self.ledger.is_incoming(delivery.id) {
                continue;
            }
            match self.input_of(delivery, locator)? {
                Ok(input) => inputs.push((delivery.id, Some(input))),
                // A file without records has left nothing that could be lost.
                Err(_) if delivery.file().is_some_and(|file| file.records == 0) => {
                    inputs.push((delivery.id, None))
                }
                Err(why) => missing.push((delivery.id, why)),
            }
        }
        if missing.is_empty() {
            for (id, input) in inputs {
                self.ledger.redo(id);
                match input {
                    Some(input) => self.ledger.read_from(id, input),
                    None => self.ledger.get_mut(id)?.fold = None,
                }
            }
        }
        Ok(missing)
    }

    /// `state` goes on from one delivery to the next. So all of the load's deliveries from this place
    /// on are read again, and the ones that cannot be are given.
    pub(super) fn reread_for_state(&mut self, load: LoadId, place: usize) -> Result<Missing> {
        let key = self.key_of(load);
        let later = self.ledger.deliveries[place..]
            .iter()
            .filter(|delivery| delivery.is_of(&key) && !delivery.is_withdrawn);
        let stored: BTreeSet<DeliveryId> = later
            .map(|delivery| delivery.id)
            .filter(|&id| !self.ledger.is_incoming(id))
            .collect();
        if stored.is_empty() || !self.keeps_state(load) {
            return Ok(Missing::new());
        }
        self.reread(&stored, &self.locator(load)?)
    }

    pub(super) fn check_state_can_go_on(&self, load: LoadId, missing: Missing) -> Result<()> {
        if missing.is_empty() {
            return Ok(());
        }
        Err(Error::failed(format!(
            "{}, or use `run --rebuild` with `--keep-missing` or `--force`",
            self.state_refusal(load, missing)
        )))
    }

    pub(super) fn state_refusal(&self, load: LoadId, missing: Missing) -> String {
        format!(
            "the rules of `{}` keep `state`, so the deliveries after the changed one must be read again, and {}. Bring them back",
            self.load(load).name,
            reasons(missing)
        )
    }
}

pub(super) fn reasons(missing: Missing) -> String {
    listed(missing.into_iter().map(|(_, why)| why).collect(), "file")
}

/// What a rollback from one version of a table to an earlier one would drop, and the next run could
/// not load again. Each is a reason for a message.
pub(crate) fn lost_by_rollback(
    model: &Model,
    listing: &dyn Listing,
    now: &Table,
    before: &Table,
) -> Result<Vec<String>> {
    let store = model.stores.id_of(&now.name);
    let loads = model
        .transformations
        .values()
        .filter(|load| Some(load.target) == store);
    let sources = loads.filter_map(|load| match load.source {
        Dataset::Source(source) => Some(source),
        _ => None,
    });
    let locator = Locator::new(model, listing, sources);
    let files_of = |table: &'_ Table| -> Vec<(Option<String>, TakenFile)> {
        let with_rows = table
            .state
            .history
            .deliveries
            .iter()
            .filter(|delivery| !delivery.is_withdrawn);
        with_rows
            .filter_map(|delivery| Some((delivery.load.clone(), delivery.file()?.clone())))
            .collect()
    };
    // How often each load has taken each content in the earlier version.
    let mut staying: HashMap<(Option<String>, String), usize> = HashMap::new();
    for (load, file) in files_of(before) {
        *staying.entry((load, file.fingerprint)).or_default() += 1;
    }
    let mut undone: HashMap<(Option<String>, String), usize> = HashMap::new();
    let mut lost = Vec::new();
    for (load, file) in files_of(now) {
        if let Some(count @ 1..) = staying.get_mut(&(load.clone(), file.fingerprint.clone())) {
            *count -= 1;
            continue;
        }
        // Whoever rolls a DataFrame back can give it again.
        if file.records == 0 || file.origin == FileOrigin::Frame || file.fingerprint.is_empty() {
            continue;
        }
        let versions = undone
            .entry((load, unpacked_name(&file.name).into()))
            .or_default();
        *versions += 1;
        // A file that has changed since is loaded as it is now, which is what a rollback is for.
        if *versions == 2 {
            lost.push(format!("{} was taken in several versions", file.name));
        } else if *versions == 1
            && locator.at_its_name(&file)?.is_none()
            && !locator.has_bytes(&file)?
        {
            lost.push(locator.why_missing(&file));
        }
    }
    lost.extend(past_lost_by_rollback(model, &locator, now, before)?);
    lost.extend(rows_lost_by_rollback(model, listing, now, before));
    Ok(lost)
}
