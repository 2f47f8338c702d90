//! Plays months of nights against generated projects, and holds every store equal to a plain model.
//!
//! | File | Job |
//! |---|---|
//! | `project` | What a project can be |
//! | `text` | Writes its project file |
//! | `generator` | Makes up a project |
//! | `files` | The source files, on disk and as the model knows them |
//! | `events` | Chooses what happens each night |
//! | `game` | Gives each command to the engine and to the model |
//! | `model` | What each store must hold, worked out without the engine |
//! | `laws` | What must be true after each command |
//! | `controls` | Holds what the engine says of each control to the model's rows |
//! | `refusals` | Sorts the engine's refusals, and takes the ways on that they name |
//!
//! `RULEFOLD_NIGHTS` sets the number of projects, and `RULEFOLD_SEED` the first, which is otherwise
//! played alone. With `--nocapture`, each seed is named as soon as it fails, and a run that passes shows
//! its counts of refusals too. Under `.ci/minio`, the warehouses lie in a bucket.

mod controls;
mod events;
mod files;
mod game;
mod generator;
mod laws;
mod model;
mod project;
mod refusals;
mod text;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use game::Game;
use laws::Failure;

const DEFAULT_PROJECTS: u64 = 60;

/// Projects in which the engine and the model have once disagreed. They are played beside the default ones.
const MENDED_SEEDS: [u64; 36] = [
    373, 553, 640, 657, 805, 1118, 1180, 1324, 1381, 1436, 1540, 1821, 2010, 2148, 2150, 2231,
    2450, 2682, 2709, 3294, 3302, 3811, 3860, 3868, 3967, 4097, 4145, 4179, 4212, 4339, 4398, 4470,
    4675, 4756, 4881, 4902,
];

/// How many stories the summary tells for each kind of failure.
const TOLD_STORIES: usize = 3;

#[test]
fn every_store_equals_the_model_after_every_night() {
    let mut summary = Summary::default();
    for seed in seeds() {
        let mut game = Game::new(seed);
        let outcome = catch_unwind(AssertUnwindSafe(|| events::play(&mut game)));
        let outcome = outcome.unwrap_or_else(|_| Err(Failure::new("a panic", "see above")));
        summary.add(seed, &game, outcome);
    }
    summary.print();
    assert!(summary.failures.is_empty(), "some projects have failed");
}

fn seeds() -> Vec<u64> {
    let number = |name| {
        let text = std::env::var(name).ok()?;
        Some(text.parse::<u64>().expect("the variable is a number"))
    };
    match (number("RULEFOLD_SEED"), number("RULEFOLD_NIGHTS")) {
        (Some(seed), projects) => (seed..seed + projects.unwrap_or(1)).collect(),
        (None, Some(projects)) => (0..projects).collect(),
        (None, None) => (0..DEFAULT_PROJECTS).chain(MENDED_SEEDS).collect(),
    }
}

#[derive(Default)]
struct Summary {
    projects: usize,
    commands: usize,
    refusals: BTreeMap<String, usize>,
    failures: BTreeMap<&'static str, Vec<Failed>>,
}

struct Failed {
    seed: u64,
    story: String,
}

impl Summary {
    fn add(&mut self, seed: u64, game: &Game, outcome: Result<(), Failure>) {
        self.projects += 1;
        self.commands += game.commands;
        for kind in &game.refusals {
            *self.refusals.entry(kind.clone()).or_default() += 1;
        }
        if let Err(Failure { kind, detail }) = outcome {
            println!("seed {seed} fails: {kind}");
            let project = game.project.text();
            let steps = game.steps.join("\n");
            let story = format!("The project at the end:\n{project}\n{steps}\n\n{kind}: {detail}");
            let failed = Failed { seed, story };
            self.failures.entry(kind).or_default().push(failed);
        }
    }

    /// Tells only the shortest stories of each kind of failure, which are the easiest to follow.
    fn print(&mut self) {
        for failed in self.failures.values_mut() {
            failed.sort_by_key(|failed| failed.story.len());
            for Failed { seed, story } in failed.iter().take(TOLD_STORIES) {
                println!("==== RULEFOLD_SEED={seed}\n{story}\n");
            }
        }
        println!("{} projects, {} commands", self.projects, self.commands);
        for (kind, count) in &self.refusals {
            println!("{count:7} refused: {kind}");
        }
        for (kind, failed) in &self.failures {
            let seeds: Vec<u64> = failed.iter().map(|failed| failed.seed).collect();
            println!("{:7} FAILED: {kind}, seeds {seeds:?}", failed.len());
        }
    }
}
