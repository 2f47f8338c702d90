//! Runs a program over the pieces of an input on every thread, and keeps in order what must be in order.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use rulefold_rules::data::KeyTable;
use rulefold_rules::machine::{Context, Outcome, Pipeline, Records, Sink, States};
use rulefold_rules::program::Program;
use rulefold_rules::value::Cell;

use crate::error::{Error, Result};

/// A panic in one thread is raised again by the pool, so the others need not fail on its lock too.
pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Lends a value to the holders of the tickets 0, 1, 2 and so on, in that order.
pub(crate) struct Turnstile<T> {
    state: Mutex<(usize, T)>,
    turned: Condvar,
    last_ticket: AtomicUsize,
}

impl<T> Turnstile<T> {
    pub fn new(value: T) -> Turnstile<T> {
        Turnstile { state: Mutex::new((0, value)), turned: Condvar::new(), last_ticket: AtomicUsize::new(usize::MAX) }
    }

    /// `None` if an earlier ticket has given up.
    pub fn pass<R>(&self, ticket: usize, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        let is_void = || ticket > self.last_ticket.load(Relaxed);
        let waited = self.turned.wait_while(locked(&self.state), |(next, _)| *next != ticket && !is_void());
        let mut state = waited.unwrap_or_else(PoisonError::into_inner);
        if is_void() {
            return None;
        }
        let result = work(&mut state.1);
        state.0 += 1;
        self.turned.notify_all();
        Some(result)
    }

    /// As `close_after`, for the holder of the ticket while it passes.
    pub fn last_is(&self, ticket: usize) {
        self.last_ticket.fetch_min(ticket, Relaxed);
    }

    /// Sends away every later ticket.
    pub fn close_after(&self, ticket: usize) {
        self.last_is(ticket);
        let _held = locked(&self.state);
        self.turned.notify_all();
    }
}

/// The records of one piece of an input.
pub(crate) trait Package: Records {
    /// Which of the input's files the records are from.
    fn file_number(&self) -> usize {
        0
    }

    /// A problem of a record, after the record's place.
    fn blame(&self, record: usize, problem: &str) -> String {
        format!("{}, line {}: {problem}", self.file().unwrap_or_default(), self.line(record).unwrap_or_default())
    }

    /// Every field of a record as it was written, if it was.
    fn written(&self, _record: usize) -> Vec<String> {
        Vec::new()
    }
}

pub(crate) type Visit<'a> = &'a mut dyn FnMut(&dyn Package) -> Result<()>;
pub(crate) type Opener<'a> = Box<dyn FnMut(usize, Visit) -> Result<()> + 'a>;

/// Records in pieces that can be read independently. Each call of `scan` needs an input of its own.
pub(crate) trait Input: Sync {
    /// The size of each piece, in any unit, for the progress bar.
    fn weights(&self) -> Vec<u64>;

    /// Reads pieces for one thread, with buffers that it keeps.
    fn opener(&self) -> Opener<'_>;

    /// The pieces after this one will not be wanted.
    fn close_after(&self, _piece: usize) {}
}

/// What takes the packages that one thread reads.
pub(crate) trait Worker: Send {
    /// `run` takes records through the program, and must be called once. False means that no later piece is wanted.
    fn take(
        &mut self,
        piece: usize,
        package: &dyn Package,
        run: &mut dyn FnMut(&dyn Records, Sink) -> Outcome,
    ) -> Result<bool>;
}

pub(crate) struct Scan<'a> {
    pub input: &'a dyn Input,
    pub program: &'a Program,
    pub context: &'a Context,
    pub package_size: usize,
    pub cancelled: &'a AtomicBool,
    /// Told the share of the input that each finished piece was.
    pub progress: &'a (dyn Fn(f64) + Sync),
    /// Told that the pieces after this one will not be wanted.
    pub closing: &'a (dyn Fn(usize) + Sync),
}

struct Shards<'a> {
    tables: &'a [Turnstile<KeyTable>],
    piece: usize,
}

impl States for Shards<'_> {
    fn shards(&self) -> usize {
        self.tables.len()
    }

    fn visit(&self, shard: usize, work: &mut dyn FnMut(&mut KeyTable)) {
        self.tables[shard].pass(self.piece, work);
    }
}

/// Calls a function unless it is defused, so that no thread waits for ever for one that has failed or panicked.
struct Fuse<F: Fn()>(Option<F>);

impl<F: Fn()> Drop for Fuse<F> {
    fn drop(&mut self) {
        self.0.iter().for_each(|close| close());
    }
}

impl Scan<'_> {
    /// Gives each thread's worker, or the error of the earliest piece that had one.
    pub fn run<W: Worker>(&self, worker: impl Fn() -> W + Sync) -> Result<Vec<W>> {
        let (weights, program) = (self.input.weights(), self.program);
        let total = weights.iter().sum::<u64>().max(1) as f64;
        let shards = if program.states.is_empty() { 0 } else { 2 * rayon::current_num_threads() };
        let table = || KeyTable::new(program.state_key.len(), vec![Cell::UNSET; program.states.len()]);
        let tables: Vec<_> = (0..shards).map(|_| Turnstile::new(table())).collect();
        let (next, last, errors) = (AtomicUsize::new(0), AtomicUsize::new(usize::MAX), Mutex::new(Vec::new()));
        let close_after = |piece: usize| {
            last.fetch_min(piece, Relaxed);
            self.input.close_after(piece);
            tables.iter().for_each(|table| table.close_after(piece));
            (self.closing)(piece);
        };
        let work = || {
            let (mut worker, mut open) = (worker(), self.input.opener());
            let mut pipeline = Pipeline::new(program, self.context, self.package_size);
            loop {
                let piece = next.fetch_add(1, Relaxed);
                if piece >= weights.len() || piece > last.load(Relaxed) {
                    return worker;
                }
                let (mut fuse, mut goes_on) = (Fuse(Some(|| close_after(piece))), false);
                let states = Shards { tables: &tables, piece };
                let read = Error::unless_cancelled(self.cancelled).and_then(|()| {
                    open(piece, &mut |package| {
                        goes_on =
                            worker.take(piece, package, &mut |records, sink| pipeline.run(records, &states, sink))?;
                        Ok(())
                    })
                });
                locked(&errors).extend(read.err().map(|error| (piece, error)));
                if goes_on {
                    fuse.0 = None;
                }
                (self.progress)(weights[piece] as f64 / total);
            }
        };
        let workers = if weights.len() > 1 { rayon::broadcast(|_| work()) } else { vec![work()] };
        let first =
            locked(&errors).drain(..).filter(|(piece, _)| *piece <= last.load(Relaxed)).min_by_key(|(piece, _)| *piece);
        first.map_or(Ok(workers), |(_, error)| Err(error))
    }
}
