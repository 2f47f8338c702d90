//! `rulefold explain`

use rulefold_engine::Error;

use crate::invocation::{Invocation, Outcome, Status};
use crate::output::print_all;

#[derive(clap::Args)]
pub struct Explain {
    /// A view or an enrichment
    name: String,
}

impl Explain {
    pub fn execute(&self, invocation: &mut Invocation) -> Outcome {
        let (project, format, key) = (invocation.project()?, invocation.format(), self.name.to_lowercase());
        let (definition, model, mut lines) = (project.definition(), &project.definition().model, Vec::new());
        let view = model.views.get_index_of(&key).map(|view| &definition.view(view).relation);
        let relation =
            view.or(model.enrichments.get_index_of(&key).map(|index| &definition.enrichments[index].relation));
        let known = model.views.keys().chain(model.enrichments.keys()).map(String::as_str);
        let relation = relation.ok_or_else(|| Error::unknown("view or enrichment", &self.name, known))?;
        definition.plan(relation, &|_| true, true).explain(model, 0, &mut lines);
        let rows = lines.into_iter().map(|line| vec!["| ".repeat(line.depth) + line.operation, line.detail, line.step]);
        print_all(&mut invocation.console.out, format, &["operation", "detail", "written"], &[], rows)?;
        Ok(Status::Done)
    }
}
