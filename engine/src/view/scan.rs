//! The leaves of a view's tree that read a dataset, and turn its packages into chunks.

use rulefold_rules::data::Batch;
use rulefold_rules::machine::{Context, Pipeline};
use rulefold_rules::model::Dataset;
use rulefold_rules::program::Program;
use rulefold_rules::value::Cell;
use rulefold_rules::view::{Id, OrderKey, Relation};

use super::Reader;
use super::arrival::{Arrival, HasNoOrder};
use super::chunk::{Chunk, Push, spread_columns};
use super::node::{ChunkOpener, Node};
use super::sort::SortColumns;
use crate::dataset::OpenDataset;
use crate::error::{Error, Result};
use crate::rows::{NoStates, Package, RowStream, Selected, row_numbers};

/// How the records of a stream become rows of a relation.
struct Projection {
    /// Reads the wanted fields of each record, and applies their exits.
    program: Program,
    context: Context,
    /// The relation's column for each of the program's outputs.
    ids: Vec<Id>,
    /// Whether the program's inputs are wanted in place of its outputs.
    skips_exits: bool,
    /// How many columns the relation has.
    width: usize,
    /// The step that reads the records, as messages name it.
    label: String,
}

/// The source or store that a relation starts from.
pub(super) struct DatasetScan<'a> {
    dataset: OpenDataset<'a>,
    projection: Projection,
}

impl<'a> Reader<'a> {
    pub(super) fn scan(&self, relation: &Relation) -> Result<Node<'a>> {
        let table = match relation.from {
            Dataset::Source(source) if self.arrival != Arrival::Free => {
                self.catalog.delta_table(source)?
            }
            _ => None,
        };
        let Some(table) = table else {
            return self.scan_fields(relation, &relation.reads);
        };
        if self.arrival == Arrival::Decides {
            let error = Error::failed(format!("the rows of {} have no order", table.name()));
            return Err(error.with_detail(HasNoOrder(table.name().into())));
        }
        // With only the fields that it reads, each reader of a view might end a tie in its own way.
        let (_, fields) = self.catalog.model().describe(relation.from);
        let all: Vec<Id> = (0..fields.len()).collect();
        let rising = |&id: &Id| OrderKey {
            id,
            is_descending: false,
        };
        let order: Vec<OrderKey> = all.iter().map(rising).collect();
        let columns = SortColumns::new(relation, &order, &[]);
        self.sort(self.scan_fields(relation, &all)?, relation, columns, None)
    }

    fn scan_fields(&self, relation: &Relation, reads: &[Id]) -> Result<Node<'a>> {
        let query = self.definition().project(relation.from, reads);
        // A source's required fields are read too, whether or not the view needs them.
        let fields: Vec<usize> = query
            .program
            .inputs
            .iter()
            .map(|input| input.field)
            .collect();
        let projection = Projection {
            context: self.catalog.context(&query.program, self.request)?,
            program: query.program,
            ids: reads.to_vec(),
            skips_exits: self.skips_exits,
            width: relation.columns.len(),
            label: relation.reader.clone(),
        };
        let dataset = self.open(relation.from, &fields)?;
        Ok(Node::Scan(Box::new(DatasetScan {
            dataset,
            projection,
        })))
    }
}

impl DatasetScan<'_> {
    pub fn stream(&self) -> ScanStream<'_> {
        ScanStream {
            input: self.dataset.stream(),
            projection: &self.projection,
        }
    }

    pub fn check_unchanged(&self) -> Result<()> {
        self.dataset.check_unchanged()
    }
}

/// One reading of a leaf.
pub(super) struct ScanStream<'a> {
    pub input: Box<dyn RowStream + 'a>,
    projection: &'a Projection,
}

impl ScanStream<'_> {
    pub fn chunk_opener(&self) -> ChunkOpener<'_> {
        let projection = self.projection;
        let mut open = self.input.opener();
        let mut pipeline = Pipeline::new(&projection.program, &projection.context, usize::MAX);
        Box::new(move |piece, push| {
            open(piece, &mut |package| {
                projection.apply(&mut pipeline, package, push)
            })
        })
    }
}

impl Projection {
    /// Pushes a package's records as one chunk, up to the first that is bad.
    fn apply(&self, pipeline: &mut Pipeline, package: &dyn Package, push: Push) -> Result<()> {
        if self.skips_exits {
            return push(self.inputs_of(package)?);
        }
        let selected = Selected::of(self.ids.len(), package.count(), |sink| {
            pipeline.run(package, &NoStates, sink)
        });
        let failure = selected.rejections.first().map(|rejection| {
            let problem = format!("{}: {}", self.label, rejection.message);
            Error::failed(package.blame(rejection.record, &problem))
        });
        let chunk = Chunk {
            rows: spread_columns(selected.rows, &self.ids, self.width),
            base: package,
            origins: selected.origins,
            is_last: package.is_last(),
        };
        chunk.push_before(failure, push)
    }

    /// The cells of a package as a program reads them.
    fn inputs_of<'p>(&self, package: &'p dyn Package) -> Result<Chunk<'p>> {
        let mut rows = Batch::new(self.width);
        rows.rows = package.count();
        let mut bad = Vec::new();
        let inputs = self.program.inputs.iter();
        for input in inputs.filter(|input| self.ids.contains(&input.field)) {
            let cells = &mut rows.columns[input.field];
            cells.resize(rows.rows, Cell::NULL);
            package.read(input, 0..rows.rows, cells, &mut rows.heap, &mut bad);
        }
        if let Some((record, problem)) = bad.first() {
            return Err(Error::failed(package.blame(*record as usize, problem)));
        }
        Ok(Chunk {
            origins: row_numbers(rows.rows),
            rows,
            base: package,
            is_last: package.is_last(),
        })
    }
}
