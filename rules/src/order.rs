//! Which transformations must run before which.

use std::collections::BTreeSet;

use crate::check::Plan;
use crate::diagnostic::{Code, Diagnostic, Problems};
use crate::model::{Dataset, Model};

#[derive(Debug, Default)]
pub struct Dependencies {
    /// For each transformation, those that fill a store that it reads or looks up.
    pub upstream: Vec<BTreeSet<usize>>,
    /// Every transformation, after its upstream and otherwise as written.
    pub order: Vec<usize>,
}

impl Dependencies {
    pub(crate) fn new(model: &Model, plans: &[Plan], problems: &mut Problems) -> Dependencies {
        let mut writers = vec![Vec::new(); model.stores.len()];
        model.transformations.values().enumerate().for_each(|(index, load)| writers[load.target].push(index));
        let upstream = model.transformations.values().zip(plans).map(|(load, plan)| {
            // A load that looks up its own target sees it as it was before, whoever else fills it.
            let looked_up =
                plan.program.lookups.iter().map(|lookup| lookup.store).filter(|&store| store != load.target);
            let source = if let Dataset::Store(store) = load.source { Some(store) } else { None };
            looked_up.chain(source).flat_map(|store| writers[store].iter().copied()).collect()
        });
        let mut dependencies = Dependencies { upstream: upstream.collect(), order: Vec::new() };
        dependencies.sort(model, &writers, problems);
        dependencies
    }

    fn sort(&mut self, model: &Model, writers: &[Vec<usize>], problems: &mut Problems) {
        let mut waiting: BTreeSet<usize> = (0..self.upstream.len()).collect();
        while let Some(&first) = waiting.first() {
            let is_ready = |index: &usize| self.upstream[*index].is_disjoint(&waiting);
            // Loads into one store keep their written order where they can, since the later one overwrites.
            let is_in_turn = |index: &usize| {
                writers[model.transformations[*index].target].iter().find(|writer| waiting.contains(writer))
                    == Some(index)
            };
            let mut ready = waiting.iter().copied().filter(is_ready);
            let Some(next) = ready.clone().find(is_in_turn).or_else(|| ready.next()) else {
                return problems.add(self.cycle(model, first, &waiting));
            };
            waiting.remove(&next);
            self.order.push(next);
        }
    }

    fn cycle(&self, model: &Model, start: usize, waiting: &BTreeSet<usize>) -> Diagnostic {
        let (mut path, mut next) = (Vec::new(), start);
        while !path.contains(&next) {
            path.push(next);
            next = self.upstream[next].intersection(waiting).next().copied().unwrap_or(next);
        }
        let circle = path.iter().skip_while(|&&index| index != next).chain([&next]);
        let names: Vec<String> = circle.map(|&index| format!("`{}`", model.transformations[index].name)).collect();
        let message = format!("the loads form a cycle: {}", names.join(" needs "));
        Diagnostic::new(Code::Cycle, model.transformations[next].name.span, message)
            .help("a load may look up its own target, but not read it, nor depend on what is filled from it")
    }

    /// These transformations and all that they need, or all that need them.
    pub fn closure(&self, start: usize, downstream: bool) -> BTreeSet<usize> {
        let mut found = BTreeSet::from([start]);
        if downstream {
            for &index in &self.order {
                if !self.upstream[index].is_disjoint(&found) {
                    found.insert(index);
                }
            }
        } else {
            for index in self.order.iter().rev() {
                if found.contains(index) {
                    found.extend(&self.upstream[*index]);
                }
            }
        }
        found
    }
}
