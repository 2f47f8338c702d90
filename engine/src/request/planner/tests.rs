//! Plans requests against made-up files and histories. There is no warehouse, and no rule runs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use rulefold_rules::model::{Database, SourceId};
use serde_json::json;

use super::names::name_key;
use super::{Choices, Listing, Parameters, PlanOptions, Planned, Task, jobs_of_rebuild, plan};
use crate::dataset::Catalog;
use crate::error::{Error, Result};
use crate::merge::{SystemColumn, Weight};
use crate::post::{Alternative, Order, ShareSource};
use crate::request::plan::{
    Action, CopyPolicy, DoubtKind, DriverCause, GuardCondition, Merge, Part, Placement, Reason,
    RecomputeCause, Remerge, RequestPlan, Selection, SourceRecords,
};
use crate::source::postgres::{Delta, DeltaRequest};
use crate::source::{SourceFile, Stamp, Supplier};
use crate::table::{Content, Delivery, DeliveryId, LoadHistory, PostedRequest, Table};
use crate::workspace::{DefinitionText, OpenOptions, Workspace};

const STORES: &str = r#"
parameter.period = { type = "text", default = "01" }
store.latest = { kind = "standard", key = ["id"], fields = { id = "text", amount = "integer" } }
store.sums = { kind = "cube", fields = { id = "text", amount = "integer" } }
"#;

const SECOND_NANOS: i64 = 1_000_000_000;

/// A project in which `load` takes one dataset into a store, with further keys for the load and
/// for the source `lines`, one on each line.
fn project(from: &str, into: &str, load_keys: &str, source_keys: &str) -> String {
    format!(
        "{STORES}
        [source.lines]
        path = '*.csv*'
        fields = {{ id = 'text', amount = 'integer' }}
        {source_keys}
        [transformation.load]
        source = '{from}'
        target = '{into}'
        {load_keys}"
    )
}

fn open(text: &str, period: &str) -> Workspace {
    let options = OpenOptions {
        definitions: Some(DefinitionText {
            name: "test".into(),
            text: text.into(),
        }),
        warehouse: Some("a warehouse that is not there".into()),
        parameters: vec![("period".into(), period.into())],
        ..OpenOptions::default()
    };
    Workspace::open(options).unwrap()
}

/// Files by name, each with its fingerprint and its stamp.
#[derive(Default)]
struct Files {
    by_name: BTreeMap<String, (String, Stamp)>,
    /// Moves on a second with each write.
    clock: i64,
}

impl Files {
    /// The text stands for the file's bytes, and is its own fingerprint.
    fn write(&mut self, name: &str, text: &str) {
        self.clock += SECOND_NANOS;
        let stamp = Stamp {
            size: text.len() as u64,
            changed: self.clock,
            modified: self.clock,
            inode: None,
        };
        self.by_name.insert(name.into(), (text.into(), stamp));
    }

    fn remove(&mut self, name: &str) {
        self.by_name.remove(name).unwrap();
    }

    /// As `mv` and `gzip` do, it keeps the time of the bytes.
    fn rename(&mut self, old: &str, new: &str) {
        let (text, mut stamp) = self.by_name.remove(old).unwrap();
        self.clock += SECOND_NANOS;
        stamp.changed = self.clock;
        if new.ends_with(".gz") {
            stamp.size /= 2;
        }
        self.by_name.insert(new.into(), (text, stamp));
    }
}

impl Listing for Files {
    fn files(&self, _: SourceId) -> Result<Vec<SourceFile>> {
        let names = self.by_name.keys();
        let mut files: Vec<SourceFile> = names
            .filter_map(|name| self.file_at(name).unwrap())
            .collect();
        files.sort_by_cached_key(|file| name_key(&file.name));
        Ok(files)
    }

    fn file_at(&self, name: &str) -> Result<Option<SourceFile>> {
        Ok(self.by_name.get(name).map(|&(_, stamp)| SourceFile {
            name: name.into(),
            path: PathBuf::from(name),
            stamp,
            supplier: Supplier::Disk,
            object: None,
            unpacked_hashes: Default::default(),
        }))
    }

    fn fingerprint(&self, file: &SourceFile) -> Result<String> {
        Ok(self.by_name[&file.name].0.clone())
    }

    fn packed_fingerprint(&self, _: &SourceFile) -> Result<String> {
        Err(Error::internal("these tests have no store of format 1"))
    }

    fn query(&self, _: SourceId, _: &Database) -> Result<SourceFile> {
        Err(Error::internal("these tests have no database"))
    }

    fn delta(&self, _: SourceId, _: &DeltaRequest) -> Result<Option<Delta>> {
        Err(Error::internal("these tests have no database"))
    }
}

/// A project, what its stores remember, and what its source holds.
struct World {
    workspace: Workspace,
    tables: BTreeMap<String, Table>,
    files: Files,
    choices: Choices,
    has_cluster: bool,
    next_request: u64,
}

impl World {
    fn new(project: &str) -> World {
        World {
            workspace: open(project, "01"),
            tables: BTreeMap::new(),
            files: Files::default(),
            choices: Choices::default(),
            has_cluster: false,
            next_request: 1,
        }
    }

    /// A world in which one request has loaded these files into the store. Each holds its own name.
    fn having_taken(store: &str, source_keys: &str, names: &[impl AsRef<str>]) -> World {
        let mut world = World::new(&project("lines", store, "", source_keys));
        for name in names {
            world.files.write(name.as_ref(), name.as_ref());
        }
        world.post(world.plan());
        world
    }

    fn history(&mut self, store: &str) -> &mut LoadHistory {
        let table = self.tables.entry(store.into());
        let table = table.or_insert_with(|| self.workspace.tables.open(store).unwrap());
        &mut table.state.history
    }

    /// Makes the target remember what it would after this plan, if each file had one record.
    fn post(&mut self, mut plan: RequestPlan) {
        for delivery in &mut plan.deliveries {
            let files = match &mut delivery.content {
                Content::File(file) => std::slice::from_mut(file),
                Content::Snapshot(snapshot) => snapshot.files.as_mut_slice(),
                _ => continue,
            };
            for file in files.iter_mut().filter(|file| file.fingerprint.is_empty()) {
                file.fingerprint = self.files.by_name[&file.name].0.clone();
                file.records = 1;
            }
        }
        let store = self.workspace.model().stores[plan.target].name.key();
        let history = self.history(&store);
        for (load, state) in plan.loads {
            match state {
                Some(state) => history.loads.insert(load, state),
                None => history.loads.remove(&load),
            };
        }
        let ids = plan.deliveries.iter().map(|delivery| delivery.id.0 + 1);
        let next_id = ids.fold(history.next_delivery().0, u64::max);
        history.deliveries = plan.deliveries;
        // Only the table's own module can set the next id, other than by reading a history.
        let mut stored = json!(history);
        stored["next_delivery"] = json!(next_id);
        *history = serde_json::from_value(stored).unwrap();
        self.has_changed(&store, 1);
    }

    /// Adds a request that has changed so many rows of the store, and gives its number.
    fn has_changed(&mut self, store: &str, changes: u64) -> u64 {
        let request = self.next_request;
        self.next_request += 1;
        let requests = &mut self.history(store).requests;
        requests.push(PostedRequest {
            request,
            version: requests.len() as u64,
            changes,
            restarts: false,
            reorders: false,
        });
        request
    }

    fn planned(&self, task: Task) -> Planned {
        let mut catalog = Catalog::current(&self.workspace);
        for (name, table) in &self.tables {
            catalog = catalog.with_table(self.workspace.store_named(name).unwrap(), table.clone());
        }
        let options = PlanOptions {
            request: self.next_request,
            choices: self.choices,
            has_cluster: self.has_cluster,
            waiting: &BTreeSet::new(),
        };
        let planned = plan(&task, &catalog, &self.files, options);
        assert!(
            !self.workspace.tables.folder.exists(),
            "planning has written something"
        );
        planned
    }

    fn load(&self, name: &str) -> Planned {
        self.planned(Task::Load(self.workspace.load_named(name).unwrap()))
    }

    fn plan(&self) -> RequestPlan {
        accepted(self.load("load"))
    }

    fn is_idle(&self) -> bool {
        self.load("load").plan.unwrap().is_none()
    }

    fn rebuild(&self, store: &str) -> Planned {
        let target = self.workspace.store_named(store).unwrap();
        let jobs = jobs_of_rebuild(&self.workspace.definition, target);
        self.planned(Task::Rebuild { target, jobs })
    }

    /// What an order merges, the earliest first. Incoming rows have a `+` before their name.
    fn merged(&self, plan: &RequestPlan, order: &Order) -> Vec<String> {
        let store = self.workspace.model().stores[plan.target].name.key();
        let stored = &self.tables[&store].state.history.deliveries;
        let name_in = |deliveries: &[Delivery], id: DeliveryId| {
            name_of(deliveries.iter().find(|own| own.id == id).unwrap())
        };
        let mut names = Vec::new();
        order.clone().retain(|source| {
            names.push(match source {
                ShareSource::Stored(id) => name_in(stored, id),
                ShareSource::Incoming(id) => format!("+{}", name_in(&plan.deliveries, id)),
            });
            true
        });
        names
    }

    /// The order of a plan that merges its target anew.
    fn order(&self, plan: &RequestPlan) -> Vec<String> {
        self.merged(plan, &remerge(plan).order)
    }

    /// The order in which its only doubt would merge.
    fn other_order(&self, plan: &RequestPlan) -> Vec<String> {
        let [doubt] = remerge(plan).doubts.as_slice() else {
            panic!("the plan has no doubt, or several");
        };
        let Alternative::Order(order) = &doubt.alternative else {
            panic!("the doubt names no order");
        };
        self.merged(plan, order)
    }
}

fn accepted(planned: Planned) -> RequestPlan {
    planned.plan.unwrap().expect("it has something to do")
}

fn refusal(planned: Planned) -> String {
    planned.plan.err().expect("it is refused").to_string()
}

fn remerge(plan: &RequestPlan) -> &Remerge {
    match &plan.merge {
        Merge::Remerge(remerge) => remerge,
        _ => panic!("the plan does not merge its target anew"),
    }
}

/// A file's name, a snapshot's slice, or else the name of the load.
fn name_of(delivery: &Delivery) -> String {
    match &delivery.content {
        Content::File(file) => file.name.clone(),
        Content::Snapshot(snapshot) => snapshot.slice.as_ref().unwrap()["id"].clone(),
        _ => delivery.load.clone().unwrap(),
    }
}

/// The target's deliveries after the plan.
fn listed(plan: &RequestPlan) -> Vec<String> {
    plan.deliveries.iter().map(name_of).collect()
}

fn files_read(plan: &RequestPlan) -> Vec<&str> {
    let mut names = Vec::new();
    for part in &plan.parts {
        if let Selection::Source(_, SourceRecords::Files(files)) = &part.input {
            names.extend(files.iter().map(|file| file.name.as_str()));
        }
    }
    names
}

#[test]
fn a_new_file_is_read_alone_and_appended() {
    let mut world = World::having_taken("latest", "", &["1.csv"]);
    assert!(world.is_idle());

    world.files.write("2.csv", "two");
    let plan = world.plan();
    assert_eq!(plan.reason, Reason::Load);
    assert_eq!(files_read(&plan), ["2.csv"]);
    assert_eq!(listed(&plan), ["1.csv", "2.csv"]);
    assert_eq!(plan.parts[0].weight(), Weight::Pinned);
    assert!(matches!(plan.merge, Merge::Append));
}

#[test]
fn archiving_or_touching_a_file_makes_no_request() {
    let mut world = World::having_taken("sums", "", &["1.csv", "2.csv"]);
    world.files.remove("1.csv");
    world.files.write("2.csv", "2.csv");
    assert!(world.is_idle());

    world.files.remove("2.csv");
    assert!(world.is_idle());
    let warnings = world.load("load").warnings;
    assert_eq!(warnings, ["load: no file matches `*.csv*`"]);
}

#[test]
fn a_late_file_takes_its_place_and_is_merged_anew_only_where_order_matters() {
    let with_late_file = |store: &str, source_keys: &str| {
        let mut world = World::having_taken(store, source_keys, &["1.csv", "3.csv"]);
        world.files.write("2.csv", "two");
        let plan = world.plan();
        assert_eq!(files_read(&plan), ["2.csv"]);
        (world, plan)
    };
    let (world, plan) = with_late_file("latest", "");
    assert_eq!(world.order(&plan), ["1.csv", "+2.csv", "3.csv"]);
    assert!(remerge(&plan).doubts.is_empty());

    let (_, plan) = with_late_file("sums", "");
    assert_eq!(listed(&plan), ["1.csv", "2.csv", "3.csv"]);
    assert!(matches!(plan.merge, Merge::Append));

    let (_, plan) = with_late_file("latest", "file_order = 'arrival'");
    assert_eq!(listed(&plan), ["1.csv", "3.csv", "2.csv"]);
    assert!(matches!(plan.merge, Merge::Append));
}

#[test]
fn names_that_tell_no_order_are_a_doubt_where_order_matters() {
    let february = |store: &str, source_keys: &str| {
        let mut world = World::having_taken(store, source_keys, &["Jan.csv"]);
        world.files.write("Feb.csv", "February");
        world.plan()
    };
    let plan = february("latest", "");
    let doubts = &remerge(&plan).doubts;
    assert!(matches!(doubts[0].kind, DoubtKind::FileOrder(_)));
    assert!(matches!(doubts[0].alternative, Alternative::Reordered(_)));

    let plan = february("latest", "file_order = 'name'");
    assert_eq!(listed(&plan), ["Feb.csv", "Jan.csv"]);
    assert!(remerge(&plan).doubts.is_empty());
    assert!(matches!(february("sums", "").merge, Merge::Append));
}

#[test]
fn a_correction_takes_the_place_of_its_earlier_version() {
    let mut world = World::having_taken("sums", "on_change = 'replace'", &["1.csv", "2.csv"]);
    world.files.write("1.csv", "corrected");
    let plan = world.plan();
    assert_eq!(files_read(&plan), ["1.csv"]);
    assert_eq!(world.order(&plan), ["+1.csv", "2.csv"]);
    assert!(remerge(&plan).doubts.is_empty());

    world.files.write("2.csv", "corrected too");
    assert!(matches!(world.plan().merge, Merge::Replace));
}

#[test]
fn an_added_version_comes_last_unless_a_later_name_is_taken() {
    let after_changing = |name: &str| {
        let mut world = World::having_taken("latest", "on_change = 'add'", &["1.csv", "2.csv"]);
        world.files.write(name, "the next extract");
        let plan = world.plan();
        (world, plan)
    };
    let (_, plan) = after_changing("2.csv");
    assert_eq!(listed(&plan), ["1.csv", "2.csv", "2.csv"]);
    assert!(matches!(plan.merge, Merge::Append));

    let (world, plan) = after_changing("1.csv");
    assert_eq!(world.order(&plan), ["1.csv", "+1.csv", "2.csv"]);
}

#[test]
fn a_changed_file_without_a_setting_is_read_both_ways_unless_it_is_forced() {
    let mut world = World::having_taken("sums", "", &["1.csv", "2.csv"]);
    world.files.write("1.csv", "changed");
    let plan = world.plan();
    assert_eq!(world.order(&plan), ["+1.csv", "2.csv"]);
    assert_eq!(world.other_order(&plan), ["1.csv", "+1.csv", "2.csv"]);
    let kind = remerge(&plan).doubts[0].kind;
    assert!(matches!(kind, DoubtKind::ChangedFile(_)));

    world.choices.force = true;
    let plan = world.plan();
    assert_eq!(listed(&plan), ["1.csv", "1.csv", "2.csv"]);
    assert!(matches!(plan.merge, Merge::Append));
}

#[test]
fn a_renamed_or_compressed_file_is_only_noted() {
    for name in ["first.csv", "1.csv.gz"] {
        let mut world = World::having_taken("sums", "", &["1.csv"]);
        world.files.rename("1.csv", name);
        let plan = world.plan();
        assert_eq!(plan.reason, Reason::Renames);
        assert_eq!(listed(&plan), [name]);
        assert!(plan.parts.is_empty());

        world.post(plan);
        assert!(world.is_idle());
    }
}

#[test]
fn known_bytes_with_another_time_are_a_copy_that_a_sum_refuses() {
    let policy = |store: &str, force: bool| {
        let mut world = World::having_taken(store, "", &["1.csv"]);
        world.files.remove("1.csv");
        world.files.write("2.csv", "1.csv");
        world.choices.force = force;
        world.plan().parts[0].copies
    };
    assert_eq!(policy("sums", false), CopyPolicy::Refuse);
    assert_eq!(policy("sums", true), CopyPolicy::Warn);
    assert_eq!(policy("latest", false), CopyPolicy::Ignore);
}

/// One request has taken 103 files, and so has folded the first three.
fn world_with_fold(source_keys: &str) -> World {
    let names: Vec<String> = (1..=103).map(|number| format!("{number}.csv")).collect();
    World::having_taken("latest", source_keys, &names)
}

#[test]
fn a_request_folds_all_but_its_last_hundred_files() {
    let mut world = world_with_fold("");
    let (folded, single) = world.history("latest").deliveries.split_at(3);
    assert!(folded.iter().all(|file| file.fold == Some(folded[0].id)));
    assert!(single.iter().all(|file| file.fold.is_none()));
    assert_eq!(single.len(), 100);
}

#[test]
fn a_change_inside_a_fold_reads_the_fold_again_or_is_added_after_it() {
    let mut world = world_with_fold("on_change = 'replace'");
    world.files.write("2.csv", "changed");
    assert_eq!(files_read(&world.plan()), ["1.csv", "2.csv", "3.csv"]);

    world.files.remove("1.csv");
    let refusal = refusal(world.load("load"));
    assert!(refusal.contains("1.csv is gone") && refusal.contains("on_change = \"add\""));

    world.workspace = open(&project("lines", "latest", "", "on_change = 'add'"), "01");
    let plan = world.plan();
    assert_eq!(files_read(&plan), ["2.csv"]);
    assert_eq!(listed(&plan)[2..5], ["3.csv", "2.csv", "4.csv"]);
}

#[test]
fn a_rebuild_doubts_keeps_or_drops_a_missing_file() {
    let mut world = World::having_taken("sums", "", &["1.csv", "2.csv"]);
    let plan = accepted(world.rebuild("sums"));
    assert_eq!(files_read(&plan), ["1.csv", "2.csv"]);
    assert!(matches!(plan.merge, Merge::Replace));

    world.files.remove("1.csv");
    let plan = accepted(world.rebuild("sums"));
    assert_eq!(world.order(&plan), ["1.csv", "+2.csv"]);
    assert_eq!(world.other_order(&plan), ["+2.csv"]);
    assert_eq!(remerge(&plan).doubts[0].kind, DoubtKind::Missing);

    world.choices.keeps_missing = true;
    let plan = accepted(world.rebuild("sums"));
    assert_eq!(world.order(&plan), ["1.csv", "+2.csv"]);
    assert!(remerge(&plan).doubts.is_empty());

    world.choices.keeps_missing = false;
    world.choices.force = true;
    let plan = accepted(world.rebuild("sums"));
    assert_eq!(listed(&plan), ["2.csv"]);
    assert!(matches!(plan.merge, Merge::Replace));
}

#[test]
fn a_rebuild_must_be_told_which_value_of_a_changed_parameter_to_use() {
    let project = project("lines", "sums", "filter = 'id > $period'", "");
    let mut world = World::new(&project);
    world.files.write("1.csv", "one");
    world.post(world.plan());
    world.workspace = open(&project, "02");
    assert!(refusal(world.rebuild("sums")).contains("--parameters kept"));

    for (which, period) in [(Parameters::Kept, "01"), (Parameters::Current, "02")] {
        world.choices.parameters = Some(which);
        let plan = accepted(world.rebuild("sums"));
        assert_eq!(plan.parts[0].taken_with.parameters["period"], period);
    }
}

#[test]
fn a_snapshot_must_be_told_what_several_files_mean() {
    let snapshot = |files: &str| {
        let keys = format!("mode = 'snapshot'\n{files}");
        let mut world = World::new(&project("lines", "sums", &keys, ""));
        world.files.write("1.csv", "one");
        world.files.write("2.csv", "two");
        world.load("load")
    };
    assert!(refusal(snapshot("")).contains("finds 2 files, from 1.csv to 2.csv"));
    let all = accepted(snapshot("files = 'all'"));
    assert_eq!(files_read(&all), ["1.csv", "2.csv"]);
    let latest = accepted(snapshot("files = 'latest'"));
    assert_eq!(files_read(&latest), ["2.csv"]);
    assert_eq!(latest.parts[0].action, Action::Replace);
    let condition = GuardCondition::RowsGoAndEmpty { part: 0 };
    assert_eq!(latest.guards[0].condition, condition);
}

#[test]
fn a_snapshot_replaces_only_the_earlier_run_of_its_own_slice() {
    let keys = "mode = 'snapshot'\nslice = { id = '$period' }";
    let project = project("lines", "sums", keys, "");
    let mut world = World::new(&project);
    world.files.write("close.csv", "January");
    world.post(world.plan());

    world.workspace = open(&project, "02");
    world.files.write("close.csv", "February");
    let february = world.plan();
    assert!(february.parts[0].deliveries[0].replaces.is_empty());
    assert_eq!(world.order(&february), ["01", "+02"]);
    let january = february.deliveries[0].id;
    world.post(february);

    world.workspace = open(&project, "01");
    world.files.write("close.csv", "January again");
    let again = world.plan();
    let replaced = &again.parts[0].deliveries[0].replaces;
    assert_eq!(*replaced, BTreeSet::from([january]));
    assert_eq!(world.order(&again), ["+01", "02"]);
}

/// `load` has taken all of `latest` into `sums`.
fn world_that_follows(load_keys: &str) -> World {
    let mut world = World::new(&project("latest", "sums", load_keys, ""));
    world.has_changed("latest", 5);
    world.post(accepted(world.rebuild("sums")));
    world
}

#[test]
fn a_delta_from_a_store_retracts_and_adds_the_changes_after_its_position() {
    let mut world = world_that_follows("");
    world.has_changed("latest", 0);
    assert!(world.is_idle());

    let request = world.has_changed("latest", 2);
    let plan = world.plan();
    let weights: Vec<Weight> = plan.parts.iter().map(Part::weight).collect();
    assert_eq!(weights, [Weight::Retracted, Weight::Added]);
    let Selection::Changes(changes) = &plan.parts[0].input else {
        panic!("the part reads no changes");
    };
    let taken = changes.stores[0]
        .requests
        .iter()
        .map(|posted| posted.request);
    assert_eq!(taken.collect::<Vec<_>>(), [request]);
    let counts = [SystemColumn::Records, SystemColumn::Pinned];
    assert_eq!(plan.system_columns, counts);
    assert_eq!(listed(&plan), ["load"]);
    assert!(matches!(plan.merge, Merge::Append));
}

#[test]
fn changes_that_cannot_be_taken_back_recompute_the_contribution() {
    use RecomputeCause::*;
    let cases = [
        ("filter = 'REQUEST() > 0'", 1, ReadsRequest),
        ("filter = 'NOT EXISTS(sums, id)'", 1, LooksUpTarget),
        ("", u64::MAX, TooManyChanges),
    ];
    for (load_keys, changes, cause) in cases {
        let mut world = world_that_follows(load_keys);
        world.has_changed("latest", changes);
        let plan = world.plan();
        assert_eq!(plan.reason, Reason::Recompute(cause));
        assert!(matches!(plan.parts[0].input, Selection::Store(_)));
        assert!(!matches!(plan.merge, Merge::Append));
    }
}

#[test]
fn changed_rules_recompute_their_own_contribution_and_leave_that_of_files() {
    let with_files = |filter: &str| {
        let keys = format!("{filter}\n[transformation.files]\nsource = 'lines'\ntarget = 'sums'");
        open(&project("latest", "sums", &keys, ""), "01")
    };
    let mut world = world_that_follows("");
    world.workspace = with_files("");
    world.files.write("1.csv", "one");
    world.post(accepted(world.load("files")));
    world.files.remove("1.csv");
    assert!(world.is_idle());

    world.workspace = with_files("filter = 'amount > 0'");
    let plan = world.plan();
    let cause = RecomputeCause::BasisChanged("its rules".into());
    assert_eq!(plan.reason, Reason::Recompute(cause));
    assert_eq!(world.order(&plan), ["+load", "1.csv"]);
}

#[test]
fn a_plan_goes_to_a_cluster_unless_only_the_driver_can_run_it() {
    let from_files = |load_keys: &str| {
        let mut world = World::new(&project("lines", "sums", load_keys, ""));
        world.files.write("1.csv", "one");
        world.has_cluster = true;
        world.plan()
    };
    let sent = serde_json::to_string(&from_files("")).unwrap();
    let received: RequestPlan = serde_json::from_str(&sent).unwrap();
    assert_eq!(received.placement, Placement::Cluster);
    assert_eq!(files_read(&received), ["1.csv"]);

    let mut world = World::having_taken("latest", "on_change = 'replace'", &["1.csv", "2.csv"]);
    world.files.write("1.csv", "corrected");
    world.has_cluster = true;
    assert_eq!(world.plan().placement, Placement::Cluster);
    let deletion = accepted(world.planned(Task::Delete {
        target: world.workspace.store_named("latest").unwrap(),
        condition: "amount = 0".into(),
    }));

    let mut world = world_that_follows("");
    world.has_changed("latest", 1);
    world.has_cluster = true;
    let with_state = from_files("start = 'state seen: integer = 0'");
    let cases = [
        (with_state, DriverCause::KeepsState),
        (deletion, DriverCause::ChangesThePast),
        (world.plan(), DriverCause::ReadsChanges),
    ];
    for (plan, cause) in cases {
        assert_eq!(plan.placement, Placement::ThisProcess);
        assert_eq!(plan.messages, [cause.message()]);
    }
}
