//! What a command reads and writes grows no faster than its job. These tests count, and
//! `benches/growth.py` measures time and memory.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, io};

use fastrand::Rng;
use rulefold_engine::hooks::{LocalStorage, Step, Storage};
use rulefold_engine::internal::Settings;
use rulefold_engine::{Project, Report, Retry, Rollback};

use crate::support::{Sandbox, Unsynced, for_seeds, pick, rebuild, rows, run, tiny_pieces};

#[derive(Clone, Copy, PartialEq)]
enum Access {
    Write,
    Read,
    List,
    Probe,
}

/// Notes each access, with its number of bytes or names.
#[derive(Default)]
struct Counting(Mutex<Vec<(Access, PathBuf, usize)>>);

impl Counting {
    fn note(&self, access: Access, path: &Path, size: usize) {
        self.0.lock().unwrap().push((access, path.into(), size));
    }

    /// The sizes of such accesses that `work` makes to paths with this text.
    fn sizes(&self, access: Access, text: &str, work: impl FnOnce()) -> Vec<usize> {
        self.0.lock().unwrap().clear();
        work();
        let mut noted = self.0.lock().unwrap().clone();
        noted.retain(|(own, path, _)| *own == access && path.to_string_lossy().contains(text));
        noted.into_iter().map(|(_, _, size)| size).collect()
    }
}

impl Storage for Counting {
    fn apply(&self, step: Step) -> io::Result<()> {
        if let Step::Write(path, bytes) = step {
            self.note(Access::Write, path, bytes.len());
        }
        Unsynced.apply(step)
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let bytes = LocalStorage.read(path)?;
        self.note(Access::Read, path, bytes.len());
        Ok(bytes)
    }

    fn size(&self, path: &Path) -> io::Result<u64> {
        self.note(Access::Probe, path, 1);
        LocalStorage.size(path)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        let names = LocalStorage.list(folder)?;
        self.note(Access::List, folder, names.len());
        Ok(names)
    }
}

fn counted(sandbox: &Sandbox) -> (Project, Arc<Counting>) {
    let storage = Arc::new(Counting::default());
    let settings = Settings {
        storage: Some(storage.clone()),
        ..Settings::default()
    };
    (sandbox.open(settings), storage)
}

fn stacking(kind: &str, more: &str) -> Sandbox {
    Sandbox::new(&format!(
        r#"
        source.f = {{ path = "f*.csv", on_change = "add", fields = {{ k = "integer", v = "integer" }} }}
        store.s = {{ kind = "{kind}", key = ["k"], fields = {{ k = "integer", v = "integer" }} }}
        [transformation.l]
        source = "f"
        target = "s"
        on_error = "stack"
        max_errors = 100000
        {more}"#
    ))
}

fn stack(project: &Project) -> Vec<Vec<String>> {
    let stack = project.error_stack("l").unwrap();
    stack.rows().map(Result::unwrap).collect()
}

#[test]
fn a_request_writes_only_the_pages_of_a_stack_that_it_changes() {
    const MOST_PAGE_BYTES: usize = 600_000;
    let sandbox = stacking("standard", "");
    let (project, storage) = counted(&sandbox);
    let written = |work: &dyn Fn()| storage.sizes(Access::Write, "stack-", work);
    let bad = "x".repeat(2_000);
    let records: String = (0..700).map(|key| format!("{key},{bad}\n")).collect();
    sandbox.write("f1.csv", format!("k,v\n{records}"));
    let first = written(&|| _ = run(&project));
    assert!(first.len() > 2 && first.iter().all(|&bytes| bytes < MOST_PAGE_BYTES));

    sandbox.write("f2.csv", "k,v\n-1,1\n");
    assert!(written(&|| _ = run(&project)).is_empty());
    assert!(written(&|| _ = project.retry(&Retry::of("l")).unwrap()).is_empty());
    assert_eq!(rows(&project, "s"), ["-1,1"]);

    // Each of these waits behind a record of another page, and all share one file.
    for (night, key) in [(3, 0), (4, 350), (5, 699)] {
        sandbox.write(format!("f{night}.csv"), format!("k,v\n{key},1\n"));
        assert_eq!(written(&|| _ = run(&project)).len(), 1);
    }
    let read = storage.sizes(Access::Read, "stack-", || {
        assert_eq!(stack(&project).len(), 703);
    });
    assert!(read.len() <= first.len() + 1);
    assert_eq!(rows(&project, "s"), ["-1,1"]);
}

fn some_records(rng: &mut Rng) -> String {
    let mut text = String::from("k,v\n");
    for _ in 0..60 {
        let key = rng.u8(..70);
        text += &match rng.u8(..12) {
            0 => format!("{key},1,too many\n"),
            1..4 => format!("{key},bad{}\n", rng.u8(..3)),
            _ => format!("{key},{}\n", rng.u8(..)),
        };
    }
    text
}

/// An export in which a third of the bad numbers are repaired.
fn repaired(project: &Project) -> Vec<u8> {
    let mut export = csv::Writer::from_writer(Vec::new());
    export
        .write_record(["_request", "_file", "_line", "_error", "k", "v"])
        .unwrap();
    for mut row in stack(project) {
        row[5] = row[5].replace("bad0", "7");
        export.write_record(row).unwrap();
    }
    export.into_inner().unwrap()
}

#[test]
fn a_stack_in_many_pages_on_disk_has_the_records_of_one_in_memory() {
    let loads = [
        ("standard", ""),
        ("cube", r#"semantic_key = ["k"]"#),
        ("standard", r#"order = ["v"]"#),
        (
            "standard",
            r#"start = "state n: integer = 0 set n = n + 1 set v = v + n""#,
        ),
    ];
    for (kind, more) in loads {
        for_seeds(2, |rng| {
            let small = Settings {
                memory: Some(pick(rng, &[1, 5_000])),
                ..tiny_pieces(rng)
            };
            let usual = Settings {
                storage: Some(Arc::new(Unsynced)),
                ..Settings::default()
            };
            let [in_memory, on_disk] = [usual, small].map(|settings| {
                let rng = &mut rng.clone();
                let sandbox = stacking(kind, more);
                let project = sandbox.open(settings);
                let mut seen = Vec::new();
                let mut look = |report: rulefold_engine::Result<Report>| {
                    _ = report.and_then(Report::into_result).unwrap();
                    seen.push((stack(&project), rows(&project, "s")));
                };
                for name in ["f1.csv", "f2.csv", "f2.csv"] {
                    sandbox.write(name, some_records(rng));
                    look(Ok(run(&project)));
                }
                if !more.contains("state") {
                    sandbox.write("repaired.csv", repaired(&project));
                    let mut retry = Retry::of("l");
                    retry.edited = Some("repaired.csv".into());
                    look(project.retry(&retry));
                    look(project.retry(&Retry::of("l")));
                }
                let mut rebuild = rebuild();
                rebuild.keep_missing = true;
                look(project.run(&rebuild));
                seen
            });
            assert!(in_memory.iter().all(|(stack, _)| stack.len() > 10));
            assert_eq!(in_memory, on_disk, "{kind} {more}");
        });
    }
}

#[test]
fn four_times_the_stores_take_four_times_the_reading() {
    let [few, many] = [6, 24].map(|count| {
        let fields = r#"{ k = "integer", v = "integer" }"#;
        let mut text = format!("source.s0 = {{ path = \"f.csv\", fields = {fields} }}\n");
        for store in 1..=count {
            let source = store - 1;
            text += &format!(
                "store.s{store} = {{ kind = \"standard\", key = [\"k\"], fields = {fields} }}\n\
                 transformation.l{store} = {{ source = \"s{source}\", target = \"s{store}\" }}\n"
            );
        }
        let sandbox = Sandbox::new(&text);
        sandbox.write("f.csv", "k,v\n1,1\n");
        let (project, storage) = counted(&sandbox);
        _ = run(&project);
        let listed = storage.sizes(Access::List, "", || _ = run(&project));
        let read = storage.sizes(Access::Read, ".jsonl", || {
            let undone = project.rollback(&Rollback::cascading(1)).unwrap();
            assert_eq!(undone.len(), count);
        });
        [listed, read].map(|sizes| sizes.iter().sum::<usize>())
    });
    assert!(many[0] <= 5 * few[0], "names listed: {few:?} {many:?}");
    assert!(
        many[1] <= 5 * few[1],
        "bytes of the journal: {few:?} {many:?}"
    );
}

#[test]
fn an_idle_run_asks_for_no_single_entry_of_a_long_log() {
    let sandbox = Sandbox::new(
        r#"
        source.s = { path = "s.csv", fields = { k = "integer", v = "integer" } }
        store.t = { kind = "standard", key = ["k"], fields = { k = "integer", v = "integer" } }
        transformation.load = { source = "s", target = "t", mode = "snapshot" }"#,
    );
    let (project, storage) = counted(&sandbox);
    for night in 0..305 {
        sandbox.write("s.csv", format!("k,v\n1,{night}\n"));
        _ = run(&project);
    }
    let probes = storage.sizes(Access::Probe, "_delta_log", || _ = run(&project));
    assert!(probes.len() < 5, "{} probes", probes.len());
    fs::remove_file(sandbox.path(format!("warehouse/t/_delta_log/{:020}.json", 302))).unwrap();
    sandbox.fails("show t", 1, &["history is missing"]);
}
