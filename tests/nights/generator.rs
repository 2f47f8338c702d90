//! Makes up a project that the checker accepts.

use fastrand::Rng;

use crate::project::{
    Addend, Aggregation, By, Control, Dataset, Enrichment, FileOrder, Filter, Formula, Kind, Load,
    Measure, Mode, Name, OnChange, Period, Project, RuleOfB, Rules, Snapshot, Source, Store,
    StoreId, View,
};

pub fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

pub fn chance(rng: &mut Rng, percent: u32) -> bool {
    rng.u32(..100) < percent
}

pub fn project(rng: &mut Rng) -> Project {
    let mut project = Project::default();
    for target in 0..pick(rng, &[1, 1, 2, 2, 2, 3, 4]) {
        project.stores.push(store(rng, &project));
        let loads = if project.stores[target].has_history {
            pick(rng, &[1, 1, 1, 2])
        } else {
            pick(rng, &[1, 1, 1, 2, 2, 3])
        };
        for _ in 0..loads {
            let generator = LoadGenerator {
                rng,
                project: &mut project,
                target,
                shares_target: loads > 1,
            };
            generator.add_load();
        }
    }
    project
}

fn store(rng: &mut Rng, project: &Project) -> Store {
    use Aggregation::{Max, Min, Overwrite, Sum};
    use Kind::{Cube, Master, Staging, Standard};
    let id = project.stores.len();
    let kind = pick(
        rng,
        &[Standard, Standard, Standard, Cube, Master, Master, Staging],
    );
    let aggregations: &[Aggregation] = match kind {
        Standard => &[Overwrite, Overwrite, Overwrite, Overwrite, Sum, Min, Max],
        Cube => &[Sum, Sum, Sum, Sum, Min, Max],
        Master | Staging => &[Overwrite],
    };
    let mut store = Store {
        name: Name::new(format!("s{id}")),
        kind,
        name_of_a: Name::new("a".into()),
        a: pick(rng, aggregations),
        b: pick(rng, aggregations),
        enrichments: Vec::new(),
        controls: Vec::new(),
        has_history: kind == Master && chance(rng, 60),
    };
    for _ in 0..pick(rng, &[0, 0, 0, 1, 1, 2]) {
        store.controls.push(control(rng));
    }
    let sources = keyed_stores_before(project, id);
    if kind != Staging && !store.has_history && store.b == Overwrite && !sources.is_empty() {
        for _ in 0..pick(rng, &[0, 0, 0, 1, 1, 2]) {
            store.enrichments.push(Enrichment {
                source: pick(rng, &sources),
                formula: pick(rng, &[Formula::Scale, Formula::Derive, Formula::Fill]),
            });
        }
    }
    store
}

pub fn control(rng: &mut Rng) -> Control {
    use Measure::{A, B, Count, MaxOfB, SumOfA};
    let by = pick(rng, &[By::Nothing, By::P, By::P, By::K, By::Key, By::B]);
    let measure = pick(rng, &[A, B, SumOfA(by), SumOfA(by), MaxOfB(by), Count(by)]);
    let (low, width) = match measure {
        Count(_) => (rng.i64(0..5), 0),
        _ => (rng.i64(-2..16), rng.i64(0..4)),
    };
    Control {
        measure,
        low,
        high: low + width,
        spares_null: chance(rng, 75),
        has_where: chance(rng, 25),
        reads_today: chance(rng, 10),
        only_warns: chance(rng, 25),
    }
}

/// The earlier stores that have one row for each key.
fn keyed_stores_before(project: &Project, store: StoreId) -> Vec<StoreId> {
    let is_keyed = |store: &Store| store.kind != Kind::Staging && !store.has_history;
    (0..store)
        .filter(|&earlier| is_keyed(&project.stores[earlier]))
        .collect()
}

struct LoadGenerator<'a> {
    rng: &'a mut Rng,
    project: &'a mut Project,
    target: StoreId,
    shares_target: bool,
}

impl LoadGenerator<'_> {
    fn chance(&mut self, percent: u32) -> bool {
        chance(self.rng, percent)
    }

    /// The slices of a store's snapshots must not overlap. So a second one has the period 2, and is
    /// possible only if the first has the period 1.
    fn snapshot_periods(&self) -> Vec<Period> {
        let loads = self.project.loads.iter();
        let snapshots = loads
            .filter(|load| load.target == self.target && matches!(load.mode, Mode::Snapshot(_)));
        let taken: Vec<Period> = snapshots.map(|load| load.rules.period).collect();
        match taken.as_slice() {
            [] => vec![Period::Constant(1), Period::Stamped, Period::Selected],
            [Period::Constant(1)] => vec![Period::Constant(2)],
            _ => Vec::new(),
        }
    }

    fn has_history(&self) -> bool {
        self.project.stores[self.target].has_history
    }

    /// The model does not know which load ends a key, so loads that share a history end none.
    fn must_be_delta_of_files(&self) -> bool {
        self.has_history() && self.shares_target
    }

    fn add_load(mut self) {
        let input = self.input();
        let can_be_snapshot = !self.snapshot_periods().is_empty() && !self.must_be_delta_of_files();
        let view = if self.chance(15) && can_be_snapshot {
            Some(pick(self.rng, &[View::Filter, View::Totals]))
        } else {
            None
        };
        let mode = self.mode(input, view);
        let mut load = Load {
            name: Name::new(format!("l{}", self.project.loads.len())),
            input,
            view,
            target: self.target,
            mode,
            rules: self.plain_rules(mode),
            stacks_errors: false,
            has_semantic_key: false,
            is_retired: false,
        };
        self.add_specialities(&mut load);
        self.project.loads.push(load);
    }

    fn input(&mut self) -> Dataset {
        if self.target > 0 && !self.must_be_delta_of_files() && self.chance(60) {
            return Dataset::Store(self.rng.usize(..self.target));
        }
        let known = self.project.sources.len();
        if known > 0 && self.chance(20) {
            return Dataset::Source(self.rng.usize(..known));
        }
        let orders = [
            None,
            None,
            None,
            Some(FileOrder::Name),
            Some(FileOrder::Arrival),
        ];
        let changes = [None, Some(OnChange::Replace), Some(OnChange::Add)];
        let source = Source {
            has_month_names: self.chance(10),
            has_period_in_path: self.chance(12),
            file_order: pick(self.rng, &orders),
            on_change: pick(self.rng, &changes),
        };
        self.project.sources.push(source);
        Dataset::Source(known)
    }

    fn mode(&mut self, input: Dataset, view: Option<View>) -> Mode {
        if self.must_be_delta_of_files() {
            return Mode::Delta;
        }
        // The model does not know in which runs a full load from such a view keeps its last read.
        let is_view_of_store = view.is_some() && !matches!(input, Dataset::Source(_));
        let keeps_past_of_view = self.has_history() && view.is_some();
        let can_be_full = !self.project.stores[self.target].sums_or_appends()
            && !keeps_past_of_view
            && !is_view_of_store;
        if can_be_full && self.chance(if view.is_some() { 30 } else { 10 }) {
            return Mode::Full;
        }
        let deltas = if self.has_history() { 50 } else { 70 };
        if view.is_none() && (self.chance(deltas) || self.snapshot_periods().is_empty()) {
            return Mode::Delta;
        }
        Mode::Snapshot(Snapshot {
            is_written: view.is_none() || self.chance(50),
            has_slice: self.shares_target || self.chance(40),
            has_scope: self.chance(30) && self.project.stores[self.target].kind != Kind::Staging,
            takes_latest: self.chance(50),
            allow_empty: self.chance(30),
        })
    }

    fn plain_rules(&mut self, mode: Mode) -> Rules {
        use Period::{Copied, Selected, Stamped};
        let of_slices = self.snapshot_periods();
        let periods: &[Period] = match mode {
            Mode::Snapshot(snapshot) if snapshot.has_slice => &of_slices,
            Mode::Delta if self.chance(4) => &[Selected],
            _ => &[Copied, Copied, Copied, Copied, Copied, Stamped],
        };
        let lookups = keyed_stores_before(self.project, self.target);
        let addend = if !lookups.is_empty() && self.chance(15) {
            Addend::Lookup(pick(self.rng, &lookups))
        } else if self.chance(8) {
            Addend::DayOfMonth
        } else {
            Addend::Nothing
        };
        let b = if self.chance(25) {
            RuleOfB::NotWritten
        } else {
            RuleOfB::Copied
        };
        Rules {
            period: pick(self.rng, periods),
            joins_keys: self.chance(20),
            factor: 1,
            addend,
            b,
            filter: if self.chance(15) {
                Filter::Large
            } else {
                Filter::Nothing
            },
            has_record_mode: false,
        }
    }

    /// Adds record modes, an error stack, `state` or a lookup into the load's own target.
    fn add_specialities(&mut self, load: &mut Load) {
        let kind = self.project.stores[self.target].kind;
        let has_modes = match load.input {
            Dataset::Source(_) => true,
            Dataset::Store(store) => self.project.stores[store].kind == Kind::Staging,
        };
        let can_delete = matches!(kind, Kind::Standard | Kind::Master) && !self.has_history();
        let is_delta = load.mode == Mode::Delta;
        if has_modes && can_delete && is_delta && self.chance(30) {
            load.rules.has_record_mode = true;
            load.rules.filter = Filter::Nothing;
        }
        let is_plain_delta = is_delta && load.rules.period != Period::Selected;
        if is_plain_delta && load.source().is_some() && self.chance(30) {
            load.stacks_errors = true;
            load.has_semantic_key = self.chance(30);
            load.rules.filter = Filter::Nothing;
        }
        if is_plain_delta && !load.rules.has_record_mode && self.chance(14) {
            load.rules.b = RuleOfB::RunningTotal;
            load.rules.addend = Addend::Nothing;
            load.has_semantic_key = true;
            // A vacuum finds the `state` of a computed key only if the rules take a record without figures.
            load.rules.joins_keys &= load.rules.filter == Filter::Nothing;
        } else if is_delta && !has_modes && can_delete && !self.shares_target && self.chance(15) {
            load.rules.filter = Filter::New;
            load.rules.period = Period::Copied;
            load.rules.addend = Addend::Nothing;
            load.rules.joins_keys = false;
        }
    }
}
