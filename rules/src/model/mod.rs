//! The project as its files define it: parameters, sources, stores, views and jobs. Formulas and
//! routines are still text here, which `check` compiles.
//!
//! `keys` declares every key that a file may have, and `schema` makes a JSON Schema of that.
//! `reader` checks a file against the keys and turns it into the tree of `document`, from which
//! `canonical` takes the text that identifies a definition. `project` then hands each section to
//! the file for its kind:
//!
//! - `library`, `currency` and `field_type` read what formulas and fields refer to.
//! - `source`, `store` and `view` read the datasets, helped by `field`, `aggregation` and
//!   `identifier`.
//! - `transformation` reads loads, helped by `rule` and `load_settings`; `enrichment` reads
//!   enrichments; `database` reads publications, and the settings of a source in PostgreSQL.
//! - `history` turns a load's `history` into rules, and `control` reads controls.
//! - `former_names` checks the keys `was` and `retired`, once all objects are known.
//!
//! `misplaced` explains a section that is written below another's heading.
//! `placeholder` fills parameters and variables of the environment into paths.
//! `connections` takes each `url` out of a file, for Spark's executors.
//!
//! Reading goes on after a mistake, so that one run reports as many as it can. A wrong part is left
//! out or replaced by a harmless one, which is safe because a project with errors is never run.
//!
//! Objects are referred to by the typed ids of `ids`, and a field by its place: its position among
//! the fields of its dataset.

mod aggregation;
mod canonical;
mod connections;
mod control;
mod currency;
mod database;
mod document;
mod enrichment;
mod field;
mod field_type;
mod former_names;
mod history;
mod identifier;
mod ids;
mod keys;
mod library;
mod load_settings;
mod misplaced;
mod placeholder;
mod project;
mod reader;
mod rule;
mod schema;
mod source;
mod step_settings;
mod store;
mod transformation;
mod view;

use indexmap::IndexMap;

pub use aggregation::Aggregation;
pub use connections::Connections;
pub use control::Control;
pub use currency::Currency;
pub use database::{Database, Publication, Selection};
pub use enrichment::{Enrich, Enrichment, Scenario};
pub(crate) use field::{Derivation, LookedUpIn};
pub use field::{Exit, Field};
pub use field_type::FieldType;
pub use ids::{
    ById, EnrichmentId, JobId, LoadId, ObjectId, Objects, ParameterId, PublicationId, SourceId,
    StoreId, ViewId,
};
pub use library::{CustomExit, FiscalVariant, Parameter, ParameterValues, Unit, UserFunction};
pub use placeholder::{VariableUse, first_variable};
pub use project::{Includes, Origin, Root};
pub use rule::{Group, Read, Rule, RuleKind};
pub use schema::json_schema;
pub use source::{Delimited, FileOrder, Format, OnChange, Source, Totals};
pub use step_settings::{FillStep, OrderEntry, PivotStep, RollupStep, WindowStep};
pub use store::{Kind, Layer, Store};
pub use transformation::{Files, Mode, OnError, SliceField, SliceValue, Transformation};
pub(crate) use view::bad_step;
pub use view::{JoinKind, Pairing, StepKind, View};

use crate::diagnostic::{Code, Diagnostic};
use crate::syntax::Name;
use crate::value::Zone;

/// Things in the order written, under their names in lower case.
pub type Named<T> = IndexMap<String, T>;

/// Everything that a project's files define.
#[derive(Debug, Default)]
pub struct Model {
    pub name: Option<String>,
    pub description: Option<String>,
    /// The folder of the stores, if the project names one. [`Model::warehouse_of`] fills in its
    /// variables.
    pub warehouse: Option<String>,
    pub time_zone: Zone,
    pub parameters: Objects<ParameterId, Parameter>,
    pub types: Named<FieldType>,
    pub exits: Named<CustomExit>,
    pub functions: Named<UserFunction>,
    pub fiscal_variants: Named<FiscalVariant>,
    pub units: Named<Unit>,
    pub currency: Option<Currency>,
    pub sources: Objects<SourceId, Source>,
    pub stores: Objects<StoreId, Store>,
    pub views: Objects<ViewId, View>,
    pub scenarios: Named<Scenario>,
    pub controls: Named<Control>,
    pub transformations: Objects<LoadId, Transformation>,
    pub enrichments: Objects<EnrichmentId, Enrichment>,
    pub publications: Objects<PublicationId, Publication>,
    /// The transformations, enrichments and publications together, in the order written.
    pub jobs: Objects<JobId, Job>,
}

/// Something that the `run` command runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Job {
    Load(LoadId),
    Enrichment(EnrichmentId),
    Publication(PublicationId),
}

/// Something that has rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Dataset {
    Source(SourceId),
    Store(StoreId),
    View(ViewId),
}

impl Dataset {
    /// The word for this kind of dataset.
    pub(crate) fn kind_name(self) -> &'static str {
        match self {
            Dataset::Source(_) => "source",
            Dataset::Store(_) => "store",
            Dataset::View(_) => "view",
        }
    }
}

impl Model {
    /// Sets the zone of the project, and so of the timestamps in all its sources.
    pub(crate) fn set_time_zone(&mut self, zone: Zone) {
        for id in self.sources.ids().collect::<Vec<_>>() {
            self.sources[id].delimited.spelling.zone = zone.clone();
        }
        self.time_zone = zone;
    }
    /// The source, store or view of this name, in any letter case.
    pub fn dataset(&self, name: &str) -> Option<Dataset> {
        let source = self.sources.id_of(name).map(Dataset::Source);
        let store = self.stores.id_of(name).map(Dataset::Store);
        let view = self.views.id_of(name).map(Dataset::View);
        source.or(store).or(view)
    }

    /// The dataset that a name in a file refers to.
    pub(crate) fn named_dataset(&self, name: &Name) -> Result<Dataset, Diagnostic> {
        self.dataset(&name.text).ok_or_else(|| {
            let message = format!("there is no source, view or store `{name}`");
            unknown_name(name, message, self.dataset_names())
        })
    }

    /// The store that a name in a file refers to.
    pub(crate) fn store(&self, name: &Name) -> Result<StoreId, Diagnostic> {
        if let Some(store) = self.stores.id_of(&name.text) {
            return Ok(store);
        }
        if let Some(other) = self.dataset(&name.text) {
            let message = format!("`{name}` is a {}, not a store", other.kind_name());
            let help = "load it into a store first";
            return Err(Diagnostic::new(Code::UnknownName, name.span, message).help(help));
        }
        let message = format!("there is no store `{name}`");
        let known = self.stores.values().map(|store| store.name.text.as_str());
        Err(unknown_name(name, message, known))
    }

    pub fn dataset_names(&self) -> impl Iterator<Item = &str> {
        let sources = self.sources.values().map(|source| &source.name);
        let views = self.views.values().map(|view| &view.name);
        let stores = self.stores.values().map(|store| &store.name);
        let names = sources.chain(views).chain(stores);
        names.map(|name| name.text.as_str())
    }

    /// A dataset's name and fields.
    pub fn describe(&self, dataset: Dataset) -> (&Name, &Named<Field>) {
        match dataset {
            Dataset::Source(id) => (&self.sources[id].name, &self.sources[id].fields),
            Dataset::Store(id) => (&self.stores[id].name, &self.stores[id].fields),
            Dataset::View(id) => (&self.views[id].name, &self.views[id].fields),
        }
    }

    pub fn dataset_name(&self, dataset: Dataset) -> &Name {
        let (name, _) = self.describe(dataset);
        name
    }

    pub fn job_name(&self, job: Job) -> &Name {
        match job {
            Job::Load(id) => &self.transformations[id].name,
            Job::Enrichment(id) => &self.enrichments[id].name,
            Job::Publication(id) => &self.publications[id].name,
        }
    }

    /// The store that a job changes. A publication changes none.
    pub fn target(&self, job: Job) -> Option<StoreId> {
        match job {
            Job::Load(id) => Some(self.transformations[id].target),
            Job::Enrichment(id) => Some(self.enrichments[id].target),
            Job::Publication(_) => None,
        }
    }
}

/// The place of the field `name` among the `fields` of the dataset `owner`.
pub(crate) fn find_field(
    fields: &Named<Field>,
    owner: &Name,
    name: &Name,
) -> Result<usize, Diagnostic> {
    fields.get_index_of(&name.key()).ok_or_else(|| {
        let known = fields.values().map(|field| field.name.text.as_str());
        unknown_name(name, format!("`{owner}` has no field `{name}`"), known)
    })
}

/// The error for a name that refers to nothing, with a suggestion from the known names.
fn unknown_name<'a>(
    name: &Name,
    message: String,
    known: impl Iterator<Item = &'a str>,
) -> Diagnostic {
    Diagnostic::new(Code::UnknownName, name.span, message).suggest(&name.text, known)
}

/// The error for the second definition of a name.
fn name_taken(name: &Name) -> Diagnostic {
    let message = format!("the name `{name}` is used twice");
    Diagnostic::new(Code::Duplicate, name.span, message)
        .help("letter case does not distinguish two names")
}
