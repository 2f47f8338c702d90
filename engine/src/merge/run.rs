//! Sorted runs of packed rows, and the slices of them that make up a range of keys.

use std::ops::Range;

use rulefold_rules::data::{Batch, Packed};

use super::{Key, Shape, sort};

/// Where a run's records came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Origin {
    /// Which of a request's contributions.
    pub part: usize,
    pub file: Option<usize>,
}

pub(crate) struct Run {
    columns: Vec<Packed>,
    pub rows: usize,
    pub origin: Origin,
    /// The piece of the input. Runs of one piece keep the order in which they were made.
    pub piece: usize,
}

impl Run {
    pub fn new(rows: &Batch, shape: &Shape, origin: Origin, piece: usize) -> Run {
        let columns = rows
            .columns
            .iter()
            .enumerate()
            .map(|(column, cells)| Packed::new(cells, &rows.heap, shape.is_text(column)));
        Run { columns: columns.collect(), rows: rows.rows, origin, piece }
    }

    /// See [`Key::position`].
    pub fn position(&self, key: &Key, bounds: &Batch, bound: usize, or_equal: bool) -> usize {
        key.position(self.rows, bounds, bound, or_equal, |column, row| {
            (self.columns[column].get(row), &self.columns[column].heap)
        })
    }

    /// Appends these columns of these rows.
    pub fn unpack(&self, columns: impl Iterator<Item = usize>, rows: Range<usize>, out: &mut Batch) {
        for (column, cells) in columns.zip(&mut out.columns) {
            self.columns[column].unpack(rows.clone(), cells, &mut out.heap);
        }
        out.rows += rows.len();
    }
}

/// All runs of a request, in the order of their records.
#[derive(Default)]
pub(crate) struct Runs(pub Vec<Run>);

/// Rows from several runs, and the run of each.
pub(crate) struct Gathered {
    pub rows: Batch,
    pub runs: Vec<u32>,
}

impl Runs {
    /// `slices` has the rows to take from each run.
    pub fn gather(&self, slices: &[Range<usize>], width: usize) -> Gathered {
        let count = slices.iter().map(Range::len).sum();
        let mut gathered = Gathered { rows: Batch::new(width), runs: Vec::with_capacity(count) };
        gathered.rows.columns.iter_mut().for_each(|column| column.reserve(count));
        for (number, (run, slice)) in (0..).zip(self.0.iter().zip(slices)).filter(|(_, (_, slice))| !slice.is_empty()) {
            run.unpack(0..width, slice.clone(), &mut gathered.rows);
            gathered.runs.resize(gathered.rows.rows, number);
        }
        gathered
    }

    pub fn whole(&self) -> Vec<Range<usize>> {
        self.0.iter().map(|run| 0..run.rows).collect()
    }

    /// Rising keys that cut these slices into about `pieces` equal parts.
    pub fn splitters(&self, slices: &[Range<usize>], key: &Key, pieces: usize) -> Batch {
        const SAMPLES_PER_PIECE: usize = 128;
        let stride = (slices.iter().map(Range::len).sum::<usize>() / (pieces * SAMPLES_PER_PIECE)).max(1);
        let (mut samples, mut passed) = (Batch::new(key.0.len()), 0);
        for (run, slice) in self.0.iter().zip(slices) {
            for row in slice.clone().skip((stride - passed % stride) % stride).step_by(stride) {
                run.unpack(key.0.iter().map(|(column, _)| *column), row..row + 1, &mut samples);
            }
            passed += slice.len();
        }
        let sorted = sort(&samples, &key.alone());
        let start_of_key =
            |place: usize| sorted.starts[sorted.starts.partition_point(|&start| start as usize <= place) - 1];
        let mut chosen: Vec<u32> =
            (1..pieces).map(|piece| start_of_key(piece * samples.rows / pieces)).filter(|&it| it > 0).collect();
        chosen.dedup();
        samples.keep(
            &chosen
                .iter()
                .map(|&place| sorted.order.as_ref().map_or(place, |order| order[place as usize]))
                .collect::<Vec<_>>(),
        );
        samples
    }

    /// The parts of these slices from the splitter before `piece` up to the one at it.
    pub fn between(&self, slices: &[Range<usize>], key: &Key, splitters: &Batch, piece: usize) -> Vec<Range<usize>> {
        let part = |(run, slice): (&Run, &Range<usize>)| {
            let cut = |splitter: usize| run.position(key, splitters, splitter, false).clamp(slice.start, slice.end);
            (if piece == 0 { slice.start } else { cut(piece - 1) })..if piece == splitters.rows {
                slice.end
            } else {
                cut(piece)
            }
        };
        self.0.iter().zip(slices).map(part).collect()
    }
}
