//! One table, written in random mixtures of the forms that SAP, banks and spreadsheets export.
//!
//! Each case loads a file and then a second, different one. The store must get exactly their records,
//! or a load must be refused with advice which, once it is followed, gives them. Some runs go through
//! a cluster, whose tasks share a file.
//!
//! `RULEFOLD_MIXTURES` sets the number of cases, and `RULEFOLD_SEED` plays one again.

mod form;
mod formats;
mod ordinary;
mod parquet;
mod writers;

use std::sync::Arc;

use fastrand::Rng;
use rulefold_engine::internal::{Cluster, Settings, infer};
use rulefold_engine::{Report, Run};
use toml::{Table, Value};

pub use self::form::{Container, Form, Posting, postings};
use crate::cluster::InProcess;
use crate::support::{Sandbox, Unsynced, pick, rows, with_seed};

/// The settings that a message may name, and whose right value the file's owner knows.
#[rustfmt::skip]
const ADVISED: [&str; 9] = [
    "encoding", "sheet", "header", "quote", "short_rows", "credit", "decimal", "thousands", "totals",
];

fn for_cases(usual: u64, case: impl Fn(&mut Rng)) {
    let number = |name: &str| {
        std::env::var(name)
            .ok()
            .map(|it| it.parse::<u64>().unwrap())
    };
    let seeds = match number("RULEFOLD_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..number("RULEFOLD_MIXTURES").unwrap_or(usual),
    };
    let fails = |&seed: &u64| {
        let play = std::panic::AssertUnwindSafe(|| with_seed(seed, &case));
        std::panic::catch_unwind(play).is_err()
    };
    let failed: Vec<u64> = seeds.filter(fails).collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

#[test]
fn an_inferred_project_loads_its_file_and_the_next() {
    for_cases(100, |rng| {
        let mut case = Case::new(rng);
        case.add_file(rng);
        let inferred = infer(&case.sandbox.path(""), "in/*");
        let inferred = inferred.unwrap_or_else(|error| case.fail(&error.to_string()));
        case.project = inferred.project;
        // The user checks each line that has a warning.
        for line in &inferred.doubts {
            let key = line.split(' ').next().unwrap();
            case.follow(&format!("`{key}`"));
        }
        case.load(rng);
        case.add_file(rng);
        case.load(rng);
    });
}

#[test]
fn a_project_without_settings_loads_rightly_or_advises() {
    for_cases(100, |rng| {
        let mut case = Case::new(rng);
        case.project = case.form.plain_project();
        for _ in 0..2 {
            case.add_file(rng);
            case.load(rng);
        }
    });
}

struct Case {
    sandbox: Sandbox,
    form: Form,
    project: String,
    /// The postings of each file so far.
    files: Vec<Vec<Posting>>,
}

impl Case {
    fn new(rng: &mut Rng) -> Case {
        use Container::{Delimited, JsonLines, SapList, SapTabs, Workbook};
        let containers = [
            Delimited, Delimited, Delimited, SapList, SapTabs, Workbook, Workbook, JsonLines,
        ];
        let container = pick(rng, &containers);
        Case {
            sandbox: Sandbox::empty(),
            form: Form::random(rng, container),
            project: String::new(),
            files: Vec::new(),
        }
    }

    fn add_file(&mut self, rng: &mut Rng) {
        let most = pick(rng, &[4, 12, 40, 250]);
        let postings = postings(rng, most);
        let name = self.form.file_name(self.files.len() + 1);
        self.sandbox.write(name, self.form.bytes(&postings));
        self.files.push(postings);
    }

    /// Runs the project, follows the advice of each refusal, and checks the store.
    fn load(&mut self, rng: &mut Rng) {
        let mut run = Run::all();
        loop {
            self.sandbox.write("rulefold.toml", &self.project);
            let cluster: Arc<dyn Cluster> = Arc::new(InProcess::with_slots(3));
            let project = self.sandbox.open(Settings {
                cluster: (rng.u8(..4) == 0).then_some(cluster),
                block_bytes: pick(rng, &[None, None, Some(97), Some(1000)]),
                storage: Some(Arc::new(Unsynced)),
                ..Settings::default()
            });
            let Err(refusal) = project.run(&run).and_then(Report::into_result) else {
                let store = project.definition().model.stores.keys().next().unwrap();
                return self.check(&rows(&project, store));
            };
            let refusal = refusal.to_string();
            if refusal.contains("--rebuild") && !run.rebuild {
                run.rebuild = true;
            } else if !self.follow(&refusal) {
                self.fail(&format!("the advice does not help: {refusal}"));
            }
        }
    }

    /// Gives the settings that a message names their right values. False if they had them.
    fn follow(&mut self, message: &str) -> bool {
        let mut project: Table = self.project.parse().unwrap();
        let before = project.clone();
        let sources = project["source"].as_table_mut().unwrap();
        let source = sources.iter_mut().next().unwrap().1.as_table_mut().unwrap();
        let is_named = |key: &str| {
            message.contains(&format!("`{key}`")) || message.contains(&format!("`{key} ="))
        };
        for key in ADVISED.into_iter().filter(|key| is_named(key)) {
            if let Some(value) = self.form.setting(key) {
                source.insert(key.into(), value);
            }
        }
        // Whoever sets one mark sees to it that the other is not the same.
        if source.get("thousands") == Some(source.get("decimal").unwrap_or(&Value::from("."))) {
            source.remove("thousands");
            source.extend(
                ["decimal", "thousands"]
                    .into_iter()
                    .filter_map(|key| Some((key.into(), self.form.setting(key)?))),
            );
        }
        if project != before {
            self.project = project.to_string();
            return true;
        }
        if message.contains("give the field more places") && self.project.contains("\"integer\"") {
            self.project = self.project.replace("\"integer\"", "\"decimal(18,2)\"");
            return true;
        }
        false
    }

    fn check(&self, stored: &[String]) {
        let essence = |row: &String| {
            // A file that is read by place may have an empty margin for its first column.
            let cells: Vec<&str> = row.trim_start_matches(',').splitn(5, ',').collect();
            let [centre, account, day, amount, text] = cells[..] else {
                return row.clone();
            };
            let cents = amount
                .parse::<f64>()
                .map_or(f64::NAN, |it| (it * 100.0).round());
            format!("{centre},{account},{day},{cents},{text}")
        };
        let wanted = |it: &Posting| {
            format!(
                "{},{},2024-03-{:02},{},{}",
                it.centre,
                it.account,
                it.day,
                it.cents,
                self.form.note(it)
            )
        };
        let mut stored: Vec<String> = stored.iter().map(essence).collect();
        let mut wanted: Vec<String> = self.files.iter().flatten().map(wanted).collect();
        stored.sort();
        wanted.sort();
        if stored != wanted {
            let first_of = |rows: &[String], others: &[String]| {
                rows.iter().find(|it| !others.contains(it)).cloned()
            };
            self.fail(&format!(
                "{} rows instead of {}, with {:?} and without {:?}",
                stored.len(),
                wanted.len(),
                first_of(&stored, &wanted),
                first_of(&wanted, &stored)
            ));
        }
    }

    fn fail(&self, problem: &str) -> ! {
        let text = self.form.text(self.files.last().unwrap());
        let start: String = text.replace('\r', "\n").chars().take(1500).collect();
        panic!(
            "{problem}\n{:?}\nfile {}:\n{start}\n{}",
            self.form,
            self.files.len(),
            self.project
        );
    }
}
