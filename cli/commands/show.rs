//! `rulefold show`

use rulefold_engine::internal;
use rulefold_rules::value::{Type, print};

use crate::invocation::{Invocation, Outcome, Status};
use crate::output::{Kind, Rows};

#[derive(clap::Args)]
pub struct Show {
    /// A source, a view or a store
    name: String,
    /// Only the rows for which this formula is true
    #[arg(long = "where", value_name = "FORMULA", allow_hyphen_values = true)]
    filter: Option<String>,
    /// At most so many rows
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Turn values back through their conversion exits
    #[arg(long)]
    external: bool,
    /// The store as it was after this request
    #[arg(long, value_name = "REQUEST")]
    as_of: Option<u64>,
    /// The change log, with _request and _change
    #[arg(long)]
    changes: bool,
}

impl Show {
    pub fn execute(&self, invocation: &mut Invocation) -> Outcome {
        let (project, format) = (invocation.project()?, invocation.format());
        let Show { external, as_of, changes, .. } = *self;
        let reading = project.show(&internal::Show {
            name: &self.name,
            filter: self.filter.as_deref(),
            external,
            as_of,
            changes,
        })?;
        let columns = reading.columns();
        let kind = |ty: Type| {
            if ty.is_number() {
                Kind::Number
            } else if ty == Type::Boolean {
                Kind::Boolean
            } else {
                Kind::Text
            }
        };
        let mut rows = Rows::new(
            &mut invocation.console.out,
            format,
            columns.iter().map(|(name, ty)| (name.clone(), kind(*ty))).collect(),
        )?;
        let (mut wanted, mut written, mut cells) =
            (self.limit.unwrap_or(usize::MAX), Ok(()), vec![String::new(); columns.len()]);
        reading.for_each(&mut |batch| {
            written = (0..batch.rows.min(wanted)).try_for_each(|row| {
                for ((text, (_, ty)), cell) in cells.iter_mut().zip(&columns).zip(batch.row(row)) {
                    text.clear();
                    print(*ty, cell, &batch.heap, text);
                }
                rows.push(&cells)
            });
            wanted = wanted.saturating_sub(batch.rows);
            wanted > 0 && written.is_ok()
        })?;
        written.and_then(|()| rows.finish())?;
        Ok(Status::Done)
    }
}
