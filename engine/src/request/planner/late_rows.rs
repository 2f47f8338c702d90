//! Keeps a late row of a database from overwriting a newer row of its key.
//!
//! The newer row has been taken already, and is not posted again: that would undo a correction or a
//! `delete` that has come since. So the late row is *outdated*, and becomes a delivery that stands
//! before the newer one's. Any other late row comes last, like every new row.

use std::collections::{BTreeSet, HashSet};

use rulefold_rules::machine::Pipeline;
use rulefold_rules::model::{LoadId, SourceId};
use rulefold_rules::value::print;

use super::Planner;
use super::database::has_unknown_extent;
use crate::error::{Error, Result};
use crate::request::stack::{FreshStates, KeyReader, SemanticKey};
use crate::rows::read_in_order;
use crate::source::postgres::{NewRows, Successors};
use crate::source::text::Wanted;
use crate::source::{OpenFiles, SourceFile};
use crate::text::counted;

/// The keys of one row of the source.
struct Keys {
    /// Those of its target records, as they print.
    targets: Vec<String>,
    /// It stands for the target keys of a row that is rejected, and may be repaired.
    semantic: Option<SemanticKey>,
    is_rejected: bool,
}

/// The keys of the taken rows above some value of the cursor.
#[derive(Default)]
struct Newer<'a> {
    targets: HashSet<&'a String>,
    semantic: HashSet<&'a SemanticKey>,
    rejected: HashSet<&'a SemanticKey>,
}

impl<'a> Newer<'a> {
    fn add(&mut self, keys: &'a Keys) {
        self.targets.extend(&keys.targets);
        self.semantic.extend(&keys.semantic);
        if keys.is_rejected {
            self.rejected.extend(&keys.semantic);
        }
    }

    fn outdates(&self, keys: &Keys) -> bool {
        let rivals = if keys.is_rejected {
            &self.semantic
        } else {
            &self.rejected
        };
        keys.targets.iter().any(|key| self.targets.contains(key))
            || keys
                .semantic
                .as_ref()
                .is_some_and(|key| rivals.contains(key))
    }
}

impl Planner<'_> {
    /// Takes the outdated rows out of `new`, and lists them before the first read that has a higher value.
    pub(super) fn place_outdated_rows(
        &mut self,
        load: LoadId,
        source: SourceId,
        new: &mut NewRows,
        successors: &Successors,
    ) -> Result<()> {
        let outdated = self.outdated_rows(load, source, successors)?;
        if outdated.is_empty() {
            return Ok(());
        }
        if self.load(load).history.is_some() && self.definition.plans[load].day_of_request.is_some()
        {
            return self.leave_out(load, new.split_off(&outdated)?);
        }
        let key = self.key_of(load);
        let reads = self.reads_with_ranges(load);
        let mut ending = reads
            .into_iter()
            .filter(|read| read.range().is_some_and(|range| range.end.is_some()));
        // A read from format 1 has no range, and may have any row.
        let unknown = self
            .ledger
            .of_load(&key)
            .find(|read| has_unknown_extent(read));
        let later = match unknown {
            Some(unknown) if successors.ends_below == 0 => Some(unknown),
            _ => ending.nth(successors.ends_below),
        };
        let Some(later) = later else {
            return Ok(());
        };
        let place = self.ledger.place_of(later.contribution())?;
        let mut following = self.ledger.deliveries[place..].iter();
        if self.keeps_state(load)
            && following
                .any(|own| own.is_of(&key) && !own.is_withdrawn && !self.ledger.is_incoming(own.id))
        {
            if self.options.choices.force {
                return Ok(());
            }
            return Err(Error::failed(format!(
                "`{}` has {} that came late and would overwrite newer ones, and `{}` keeps `state`, so the later reads \
                 must be loaded again. `run --rebuild` does that, and `--force` lets them overwrite",
                self.definition.model.sources[source].name,
                counted(outdated.len() as u64, "row"),
                self.load(load).name
            )));
        }
        let read = new.split_off(&outdated)?.into();
        self.insert_read(load, place, read, self.current_context(load)?)
    }

    /// Where `history` dates rows by their request, an outdated one was valid on no day. It is listed
    /// as withdrawn, so that a rebuild leaves it out too.
    fn leave_out(&mut self, load: LoadId, rows: NewRows) -> Result<()> {
        let place = self.ledger.deliveries.len();
        self.insert_read(load, place, rows.into(), self.current_context(load)?)?;
        let read = &mut self.ledger.deliveries[place];
        read.is_withdrawn = true;
        let id = read.id;
        self.ledger.take_input(id);
        Ok(())
    }

    /// Their places among the late rows.
    fn outdated_rows(
        &self,
        load: LoadId,
        source: SourceId,
        successors: &Successors,
    ) -> Result<BTreeSet<usize>> {
        let keys = self.keys_of_rows(load, source, &successors.copy)?;
        if keys.len() != successors.rows.len() {
            return Err(Error::internal("a copy has other rows than were written"));
        }
        let rows: Vec<_> = successors.rows.iter().zip(&keys).collect();
        let mut newer = Newer::default();
        let mut outdated = BTreeSet::new();
        for tied in rows
            .chunk_by(|(first, _), (second, _)| first.cursor == second.cursor)
            .rev()
        {
            for (row, keys) in tied {
                if newer.outdates(keys) {
                    outdated.extend(row.late);
                }
            }
            for (_, keys) in tied.iter().filter(|(row, _)| row.late.is_none()) {
                newer.add(keys);
            }
        }
        Ok(outdated)
    }

    /// Runs the load's rules on a copy, and keeps nothing but the keys.
    fn keys_of_rows(&self, load: LoadId, source: SourceId, copy: &SourceFile) -> Result<Vec<Keys>> {
        let rules = &self.definition.plans[load];
        let source = &self.definition.model.sources[source];
        let context = self
            .catalog
            .context(&rules.program, Some(self.options.request))?;
        let key_context = self.catalog.context(&rules.semantic_key.program, None)?;
        let mut pipeline = Pipeline::new(&rules.program, &context, usize::MAX);
        let mut semantic_keys = KeyReader::new(&rules.semantic_key, &key_context, usize::MAX);
        let open = OpenFiles::new(
            source,
            std::slice::from_ref(copy),
            &Wanted::of_source(source),
        )?;
        let fields: Vec<usize> = (0..source.fields.len()).collect();
        let mut all = Vec::new();
        read_in_order(&open.input(&fields, None), &mut |package| {
            let first = all.len();
            all.extend(
                semantic_keys
                    .keys(package)
                    .into_iter()
                    .map(|semantic| Keys {
                        targets: Vec::new(),
                        semantic,
                        is_rejected: false,
                    }),
            );
            let outcome = pipeline.run(package, &FreshStates(&rules.program), &mut |output| {
                for part in &output.parts {
                    for &row in part.rows {
                        let mut key = String::new();
                        for &field in &self.schema.key {
                            print(
                                self.schema.fields[field].ty,
                                part.fields[field].at(row),
                                output.heap,
                                &mut key,
                            );
                            key.push('\0');
                        }
                        all[first + output.origins[row as usize] as usize]
                            .targets
                            .push(key);
                    }
                }
            });
            for rejection in &outcome.rejections {
                all[first + rejection.record].is_rejected = true;
            }
            // The rules have not seen the records after one that would fail the request.
            if let Some(abort) = &outcome.abort {
                for keys in &mut all[first + abort.record..] {
                    keys.is_rejected = true;
                }
            }
            Ok(())
        })?;
        Ok(all)
    }
}
