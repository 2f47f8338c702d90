//! The project as its files define it: parameters, sources, stores and transformations, with formulas still as text.

mod document;
mod field;
mod keys;
mod library;
mod project;
mod schema;
mod source;
mod store;
mod transformation;

use indexmap::IndexMap;

pub use field::{Aggregation, Exit, Field, FieldType};
pub use library::{Currency, CustomExit, FiscalVariant, Parameter, Unit, UserFunction};
pub use project::{Includes, Origin, Root};
pub use schema::json_schema;
pub use source::{Delimited, Source};
pub use store::{Kind, Layer, Store};
pub use transformation::{Files, Group, Mode, OnError, Read, Rule, RuleKind, Transformation};

use crate::diagnostic::{Code, Diagnostic};
use crate::syntax::Name;

/// Things in the order written, under their names in lower case.
pub type Named<T> = IndexMap<String, T>;

#[derive(Debug, Default)]
pub struct Model {
    pub name: Option<String>,
    pub warehouse: Option<String>,
    pub parameters: Named<Parameter>,
    pub types: Named<FieldType>,
    pub exits: Named<CustomExit>,
    pub functions: Named<UserFunction>,
    pub fiscal_variants: Named<FiscalVariant>,
    pub units: Named<Unit>,
    pub currency: Option<Currency>,
    pub sources: Named<Source>,
    pub stores: Named<Store>,
    pub transformations: Named<Transformation>,
}

/// Something that has rows, by its place in the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dataset {
    Source(usize),
    Store(usize),
}

impl Model {
    pub fn dataset(&self, name: &str) -> Option<Dataset> {
        let key = name.to_lowercase();
        self.sources.get_index_of(&key).map(Dataset::Source).or(self.stores.get_index_of(&key).map(Dataset::Store))
    }

    pub fn dataset_names(&self) -> impl Iterator<Item = &str> {
        let sources = self.sources.values().map(|source| &source.name);
        sources.chain(self.stores.values().map(|store| &store.name)).map(|name| name.text.as_str())
    }

    pub fn describe(&self, dataset: Dataset) -> (&Name, &Named<Field>) {
        match dataset {
            Dataset::Source(index) => (&self.sources[index].name, &self.sources[index].fields),
            Dataset::Store(index) => (&self.stores[index].name, &self.stores[index].fields),
        }
    }

    pub(crate) fn store(&self, name: &Name) -> Result<usize, Diagnostic> {
        self.stores.get_index_of(&name.key()).ok_or_else(|| {
            if self.sources.contains_key(&name.key()) {
                return Diagnostic::new(Code::UnknownName, name.span, format!("`{name}` is a source, not a store"))
                    .help("load it into a store first");
            }
            let known = self.stores.values().map(|store| store.name.text.as_str());
            Diagnostic::new(Code::UnknownName, name.span, format!("there is no store `{name}`"))
                .suggest(&name.text, known)
        })
    }
}

/// The place of a field among those of `owner`.
pub(crate) fn find_field(fields: &Named<Field>, owner: &Name, name: &Name) -> Result<usize, Diagnostic> {
    fields.get_index_of(&name.key()).ok_or_else(|| {
        Diagnostic::new(Code::UnknownName, name.span, format!("`{owner}` has no field `{name}`"))
            .suggest(&name.text, fields.values().map(|field| field.name.text.as_str()))
    })
}
