//! Notices the files that only a run with other parameters would take.
//!
//! A `path` such as `tb_$period.csv` shows a run the files of one period. A correction of February
//! is then nothing that March's run may load, and yet February's rows are stale. So the files of each
//! value that a load has run with are compared with what it has taken of them. They are listed and not
//! read, unless one has a new time and its old size. A file that is gone is no change. A Delta
//! table counts as one file, whose log tells whether it has changed.

use std::collections::{BTreeMap, HashMap, HashSet};

use glob::Pattern;
use rulefold_rules::model::{FileOrder, Files, Format, LoadId, SourceId};
use rulefold_rules::value::Type;

use super::Listing;
use super::names::{name_key, unpacked_name};
use super::overwritten::{Successors, split_name};
use super::part_names::is_random;
use super::rereading::Locator;
use super::standing::{has_same_time, is_same_file};
use crate::dataset::Catalog;
use crate::error::Result;
use crate::source::SourceFile;
use crate::table::{Content, Delivery, DeliveryId, DeltaPosition, FileOrigin, Table, TakenFile};
use crate::text::listed;

/// The files of one value that a load has not taken as they are now.
pub(crate) struct Overlooked {
    /// The deliveries that hold the changed files as they were.
    outdated: Vec<DeliveryId>,
    changed: Vec<String>,
    new: Vec<String>,
    /// The other files of a snapshot, which its next run would lack.
    gone: Vec<String>,
    /// The command that takes them.
    command: String,
}

impl Overlooked {
    pub fn file_count(&self) -> u64 {
        (self.changed.len() + self.new.len()) as u64
    }

    pub fn outdates(&self, delivery: &Delivery) -> bool {
        self.outdated.contains(&delivery.id)
    }

    /// What has happened to the files.
    pub fn event(&self) -> String {
        let mut events = Vec::new();
        if !self.changed.is_empty() {
            events.push(files_that(&self.changed, "has changed", "have changed"));
        }
        if !self.new.is_empty() {
            events.push(files_that(&self.new, "is new", "are new"));
        }
        events.join(", and ")
    }

    pub fn remedy(&self) -> String {
        let them = if self.file_count() == 1 { "it" } else { "them" };
        let takes = format!("`{}` takes {them}", self.command);
        if self.gone.is_empty() {
            return takes;
        }
        let gone = listed(self.gone.clone(), "file");
        format!("{takes}, but first bring back {gone}, whose rows that run may delete")
    }

    pub fn message(&self) -> String {
        format!("{}; {}", self.event(), self.remedy())
    }
}

fn files_that(names: &[String], one: &str, several: &str) -> String {
    let verb = if names.len() == 1 { one } else { several };
    format!("{} {verb}", listed(names.to_vec(), "file"))
}

/// What a run of the load with the catalog's parameters leaves waiting. `target` is the load's.
pub(crate) fn overlooked_files(
    catalog: &Catalog,
    listing: &dyn Listing,
    target: &Table,
    load: LoadId,
) -> Result<Vec<Overlooked>> {
    let workspace = catalog.workspace;
    let model = catalog.model();
    let job = workspace.job_named(&model.transformations[load].name.key())?;
    let mut found: Vec<Overlooked> = Vec::new();
    for &source in &workspace.definition.dependencies.needs[job].sources {
        let definition = &model.sources[source];
        if !definition.path_parameters.is_empty() && !workspace.sources.is_overridden(definition) {
            let search = Search {
                catalog,
                listing,
                load,
                source,
            };
            found.extend(search.run(&target.state.history.deliveries)?);
        }
    }
    Ok(found)
}

/// What a load has taken with one value of each parameter in a `path`.
struct Taken<'a> {
    latest: &'a Delivery,
    /// Under each unpacked name, the version that counts and the last one that was withdrawn.
    files: BTreeMap<&'a str, Vec<&'a TakenFile>>,
    /// Under each unpacked name, the delivery of the version that counts.
    holders: HashMap<&'a str, DeliveryId>,
    /// The files that a snapshot's rows are made of.
    of_snapshot: &'a [TakenFile],
}

impl<'a> Taken<'a> {
    /// The deliveries come in the order of their requests. `None` if there are none.
    fn of(deliveries: &[&'a Delivery]) -> Option<Taken<'a>> {
        let mut taken = Taken {
            latest: deliveries.last()?,
            files: BTreeMap::new(),
            holders: HashMap::new(),
            of_snapshot: &[],
        };
        for is_withdrawn in [false, true] {
            let mut versions = HashMap::new();
            for delivery in deliveries
                .iter()
                .filter(|delivery| delivery.is_withdrawn == is_withdrawn)
            {
                if let Content::Snapshot(snapshot) = &delivery.content {
                    versions.clear();
                    if !is_withdrawn {
                        taken.of_snapshot = &snapshot.files;
                    }
                }
                for file in files_at_path(delivery) {
                    versions.insert(unpacked_name(&file.name), (file, delivery.id));
                }
            }
            for (name, (file, holder)) in versions {
                if !is_withdrawn {
                    taken.holders.insert(name, holder);
                }
                taken.files.entry(name).or_default().push(file);
            }
        }
        Some(taken)
    }
}

/// Nothing, for a delivery whose files have come another way.
fn files_at_path(delivery: &Delivery) -> &[TakenFile] {
    let files = delivery.files();
    if files.iter().any(|file| file.origin == FileOrigin::Path) {
        files
    } else {
        &[]
    }
}

struct Search<'a> {
    catalog: &'a Catalog<'a>,
    listing: &'a dyn Listing,
    load: LoadId,
    source: SourceId,
}

impl Search<'_> {
    fn run(&self, deliveries: &[Delivery]) -> Result<Vec<Overlooked>> {
        let mut by_value = self.taken_by_value(deliveries);
        let names = by_value.values().flat_map(|taken| taken.files.keys());
        let known: HashSet<&str> = names.copied().collect();
        let model = self.catalog.model();
        let parameters = model.sources[self.source].path_parameters.iter();
        let current: Option<Vec<String>> = parameters
            .map(|&id| Some(self.catalog.parameters()[id].as_ref()?.printed()))
            .collect();
        if let Some(current) = current {
            by_value.remove(&current);
        }
        if by_value.is_empty() {
            return Ok(Vec::new());
        }
        let locator = Locator::new(model, self.listing, [self.source]);
        // One listing for all values spares a listing of the same folder for each.
        let mut strangers = self.catalog.workspace.files_of_any_values(self.source);
        if let Some(files) = &mut strangers {
            files.retain(|file| !known.contains(unpacked_name(&file.name)));
        }
        let mut found = Vec::new();
        for taken in by_value.values() {
            if let Some(position) = self.position_in(taken.latest) {
                found.extend(self.compare_table(taken.latest, position)?);
                continue;
            }
            // The listing for all values does not look into folders.
            let strangers = if self.is_from_folder(taken) {
                None
            } else {
                strangers.as_deref()
            };
            found.extend(self.compare(taken, &locator, &known, strangers)?);
        }
        Ok(found)
    }

    /// Where the source is a Delta table, the version that this run of a snapshot has read.
    fn position_in<'d>(&self, delivery: &'d Delivery) -> Option<&'d DeltaPosition> {
        let Content::Snapshot(snapshot) = &delivery.content else {
            return None;
        };
        let source = &self.catalog.model().sources[self.source];
        snapshot.tables.get(&source.name.key())
    }

    fn compare_table(
        &self,
        run: &Delivery,
        position: &DeltaPosition,
    ) -> Result<Option<Overlooked>> {
        let finder = &self.catalog.workspace.sources.finder;
        let then = self.catalog.with_context(&run.taken_with)?;
        let Some(path) = then.workspace.path_of_table(self.source, then.parameters()) else {
            return Ok(None);
        };
        let Some(table) = finder.table(&path)? else {
            return Ok(None);
        };
        let has_changed = match table.feed_since(position)? {
            Ok(feed) => feed.unchanged_until.is_some(),
            Err(_) => true,
        };
        Ok(has_changed.then(|| Overlooked {
            outdated: vec![run.id],
            changed: vec![table.name().into()],
            new: Vec::new(),
            gone: Vec::new(),
            command: self.command_of(run),
        }))
    }

    /// Whether the `path` was neither a glob nor the name of a file that was taken.
    fn is_from_folder(&self, taken: &Taken) -> bool {
        let then = self.catalog.with_context(&taken.latest.taken_with);
        let pattern = then.and_then(|then| then.workspace.pattern(self.source, then.parameters()));
        let Ok(Some(pattern)) = pattern else {
            return false;
        };
        let own_name = unpacked_name(last_part(&pattern));
        !pattern.contains(['*', '?', '['])
            && taken.files.keys().all(|name| last_part(name) != own_name)
    }

    fn taken_by_value<'d>(&self, deliveries: &'d [Delivery]) -> BTreeMap<Vec<String>, Taken<'d>> {
        let model = self.catalog.model();
        let load = &model.transformations[self.load];
        let key = load.name.key();
        let parameters = model.sources[self.source].path_parameters.iter();
        let names: Vec<String> = parameters
            .map(|&id| model.parameters[id].field.name.key())
            .collect();
        let mut own: Vec<&Delivery> = deliveries.iter().filter(|own| own.is_of(&key)).collect();
        // `history` keeps each extract, but a run with an old one would make that the newest.
        let mut slices = HashSet::new();
        own.reverse();
        own.retain(|delivery| match &delivery.content {
            Content::Snapshot(snapshot) if load.history.is_some() && !delivery.is_withdrawn => {
                slices.insert(snapshot.slice.clone())
            }
            _ => true,
        });
        own.reverse();
        own.sort_by_key(|delivery| delivery.request);
        let mut by_value: BTreeMap<Vec<String>, Vec<&Delivery>> = BTreeMap::new();
        for delivery in own {
            let then = &delivery.taken_with.parameters;
            let values: Option<Vec<String>> =
                names.iter().map(|name| then.get(name).cloned()).collect();
            if let Some(values) = values
                && (!files_at_path(delivery).is_empty() || self.position_in(delivery).is_some())
            {
                by_value.entry(values).or_default().push(delivery);
            }
        }
        by_value
            .into_iter()
            .filter_map(|(values, deliveries)| Some((values, Taken::of(&deliveries)?)))
            .collect()
    }

    /// `known` are the unpacked names that the load has taken with any value. `strangers` are the other
    /// files that some value would find, if those could be listed.
    fn compare(
        &self,
        taken: &Taken,
        locator: &Locator,
        known: &HashSet<&str>,
        strangers: Option<&[SourceFile]>,
    ) -> Result<Option<Overlooked>> {
        let mut changed = HashSet::new();
        let mut gone = BTreeMap::new();
        for (&name, versions) in &taken.files {
            match locator.at_its_name(versions[0])? {
                Some(file) if self.is_one_of(&file, versions)? => {}
                Some(_) => _ = changed.insert(name),
                None => _ = gone.insert(name, versions[0]),
            }
        }
        if changed.is_empty() && strangers.is_some_and(<[SourceFile]>::is_empty) {
            return Ok(None);
        }
        let then = self.catalog.with_context(&taken.latest.taken_with)?;
        let Some(pattern) = then.workspace.pattern(self.source, then.parameters())? else {
            return Ok(None);
        };
        if changed.is_empty() && strangers.is_some_and(|files| !may_find_any(&pattern, files)) {
            return Ok(None);
        }
        let mut overlooked = Overlooked {
            outdated: Vec::new(),
            changed: Vec::new(),
            new: Vec::new(),
            gone: Vec::new(),
            command: self.command_of(taken.latest),
        };
        // A plain path cannot be listed once its file is archived.
        let files = then.workspace.files(self.source, then.parameters());
        let mut files = files.unwrap_or_default();
        files.retain(|file| file.table().is_none());
        let declared = self.catalog.model().sources[self.source].format;
        let mut successors: HashMap<&str, Successors> = HashMap::new();
        for file in &files {
            if matches!(file.format(declared), Ok(Format::Parquet)) {
                let (folder, _) = split_name(&file.name);
                let is_new = !known.contains(unpacked_name(&file.name));
                successors.entry(folder).or_default().add(file, is_new);
            }
            let name = unpacked_name(&file.name);
            if changed.contains(name) {
                overlooked.outdated.extend(taken.holders.get(name));
                overlooked.changed.push(file.name.clone());
            } else if !known.contains(name) {
                // An engine does not rename its parts, and writes many of one size in a second.
                let own_name = last_part(&file.name);
                let is_renamed = |old: &TakenFile| {
                    old.size == file.stamp.size
                        && has_same_time(file, old)
                        && (!is_random(own_name) || own_name == last_part(&old.name))
                };
                match gone.iter().find(|(_, old)| is_renamed(old)) {
                    Some((&old, _)) => _ = gone.remove(old),
                    None if self.would_be_read(file, taken) => {
                        overlooked.new.push(file.name.clone())
                    }
                    None => {}
                }
            }
        }
        // To bring back an overwritten part would count its rows twice.
        gone.retain(|name, _| {
            let (folder, own_name) = split_name(name);
            let successor = successors.get(folder).and_then(|it| it.of(own_name));
            successor.is_none()
        });
        if !self.reads_only_the_latest() {
            let is_gone = |file: &&TakenFile| gone.contains_key(unpacked_name(&file.name));
            let lacking = taken.of_snapshot.iter().filter(is_gone);
            overlooked.gone = lacking.map(|file| file.name.clone()).collect();
        }
        Ok((overlooked.file_count() > 0).then_some(overlooked))
    }

    /// No run notes the new stamps of these files. So the time of their bytes is trusted, which
    /// copying the project and compressing a file leave as it is, or each run would read them all.
    fn is_one_of(&self, file: &SourceFile, versions: &[&TakenFile]) -> Result<bool> {
        for taken in versions {
            let looks_alike = if file.name == taken.name {
                file.version().is_none()
                    && file.stamp.size == taken.size
                    && taken.modified == Some(file.stamp.modified)
            } else {
                has_same_time(file, taken)
            };
            if looks_alike || is_same_file(file, taken, self.listing)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn reads_only_the_latest(&self) -> bool {
        let load = &self.catalog.model().transformations[self.load];
        load.files == Some(Files::Latest) && load.scope.is_empty()
    }

    fn would_be_read(&self, file: &SourceFile, taken: &Taken) -> bool {
        let order = self.catalog.model().sources[self.source].file_order;
        let is_before = |earlier: &&TakenFile| match order {
            Some(FileOrder::Arrival) => earlier.modified < Some(file.stamp.modified),
            _ => name_key(&earlier.name) < name_key(&file.name),
        };
        !self.reads_only_the_latest() || taken.files.values().flatten().all(is_before)
    }

    /// The command line that runs with the parameters of this delivery.
    fn command_of(&self, delivery: &Delivery) -> String {
        let model = self.catalog.model();
        let mut command = String::from("rulefold run");
        for (name, value) in &delivery.taken_with.parameters {
            let Some(parameter) = model.parameters.get(name) else {
                continue;
            };
            // A timestamp is kept in UTC, and would be read in the project's zone.
            let is_timestamp = parameter.field.ty == Type::Timestamp && !value.is_empty();
            let zone = if is_timestamp { "Z" } else { "" };
            command += &format!(" --set {}", shell_word(&format!("{name}={value}{zone}")));
        }
        command
    }
}

/// Judges by the last part of the names alone, so it may say yes wrongly, but never no.
fn may_find_any(pattern: &str, files: &[SourceFile]) -> bool {
    let Ok(names) = Pattern::new(last_part(pattern)) else {
        return true;
    };
    files
        .iter()
        .any(|file| names.matches(last_part(&file.name)))
}

fn last_part(path: &str) -> &str {
    path.rsplit(['/', std::path::MAIN_SEPARATOR])
        .next()
        .unwrap_or(path)
}

fn shell_word(text: &str) -> String {
    let is_plain = |character: char| character.is_alphanumeric() || "=_-.:/".contains(character);
    if text.chars().all(is_plain) {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
