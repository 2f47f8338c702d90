//! A cluster in this process, whose tasks each run twice. Its requests are those of one machine.

use std::fmt::Write;
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use rulefold_engine::Rollback;
use rulefold_engine::internal::{Call, Cluster, Settings, Show, run_task};
use rulefold_engine::{Project, Result, Run, Status};

use crate::layers::assert_log_adds_up;
use crate::support::{Sandbox, files_below, for_seeds, pick, rebuild, rows, shown, tiny_pieces};

#[derive(Default)]
pub struct InProcess {
    slots: usize,
    kept: Mutex<Vec<Blocks>>,
    /// Drops a block on its way.
    is_leaky: bool,
}

impl InProcess {
    pub fn with_slots(slots: usize) -> InProcess {
        InProcess {
            slots,
            ..InProcess::default()
        }
    }
}

type Blocks = Vec<(usize, Vec<u8>)>;

fn attempt(spec: &str, task: &str, given: &Blocks) -> Result<(String, Blocks)> {
    let (mut blocks, mut made) = (given.iter().map(|(_, block)| Ok(block.clone())), Vec::new());
    let report = run_task(spec, task, 1, &mut blocks, &mut |range, block| {
        made.push((range, block.to_vec()));
        Ok(())
    })?;
    Ok((report, made))
}

impl Cluster for InProcess {
    fn slots(&self) -> usize {
        self.slots
    }

    fn call(&self, call: Call) -> Result<Vec<String>> {
        let (mut kept, mut reports) = (self.kept.lock().unwrap(), Vec::new());
        match call {
            Call::Gather { spec, tasks, first } => {
                assert_eq!(first, kept.len());
                for task in tasks {
                    let (report, made) = attempt(&spec, &task, &Vec::new())?;
                    reports.push(report);
                    kept.push(made);
                }
            }
            Call::Post {
                cut_spec,
                cuts,
                spec,
                tasks,
            } => {
                let mut ranges = vec![Blocks::new(); tasks.len()];
                for (ticket, task) in cuts {
                    let made = attempt(&cut_spec, &task, &kept[ticket])?.1;
                    made.into_iter()
                        .skip(self.is_leaky.into())
                        .for_each(|block| ranges[block.0].push(block));
                }
                attempt(&spec, &tasks[0], &ranges[0])?;
                for (task, blocks) in tasks.iter().zip(&ranges) {
                    reports.push(attempt(&spec, task, blocks)?.0);
                }
            }
            Call::Release => kept.clear(),
            Call::Stage { .. } => unreachable!("there is no DataFrame"),
        }
        Ok(reports)
    }
}

const PROJECT: &str = r#"
source.s = { path = "s*.csv", fields = { id = "integer", tag = "text", day = "date", amount = "decimal(9,2)", mode = "text" } }

store.latest = { kind = "standard", key = ["id"], fields = { id = "integer", tag = "text", amount = "decimal(9,2)" } }
store.modes = { kind = "standard", key = ["tag"], fields = { tag = "text", id = "integer", line = "integer" } }
store.totals = { kind = "cube", key = ["tag", "id"], fields = { tag = "text", id = "integer", amount = "decimal(15,2)", known = "decimal(15,2)" } }
store.arrivals = { kind = "staging", fields = { id = "integer", tag = "text" } }
store.history = { kind = "master", key = ["id"], validity = ["day"], fields = { id = "integer", day = "date", tag = "text" } }
store.scoped = { kind = "cube", key = ["id", "tag"], fields = { id = "integer", tag = "text", n = "integer" } }
store.strict = { kind = "standard", key = ["id", "tag", "day"], fields = { id = "integer", tag = "text", day = "date" } }
store.above = { kind = "cube", key = ["tag"], fields = { tag = "text", amount = "decimal(15,2)" } }

[transformation]
latest = { source = "s", target = "latest", on_error = "stack" }
modes = { source = "s", target = "modes", record_mode = "mode", on_error = "stack", group.standard.line = "SOURCE_LINE()" }
totals = { source = "s", target = "totals", group.standard.known = { read = "latest.amount" } }
arrivals = { source = "s", target = "arrivals", start = "if id = 7 then warn 'seven' end" }
history = { source = "s", target = "history" }
scoped = { source = "s", target = "scoped", mode = "snapshot", scope = ["tag"], files = "latest", group.standard.n = { constant = 1 } }
strict = { source = "s", target = "strict", duplicates = "fail" }
above = { source = "latest", target = "above" }
"#;

const STORES: [&str; 8] = [
    "latest", "modes", "totals", "arrivals", "history", "scoped", "strict", "above",
];

/// Some tags hold lines that look like records, so that a task's guess of its start is often wrong.
fn records(rng: &mut Rng, night: usize) -> String {
    let (mut text, end) = (
        "id,tag,day,amount,mode\n".to_string(),
        pick(rng, &["\n", "\r\n"]),
    );
    let (ids, bad) = (
        pick(rng, &[0..40, 0..400, 1000 * night..1000 * night + 200]),
        pick(rng, &[0, 0, 0, 3]),
    );
    for _ in 0..pick(rng, &[1, 10, 150, 150]) {
        let tag = match rng.u8(..60) {
            0 => String::new(),
            number @ 1..8 => format!("\"two\n{number},x,2024-01-01,1.00,\nlines\""),
            8..10 => "\"\"\"a\n\"\"b\n\"".into(),
            number => format!("a tag that needs the heap {number}"),
        };
        let amount = if rng.u8(..100) < bad {
            "many".into()
        } else {
            format!("{}.{:02}", rng.i16(..), rng.u8(..100))
        };
        let (id, day, mode) = (
            rng.usize(ids.clone()),
            rng.u8(1..29),
            pick(rng, &["", "", "", "D"]),
        );
        write!(text, "{id},{tag},2024-02-{day:02},{amount},{mode}{end}").unwrap();
    }
    text
}

/// All that a user can see of a run and its results.
fn outcome(project: &Project, run: &Run) -> (Vec<String>, usize) {
    let (mut seen, mut spread) = (Vec::new(), 0);
    for request in project.run(run).unwrap().requests {
        let (own, messages): (Vec<_>, Vec<_>) = request
            .messages
            .into_iter()
            .partition(|it| it.contains("the executors") || it.contains("the driver"));
        spread += usize::from(own.iter().any(|it| it.matches(" tasks").count() == 2));
        seen.push(format!(
            "{} {} {} {:?} {messages:?}",
            request.number, request.name, request.status, request.counts
        ));
    }
    for name in STORES {
        seen.extend(rows(project, name));
        seen.extend(
            shown(
                project,
                &Show {
                    name,
                    changes: true,
                    ..Show::default()
                },
            )
            .unwrap(),
        );
        assert_log_adds_up(project, name);
    }
    (seen, spread)
}

#[test]
fn a_cluster_and_one_machine_take_turns_and_make_the_same_requests() {
    let spread = std::cell::Cell::new(0);
    for_seeds(10, |rng| {
        let sandbox = Sandbox::new(PROJECT);
        let open = |warehouse: &str, settings| {
            Project::builder(sandbox.path(""))
                .warehouse(warehouse)
                .settings(settings)
                .open()
                .unwrap()
        };
        let cluster: Arc<dyn Cluster> = Arc::new(InProcess {
            slots: rng.usize(2..7),
            ..InProcess::default()
        });
        let (alone, own_turn) = (
            open("alone", tiny_pieces(rng)),
            open("mixed", tiny_pieces(rng)),
        );
        let on_cluster = open(
            "mixed",
            Settings {
                cluster: Some(cluster),
                file_rows: Some(rng.usize(8..30)),
                ..tiny_pieces(rng)
            },
        );
        for night in 0..5 {
            let files =
                Vec::from_iter((0..rng.usize(1..3)).map(|file| format!("s{night}_{file}.csv")));
            files
                .iter()
                .for_each(|file| sandbox.write(file, records(rng, night)));
            let (run, mixed) = (
                if night == 3 { rebuild() } else { Run::all() },
                if rng.u8(..5) > 0 {
                    &on_cluster
                } else {
                    &own_turn
                },
            );
            let ((expected, _), (seen, count)) = (outcome(&alone, &run), outcome(mixed, &run));
            assert_eq!(
                seen.iter()
                    .zip(&expected)
                    .find(|(seen, expected)| seen != expected),
                None
            );
            assert_eq!(seen.len(), expected.len());
            for name in ["latest", "modes"] {
                let [alone, mixed] = ["alone", "mixed"]
                    .map(|it| sandbox.ok(&format!("errors {name} --warehouse {it}")));
                assert_eq!(alone, mixed);
            }
            spread.set(spread.get() + count);
            let last = alone
                .requests()
                .unwrap()
                .into_iter()
                .rfind(|it| it.status == Status::Posted && it.name == "latest");
            if let Some(request) = last.filter(|_| rng.u8(..4) == 0) {
                assert_eq!(
                    alone
                        .rollback(&Rollback::cascading(request.number))
                        .unwrap(),
                    mixed
                        .rollback(&Rollback::cascading(request.number))
                        .unwrap()
                );
            }
        }
        // A doubled task has left no file.
        let (files, logs): (Vec<_>, Vec<_>) = files_below(&sandbox.path("mixed"))
            .into_iter()
            .partition(|it| it.extension().is_some_and(|it| it == "parquet"));
        let log: String = logs
            .iter()
            .map(|path| std::fs::read_to_string(path).unwrap())
            .collect();
        assert!(
            files
                .iter()
                .all(|file| log.contains(file.file_name().unwrap().to_str().unwrap()))
        );
    });
    assert!(spread.get() > 100, "{spread:?}");
}

#[test]
fn rows_that_are_lost_on_the_way_fail_the_request() {
    let (sandbox, rng) = (Sandbox::new(PROJECT), &mut Rng::with_seed(1));
    sandbox.write("s.csv", records(rng, 0));
    let cluster: Arc<dyn Cluster> = Arc::new(InProcess {
        slots: 3,
        is_leaky: true,
        ..InProcess::default()
    });
    let project = sandbox.open(Settings {
        cluster: Some(cluster),
        ..tiny_pieces(rng)
    });
    let error = project
        .run(&Run::only(["history"]))
        .unwrap()
        .into_result()
        .unwrap_err();
    assert!(error.to_string().contains("arrived"), "{error}");
    assert!(files_below(&sandbox.path("warehouse/history")).is_empty());
}

/// Keeps all that its tasks are told.
struct Overheard {
    cluster: InProcess,
    calls: Mutex<String>,
}

impl Cluster for Overheard {
    fn slots(&self) -> usize {
        self.cluster.slots
    }

    fn call(&self, call: Call) -> Result<Vec<String>> {
        *self.calls.lock().unwrap() += &serde_json::to_string(&call).unwrap();
        self.cluster.call(call)
    }
}

#[test]
fn no_task_gets_the_password_of_a_database() {
    let sandbox = Sandbox::new(
        r#"
        project.include = ["more.toml"]
        source.s = { path = "s.csv", fields = { id = "integer" } }
        # source.erp.url = "postgresql://me:old-secret@127.0.0.1:1/erp"
        source.erp = { url = "postgresql://me:secret@127.0.0.1:1/erp", table = "t", fields = { id = "integer" } }
        store.t = { kind = "standard", key = ["id"], fields = { id = "integer", note = "text" } }
        transformation.load = { source = "s", target = "t", group.standard.note = "'host=h password=x # y'" }
        publication.one = { store = "t", table = "t", url = "host=127.0.0.1 port=1 password=secret1" }"#,
    );
    sandbox.write(
        "more.toml",
        "[publication.two]\nstore = 't'\ntable = 't'\nurl = 'host=127.0.0.1 port=2 password=secret2'",
    );
    sandbox.write("s.csv", "id\n1\n");
    let cluster = Arc::new(Overheard {
        cluster: InProcess::with_slots(2),
        calls: Mutex::default(),
    });
    let project = sandbox.open(Settings {
        cluster: Some(cluster.clone()),
        ..Settings::default()
    });
    let report = project.run(&Run::only(["load"])).unwrap();
    assert_eq!(report.into_result().unwrap().requests.len(), 1);
    assert_eq!(sandbox.ok("show t"), "id,note\n1,host=h password=x # y\n");
    let calls = cluster.calls.lock().unwrap();
    assert!(
        calls.contains("publication.two") && !calls.contains("secret"),
        "{calls}"
    );
}
