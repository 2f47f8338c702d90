//! Turns the deliveries that must be read into the parts of a request.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use rulefold_rules::model::{Dataset, Kind, LoadId, Mode, OnError};
use rulefold_rules::program::Given;

use super::ledger::Input;
use super::names::unpacked_name;
use super::{Parameters, Planner};
use crate::error::{Error, Result};
use crate::request::plan::{
    Action, CopyPolicy, Guard, GuardCondition, OwnTarget, Part, PartDelivery, Selection,
    SourceRecords, StackPolicy, Tracking,
};
use crate::request::stack::{FileLines, Stack};
use crate::table::{Delivery, DeliveryId, LineSet, LoadMode, LoadState, TakenWith};
use crate::text::{digest, json};

/// The lines of a delivery that are on the error stack when it is read again.
#[derive(Default)]
struct StackedLines {
    judged: LineSet,
    staying: LineSet,
}

impl Planner<'_> {
    /// The load's state as the request will leave it. Asking for it makes the request record it.
    pub(super) fn state_mut(&mut self, load: LoadId) -> &mut LoadState {
        let definition = self.load(load);
        let mode = LoadMode::of(definition.mode);
        let earlier = self.state_of(load);
        let slot = self.draft.loads.entry(definition.name.key()).or_default();
        let state =
            slot.get_or_insert_with(|| earlier.cloned().unwrap_or_else(|| LoadState::new(mode)));
        state.mode = mode;
        // A rebuild may leave the same deliveries with other rows.
        state.last_read = None;
        state.may_delete |= definition.record_mode.is_some();
        state
    }

    /// The load's error stack, as it will be before any part has run.
    pub(super) fn stack_of(&mut self, load: LoadId) -> Result<&mut Stack> {
        self.stack_named(&self.key_of(load))
    }

    pub(super) fn stack_named(&mut self, load: &str) -> Result<&mut Stack> {
        Ok(match self.draft.stacks.entry(load.into()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                place.insert(Stack::of_load(self.table, load, self.catalog.runtime())?)
            }
        })
    }

    /// All that a load reads beside records, itself or through a view or a path.
    fn givens_of(&self, load: LoadId) -> Result<&BTreeSet<Given>> {
        let job = self.catalog.workspace.job_named(&self.key_of(load))?;
        Ok(&self.definition.dependencies.needs[job].givens)
    }

    /// This run's date, and its values of the parameters that the load reads.
    pub(super) fn current_context(&self, load: LoadId) -> Result<TakenWith> {
        self.catalog.taken_with(self.givens_of(load)?)
    }

    /// The givens on which the load's results depend. A path only chooses the files.
    pub(super) fn givens_of_results(&self, load: LoadId) -> BTreeSet<Given> {
        let mut givens = self.definition.plans[load].program.givens.clone();
        if let Dataset::View(view) = self.load(load).source {
            givens.extend(&self.definition.view(view).needs.givens);
        }
        givens
    }

    /// A parameter that the load reads, and that had another value then. Of a delivery from format 1
    /// it is not known, so any may have.
    pub(super) fn changed_parameter(
        &self,
        load: LoadId,
        then: &TakenWith,
        now: &TakenWith,
    ) -> Option<String> {
        self.givens_of_results(load).into_iter().find_map(|given| {
            let Given::Parameter(parameter) = given else {
                return None;
            };
            let name = self.definition.model.parameters[parameter].field.name.key();
            let has_changed = then
                .parameters
                .get(&name)
                .is_some_and(|value| Some(value) != now.parameters.get(&name));
            (has_changed || then.now.is_none()).then_some(name)
        })
    }

    pub(super) fn gives_same_results(
        &self,
        load: LoadId,
        first: &TakenWith,
        second: &TakenWith,
    ) -> bool {
        let givens = self.givens_of_results(load);
        let zone = &self.definition.model.time_zone;
        let day = |context: &TakenWith| context.now.map(|now| zone.day_of(now));
        first == second
            || (self.changed_parameter(load, first, second).is_none()
                && (!givens.contains(&Given::Today) || day(first) == day(second))
                && (!givens.contains(&Given::Now) || first.now == second.now))
    }

    /// The date and parameters with which a rebuild loads this delivery again.
    pub(super) fn context_of_replay(&self, load: LoadId, delivery: &Delivery) -> Result<TakenWith> {
        let current = self.current_context(load)?;
        let then = &delivery.taken_with;
        // The date or a parameter may be what tells the day of `history`.
        let keeps_past = self.load(load).history.is_some() && then.now.is_some();
        match (
            self.options.choices.parameters,
            self.changed_parameter(load, then, &current),
        ) {
            (Some(Parameters::Current), _) if !keeps_past => Ok(current),
            (_, Some(name)) if then.now.is_none() => Err(Error::failed(format!(
                "an earlier release has taken {}, and has not kept the value that the parameter `{name}` had; \
                 `--parameters current` loads it with this run's",
                delivery.described()
            ))),
            (None, Some(name)) if keeps_past => Err(Error::failed(format!(
                "`{}` has taken {} with {name} = {}, which is {} now, and keeps `history`; `--parameters kept` loads each \
                 delivery with the values that it had",
                self.load(load).name,
                delivery.described(),
                then.parameters[&name],
                current.parameters[&name]
            ))),
            (None, Some(name)) => Err(Error::failed(format!(
                "`{}` has taken {} with {name} = {}, which is {} now; `--parameters kept` loads each delivery with \
                 the values that it was taken with, and `--parameters current` with this run's",
                self.load(load).name,
                delivery.described(),
                then.parameters[&name],
                current.parameters[&name]
            ))),
            _ if then.now.is_none() => Ok(current),
            _ => Ok(then.clone()),
        }
    }

    /// A correction is loaded today. With other parameters, it could land in another period than the
    /// version that it replaces.
    pub(super) fn context_of_replacement(
        &self,
        load: LoadId,
        earlier: &Delivery,
    ) -> Result<TakenWith> {
        let current = self.current_context(load)?;
        // With another date, every interval that the file has begun would move.
        if self.load(load).history.is_some() && !earlier.is_withdrawn {
            return self.context_of_replay(load, earlier);
        }
        if earlier.is_withdrawn
            || self
                .changed_parameter(load, &earlier.taken_with, &current)
                .is_none()
        {
            return Ok(current);
        }
        self.context_of_replay(load, earlier)
    }

    /// A delta whose filter asks for `$period` would take nothing, or lose the earlier periods, when
    /// that parameter changes. The files to be read have their places by now.
    pub(super) fn check_required_parameters(&mut self, load: LoadId) -> Result<()> {
        let (Mode::Delta, Some(state)) = (self.load(load).mode, self.state_of(load)) else {
            return Ok(());
        };
        let current = self.current_context(load)?;
        for (name, value) in self.required_values(load, &current) {
            if state
                .filtered_by
                .get(&name)
                .is_some_and(|earlier| *earlier != value)
            {
                let has_input = self.reads_with_required_values(load)?;
                return self.guard_required_parameter(load, &name, has_input);
            }
        }
        Ok(())
    }

    /// Remembers the values that the filter asks for, once a file is read with them. A repair, and a
    /// correction that keeps its parameters, are newer deliveries but say nothing of that.
    pub(super) fn note_required_values(&mut self, load: LoadId) -> Result<()> {
        let asks_for_any = !self.definition.plans[load].required_parameters.is_empty();
        if asks_for_any && self.reads_with_required_values(load)? {
            let values = self.required_values(load, &self.current_context(load)?);
            self.state_mut(load).filtered_by = values;
        }
        Ok(())
    }

    /// Whether some delivery is read with this run's values of the parameters that the filter asks for.
    fn reads_with_required_values(&self, load: LoadId) -> Result<bool> {
        let values = self.required_values(load, &self.current_context(load)?);
        let key = self.key_of(load);
        let mut deliveries = self.ledger.of_load(&key);
        Ok(deliveries.any(|delivery| {
            self.ledger.is_incoming(delivery.id)
                && self.required_values(load, &delivery.taken_with) == values
        }))
    }

    fn required_values(&self, load: LoadId, context: &TakenWith) -> BTreeMap<String, String> {
        let mut values = BTreeMap::new();
        for &parameter in &self.definition.plans[load].required_parameters {
            let name = self.definition.model.parameters[parameter].field.name.key();
            if let Some(value) = context.parameters.get(&name) {
                values.insert(name, value.clone());
            }
        }
        values
    }

    pub(super) fn guard_required_parameter(
        &mut self,
        load: LoadId,
        parameter: &str,
        has_input: bool,
    ) -> Result<()> {
        let outcome = if has_input {
            "delete the rows of its earlier value"
        } else {
            "load nothing, since no file is new"
        };
        let refusal = format!(
            "the filter of `{}` chooses records by `${parameter}`, which has changed, so as a delta it would {outcome}. \
             To load one value at a time, set `mode = \"snapshot\"` and `slice = {{ FIELD = \"${parameter}\" }}`",
            self.load(load).name
        );
        if !has_input {
            return Err(Error::failed(refusal));
        }
        self.draft.guards.push(Guard {
            condition: GuardCondition::RowsGo,
            refusal,
        });
        Ok(())
    }

    /// A part that adds to this delivery, with that one's date and parameters.
    pub(super) fn part(
        &mut self,
        load: LoadId,
        input: Selection,
        delivery: &Delivery,
    ) -> Result<Part> {
        self.state_mut(load);
        let definition = self.load(load);
        let tolerated = match definition.on_error {
            OnError::Stack { max_errors } => max_errors,
            OnError::Fail => 0,
        };
        let stack = StackPolicy {
            tolerated,
            has_stack: matches!(input, Selection::Source(..))
                && (tolerated > 0 || !self.stack_of(load)?.is_empty()),
            holds_back: self.holds_back(load),
            // A repair may move its record to any place in an `order`, so the earlier ones wait too.
            keeps_units: definition.is_semantic_key_written || self.order_decides(load),
            ..StackPolicy::default()
        };
        Ok(Part {
            load,
            input,
            deliveries: vec![self.part_delivery(delivery)],
            taken_with: delivery.taken_with.clone(),
            request: self.options.request,
            action: Action::Add,
            tracking: Tracking::Pinned,
            refuses_duplicates: self.refuses_duplicates(load),
            own_target: OwnTarget::AsStored,
            continues_state: false,
            earlier_input: None,
            stack,
            copies: self.copy_policy_of_view(load),
            messages: Vec::new(),
        })
    }

    /// Whether the load's records wait behind a stacked one of their semantic key.
    pub(super) fn holds_back(&self, load: LoadId) -> bool {
        // A staging store keeps every record, so a late repair overwrites nothing in it.
        let overwrites = self.schema.is_ordered() && self.schema.kind != Kind::Staging;
        overwrites || self.load(load).record_mode.is_some()
    }

    fn part_delivery(&self, delivery: &Delivery) -> PartDelivery {
        let mut replaces = self
            .ledger
            .replacements
            .get(&delivery.id)
            .cloned()
            .unwrap_or_default();
        if !self.ledger.is_new(delivery.id) {
            replaces.insert(delivery.id);
        }
        PartDelivery {
            id: delivery.id,
            contribution: delivery.contribution(),
            settled: delivery.settled.clone(),
            may_wait: None,
            replaces,
        }
    }

    /// Adds a part to the plan. Records that its rules drop because they are in the target already
    /// keep their earlier results, so a second part finds their keys.
    pub(super) fn add_part(&mut self, part: Part) {
        let replaces_some = part
            .deliveries
            .iter()
            .any(|delivery| !delivery.replaces.is_empty());
        let retains = self.definition.plans[part.load].drops_by_own_target
            && replaces_some
            && self.schema.kind != Kind::Staging;
        let retaining = retains.then(|| Part {
            action: Action::Retain,
            own_target: OwnTarget::Empty,
            stack: StackPolicy {
                tolerated: u64::MAX,
                ..StackPolicy::default()
            },
            copies: CopyPolicy::Ignore,
            ..part.clone()
        });
        self.draft.parts.push(part);
        self.draft.parts.extend(retaining);
    }

    /// Makes parts of all that the ledger has to read for this load from a source.
    pub(super) fn add_source_parts(&mut self, load: LoadId) -> Result<()> {
        // A full load must be able to read each file again in its place, whichever others have gone.
        let mut single = self.deliveries_in_doubt();
        if self.load(load).mode == Mode::Full {
            single.extend(self.ledger.of_load(&self.key_of(load)).map(|own| own.id));
        }
        self.ledger.fold_incoming_files(&single);
        let key = self.key_of(load);
        let incoming = self
            .ledger
            .of_load(&key)
            .filter(|delivery| self.ledger.is_incoming(delivery.id));
        let incoming: Vec<Delivery> = incoming.cloned().collect();
        if incoming.is_empty() {
            return Ok(());
        }
        self.note_basis(load)?;
        self.note_dating(load);
        let mut stacked_lines = self.take_stacked_lines(load, &incoming)?;
        let mut parts: Vec<Part> = Vec::new();
        for delivery in &incoming {
            let Some(input) = self.ledger.take_input(delivery.id) else {
                continue;
            };
            let mut own = self.part_delivery(delivery);
            if !self.ledger.is_new(delivery.id) {
                let lines = stacked_lines.remove(&delivery.id).unwrap_or_default();
                own.may_wait = Some(lines.judged);
                own.settled.add_all(&lines.staying);
            }
            let open = parts
                .last_mut()
                .filter(|part| self.can_share_part(part, delivery));
            match (
                open.map(|part| (&mut part.input, &mut part.deliveries)),
                input,
            ) {
                (
                    Some((Selection::Source(_, SourceRecords::Files(files)), deliveries)),
                    Input::File(file),
                ) => {
                    files.push(file);
                    deliveries.push(own);
                }
                (
                    Some((Selection::Source(_, SourceRecords::Stacked(stretches)), deliveries)),
                    Input::Records(records),
                ) => {
                    stretches.push(records);
                    deliveries.push(own);
                }
                (_, input) => parts.push(Part {
                    deliveries: vec![own],
                    ..self.source_part(load, delivery, input)?
                }),
            }
        }
        for mut part in parts {
            self.note_renewed_files(&mut part);
            self.add_part(part);
        }
        Ok(())
    }

    /// Whether the load has an `order` that can change its results.
    pub(super) fn order_decides(&self, load: LoadId) -> bool {
        let definition = self.load(load);
        let has_state = !self.definition.plans[load].program.states.is_empty();
        let overwrites = self.schema.kind != Kind::Staging && self.schema.is_ordered();
        !definition.order.is_empty()
            && (has_state || overwrites || definition.record_mode.is_some())
    }

    /// Whether the rules can take this delivery together with those of the part.
    fn can_share_part(&self, part: &Part, delivery: &Delivery) -> bool {
        let program = &self.definition.plans[part.load].program;
        let is_same_contribution = part.deliveries[0].contribution == delivery.contribution();
        let has_same_request =
            !program.givens.contains(&Given::Request) || part.request == self.request_of(delivery);
        // `state` is kept as each contribution leaves it.
        (program.states.is_empty() || is_same_contribution)
            && has_same_request
            && self.gives_same_results(part.load, &part.taken_with, &delivery.taken_with)
    }

    fn request_of(&self, delivery: &Delivery) -> u64 {
        if delivery.request == Delivery::UNKNOWN_REQUEST {
            self.options.request
        } else {
            delivery.request
        }
    }

    fn source_part(&mut self, load: LoadId, delivery: &Delivery, input: Input) -> Result<Part> {
        let Dataset::Source(source) = self.load(load).source else {
            return Err(Error::internal(
                "a load that reads no source has a file to read",
            ));
        };
        let is_repair = matches!(input, Input::Records(_));
        let records = match input {
            Input::File(file) => SourceRecords::Files(vec![file]),
            Input::Query(copy) => SourceRecords::Query(copy),
            Input::Records(records) => SourceRecords::Stacked(vec![records]),
        };
        let mut part = self.part(load, Selection::Source(source, records), delivery)?;
        part.request = self.request_of(delivery);
        if is_repair {
            // Whatever fails again goes back on the stack, however many records that is.
            part.stack.tolerated = u64::MAX;
            part.stack.has_stack = true;
        }
        let database = self.definition.model.sources[source].database.as_ref();
        let has_cursor = database.is_some_and(|database| database.cursor.is_some());
        part.stack.drops_repeats = !is_repair && has_cursor && !self.target_accumulates();
        part.copies = self.copy_policy();
        part.continues_state = self.keeps_state(load);
        Ok(part)
    }

    /// Which of a view's sources would count a copy twice is left to the executor.
    fn copy_policy_of_view(&self, load: LoadId) -> CopyPolicy {
        match self.load(load).source {
            Dataset::View(_) if self.options.choices.force => CopyPolicy::Warn,
            Dataset::View(_) => CopyPolicy::Refuse,
            _ => CopyPolicy::Ignore,
        }
    }

    pub(super) fn copy_policy(&self) -> CopyPolicy {
        if !self.target_accumulates() {
            CopyPolicy::Ignore
        } else if self.options.choices.force {
            CopyPolicy::Warn
        } else {
            CopyPolicy::Refuse
        }
    }

    /// Takes the records off the stack that reading these deliveries again will judge anew, and tells
    /// their lines from those of the records that stay. An edited record stays, since it is no longer
    /// the file's, and one that waits is judged only together with the record that has held it back.
    fn take_stacked_lines(
        &mut self,
        load: LoadId,
        incoming: &[Delivery],
    ) -> Result<BTreeMap<DeliveryId, StackedLines>> {
        let mut lines: BTreeMap<DeliveryId, StackedLines> = incoming
            .iter()
            .filter(|delivery| {
                !self.ledger.is_new(delivery.id) && self.ledger.has_input(delivery.id)
            })
            .map(|delivery| (delivery.id, StackedLines::default()))
            .collect();
        let files: BTreeSet<DeliveryId> = incoming
            .iter()
            .filter(|delivery| delivery.file().is_some())
            .map(|delivery| delivery.id)
            .collect();
        let stack = self.stack_of(load)?;
        if lines.is_empty() {
            return Ok(lines);
        }
        let mut judged = FileLines::default();
        for takes_waiting in [false, true] {
            for record in stack.records() {
                let record = record?;
                let Some(id) = record.delivery else { continue };
                let Some(own) = lines.get_mut(&id) else {
                    continue;
                };
                if record.is_edited || record.behind.is_some() != takes_waiting {
                    continue;
                }
                if files.contains(&id)
                    && let Some((file, line)) = &record.behind
                    && !judged.contains(file, *line)
                {
                    own.staying.insert(record.line);
                } else {
                    own.judged.insert(record.line);
                    judged.insert(&record);
                }
            }
        }
        stack.retain(|record| {
            let own = record.delivery.and_then(|id| lines.get(&id));
            Ok(record.is_edited || !own.is_some_and(|own| own.judged.contains(record.line)))
        })?;
        Ok(lines)
    }

    /// Where the target only overwrites, the stacked records of a file's earlier version stay until a
    /// newer version has their key.
    fn note_renewed_files(&self, part: &mut Part) {
        let files = match &part.input {
            _ if self.target_accumulates() || !part.stack.has_stack => return,
            Selection::Source(_, SourceRecords::Files(files)) => files.as_slice(),
            Selection::Source(_, SourceRecords::Query(copy))
                if self.reads_whole_query(part.load) =>
            {
                std::slice::from_ref(copy)
            }
            _ => return,
        };
        for (number, (file, delivery)) in files.iter().zip(&part.deliveries).enumerate() {
            if self.ledger.is_new(delivery.id) {
                let name = unpacked_name(&file.name);
                part.stack
                    .renewed_files
                    .entry(name.into())
                    .or_default()
                    .push(number);
            }
        }
        for delivery in self.ledger.of_load(&self.key_of(part.load)) {
            if let Some(name) = delivery.file().map(|file| unpacked_name(&file.name))
                && part.stack.renewed_files.contains_key(name)
            {
                part.stack.earlier_versions.insert(delivery.id, name.into());
            }
        }
    }

    /// For rules that look up their own target, a digest of all else that they depend on.
    pub(super) fn basis_of_own_lookups(&self, load: LoadId) -> Result<Option<String>> {
        if !self.looks_up_target(load) {
            return Ok(None);
        }
        let basis = super::basis::of_load(self.catalog, load)?;
        Ok(Some(digest(
            json(&(basis.rules, basis.lookups, basis.types))?.as_bytes(),
        )))
    }

    pub(super) fn note_basis(&mut self, load: LoadId) -> Result<()> {
        let key = self.key_of(load);
        let basis = self.basis_of_own_lookups(load)?;
        for place in 0..self.ledger.deliveries.len() {
            let delivery = &self.ledger.deliveries[place];
            if delivery.is_of(&key) && self.ledger.is_incoming(delivery.id) {
                self.ledger.deliveries[place].basis = basis.clone();
            }
        }
        Ok(())
    }
}
