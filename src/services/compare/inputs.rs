//! Gives the inputs of both sides the same values: from files, or else random ones.

use std::collections::BTreeMap;

use super::index_bounds::find_index_bound;
use super::options::CompareOptions;
use super::program::{InputFeed, Program};
use crate::base::error::{Context, Result, ensure, invalid};
use crate::base::text::{self, quote};
use crate::bundle::names::strip_output_suffix;
use crate::formats::{NamedTensor, Role};
use crate::ir::model::{Dim, ValueInfo};
use crate::tensor::fill::{FillPattern, RandomSource};
use crate::tensor::{Dtype, Shape, TensorType};

/// The size of a random input's first axis, if it is dynamic.
const DEFAULT_BATCH_SIZE: usize = 1;
/// The size of a random input's other dynamic axes.
const DEFAULT_DIM_SIZE: usize = 32;
/// Random integers that index nothing are 0 or 1, as in a mask.
const DEFAULT_INTEGER_BOUND: usize = 2;
const SIDE_NAMES: [&str; 2] = ["A", "B"];

/// An input of one side.
#[derive(Clone, Copy, PartialEq)]
struct InputSlot {
    side_index: usize,
    input_index: usize,
}

/// The inputs that receive the same values, with the reference's first.
type InputGroup = Vec<InputSlot>;

/// Assigns the feeds of one or two programs, the reference last.
pub struct InputAssigner<'a> {
    pub programs: Vec<&'a mut Program>,
    pub options: &'a CompareOptions,
    /// The tensors of `--data`.
    pub data: &'a [NamedTensor],
    /// The tensors of a reference that is a file. Random inputs cannot reproduce them.
    pub dumped_data: Option<&'a [NamedTensor]>,
    /// The number of feed elements that are compared.
    pub element_count: usize,
    pub notes: &'a mut Vec<String>,
}

impl InputAssigner<'_> {
    /// Returns whether any input is random.
    pub fn assign_feeds(mut self) -> Result<bool> {
        self.check_dim_names()?;
        let mut random = RandomSource::new(self.options.seed);
        let model_slots = self.list_slots();
        let mut descriptions = self.assign_slots(&model_slots, &mut random)?;
        for (program, side_name) in self.programs.iter_mut().zip(SIDE_NAMES) {
            program.add_loss_inputs().with_context(|| side_name)?;
        }
        let mut loss_slots = self.list_slots();
        loss_slots.retain(|slot| !model_slots.contains(slot));
        descriptions.extend(self.assign_slots(&loss_slots, &mut random)?);
        if descriptions.is_empty() {
            return Ok(false);
        }
        self.notes.push(format!(
            "there is no --data, so these inputs are random, with seed {}: {}",
            self.options.seed,
            text::join_abbreviated(descriptions, 4)
        ));
        Ok(true)
    }

    /// Returns a description of each input that gets random values.
    fn assign_slots(
        &mut self,
        slots: &[InputSlot],
        random: &mut RandomSource,
    ) -> Result<Vec<String>> {
        let mut random_groups = Vec::new();
        for group in self.group_inputs(slots) {
            match self.find_feed(&group)? {
                Some(feed) => self.assign_feed(&group, &feed)?,
                None => random_groups.push(group),
            }
        }
        let Some(first_group) = random_groups.first() else {
            return Ok(Vec::new());
        };
        let name = quote(&self.get_input(first_group[0]).name);
        ensure!(
            self.dumped_data.is_none(),
            "the input {name} has no data. Name the inputs that produced B with --data"
        );
        if !self.options.data_paths.is_empty() {
            let names = self.data.iter().map(|tensor| quote(&tensor.name));
            return Err(invalid!(
                "the input {name} has no data. The tensors of --data are: {}",
                text::join_abbreviated(names, 4)
            ));
        }
        self.assign_random_feeds(&random_groups, random)
    }

    fn get_input(&self, slot: InputSlot) -> &ValueInfo {
        &self.programs[slot.side_index].inputs[slot.input_index]
    }

    fn list_slots(&self) -> Vec<InputSlot> {
        let mut slots = Vec::new();
        for (side_index, program) in self.programs.iter().enumerate() {
            slots.extend((0..program.inputs.len()).map(|input_index| InputSlot {
                side_index,
                input_index,
            }));
        }
        slots
    }

    /// Pairs inputs by name, and the remaining ones in order.
    fn group_inputs(&mut self, slots: &[InputSlot]) -> Vec<InputGroup> {
        let mut groups = Vec::new();
        let (actual_slots, mut expected_slots): (Vec<InputSlot>, Vec<InputSlot>) =
            slots.iter().partition(|slot| slot.side_index == 0);
        let mut unpaired_slots = Vec::new();
        for slot in actual_slots {
            let name = strip_output_suffix(&self.get_input(slot).name);
            let has_name = |&other: &InputSlot| {
                strip_output_suffix(&self.get_input(other).name) == name
                    && are_compatible(self.get_input(slot), self.get_input(other))
            };
            match expected_slots.iter().position(has_name) {
                Some(index) => groups.push(vec![expected_slots.remove(index), slot]),
                None => unpaired_slots.push(slot),
            }
        }
        let pairs = unpaired_slots.iter().zip(&expected_slots);
        let are_renamed = unpaired_slots.len() == expected_slots.len()
            && pairs
                .clone()
                .all(|(&a, &b)| are_compatible(self.get_input(a), self.get_input(b)));
        if are_renamed {
            for (&actual, &expected) in pairs {
                self.notes.push(format!(
                    "the input {} of A gets the values of {} of B",
                    quote(&self.get_input(actual).name),
                    quote(&self.get_input(expected).name)
                ));
                groups.push(vec![expected, actual]);
            }
            return groups;
        }
        for slot in unpaired_slots.into_iter().chain(expected_slots) {
            if self.programs.len() > 1 {
                let input = self.get_input(slot);
                self.notes.push(format!(
                    "the input {} ({input}) of {} has no counterpart",
                    quote(&input.name),
                    SIDE_NAMES[slot.side_index]
                ));
            }
            groups.push(vec![slot]);
        }
        groups
    }

    /// `--data` takes precedence over the reference's data, and that over the actual side's.
    fn find_feed(&self, group: &InputGroup) -> Result<Option<InputFeed>> {
        for tensors in [self.data, self.dumped_data.unwrap_or_default()] {
            for &slot in group {
                if let Some(data) = find_data(tensors, self.get_input(slot)) {
                    return self.create_feed(data, group).map(Some);
                }
            }
        }
        for &slot in group {
            let program = &self.programs[slot.side_index];
            let input = self.get_input(slot);
            if let Some(feed) = program.feeds.get(&input.name) {
                return Ok(Some(feed.clone()));
            }
            if let Some(data) = find_data(&program.adjacent_data, input) {
                return self.create_feed(data, group).map(Some);
            }
        }
        Ok(None)
    }

    /// Data with one more axis than its input has one element per batch.
    fn create_feed(&self, data: &NamedTensor, group: &InputGroup) -> Result<InputFeed> {
        let tensor = &data.tensor;
        let mut declared_dims = group.iter().flat_map(|&slot| &self.get_input(slot).dims);
        let is_feed = data.is_feed || declared_dims.any(|dims| tensor.shape.rank() > dims.len());
        let elements = if is_feed {
            tensor.clone()
        } else {
            tensor.view_range(0, tensor.shape.prepend_axis(1)?)
        };
        Ok(InputFeed {
            elements,
            start_index: 0,
        })
    }

    fn assign_feed(&mut self, group: &InputGroup, feed: &InputFeed) -> Result<()> {
        let shape = feed.elements.shape.without_first_axis();
        for &slot in group {
            let input = self.get_input(slot);
            let name = input.name.clone();
            ensure!(
                feed.elements.shape[0] > 0,
                "the data for the input {} has no elements",
                quote(&name)
            );
            ensure!(
                input.accepts_shape(&shape),
                "the input {} of {} is {input}, but its data has the shape {shape}",
                quote(&name),
                SIDE_NAMES[slot.side_index]
            );
            self.set_type(slot, feed.elements.dtype, shape.clone());
            let program = &mut self.programs[slot.side_index];
            program.feeds.insert(name, feed.clone());
        }
        Ok(())
    }

    /// A declared dtype takes precedence over `dtype`.
    fn set_type(&mut self, slot: InputSlot, dtype: Dtype, shape: Shape) {
        let input = &mut self.programs[slot.side_index].inputs[slot.input_index];
        let ty = TensorType::new(input.dtype.unwrap_or(dtype), shape);
        *input = ValueInfo::from_type(&input.name, &ty);
    }

    fn check_dim_names(&self) -> Result<()> {
        let mut known_names = Vec::new();
        for input in self.programs.iter().flat_map(|program| &program.inputs) {
            for (axis, dim) in input.dims.iter().flatten().enumerate() {
                if let Dim::Named(name) = dim {
                    known_names.push(name.clone());
                    known_names.push(format!("{}:{axis}", input.name));
                }
            }
        }
        for name in self.options.dims.keys() {
            ensure!(
                known_names.contains(name),
                "no input has the dynamic dimension {}.{}",
                quote(name),
                text::format_suggestion(name, known_names.iter().map(String::as_str))
            );
        }
        Ok(())
    }

    fn assign_random_feeds(
        &mut self,
        groups: &[InputGroup],
        random: &mut RandomSource,
    ) -> Result<Vec<String>> {
        let mut sizes = self.options.dims.clone();
        let mut types = Vec::new();
        for group in groups {
            let ty = self.choose_type(group, &mut sizes)?;
            for &slot in group {
                self.set_type(slot, ty.dtype, ty.shape.clone());
            }
            types.push(ty);
        }
        let mut plans = Vec::new();
        for (program, side_name) in self.programs.iter().zip(SIDE_NAMES) {
            plans.push(program.create_plan().with_context(|| side_name)?);
        }
        let mut descriptions = Vec::new();
        for (group, ty) in groups.iter().zip(types) {
            let find_bound = |&slot: &InputSlot| {
                find_index_bound(&plans[slot.side_index].graph, &self.get_input(slot).name)
            };
            let range = match ty.dtype.get_integer_bounds() {
                Some((_, dtype_max)) if !ty.dtype.is_float() => {
                    let bound = group.iter().filter_map(find_bound).min();
                    let max = bound.unwrap_or(DEFAULT_INTEGER_BOUND).saturating_sub(1);
                    (0.0, (max as f64).min(dtype_max as f64))
                }
                _ => (-1.0, 1.0),
            };
            let feed_type = TensorType::new(ty.dtype, ty.shape.prepend_axis(self.element_count)?);
            let feed = InputFeed {
                elements: random.generate_tensor(&feed_type, FillPattern::Uniform, range)?,
                start_index: 0,
            };
            self.assign_feed(group, &feed)?;
            let name = quote(&self.get_input(group[0]).name);
            descriptions.push(format!("{name} {ty} from {} to {}", range.0, range.1));
        }
        Ok(descriptions)
    }

    /// Records in `sizes` the size that each named dimension gets.
    fn choose_type(
        &self,
        group: &InputGroup,
        sizes: &mut BTreeMap<String, usize>,
    ) -> Result<TensorType> {
        let inputs: Vec<&ValueInfo> = group.iter().map(|&slot| self.get_input(slot)).collect();
        let dtype = inputs.iter().find_map(|input| input.dtype);
        let dims = inputs.iter().find_map(|input| input.dims.as_ref());
        let (Some(dtype), Some(dims)) = (dtype, dims) else {
            return Err(invalid!(
                "the input {} declares no dtype or no rank, so it needs --data",
                quote(&inputs[0].name)
            ));
        };
        let mut lengths = Vec::new();
        for axis in 0..dims.len() {
            let mut fixed_size = None;
            let mut names = Vec::new();
            for input in &inputs {
                match input.dims.as_ref().map(|dims| &dims[axis]) {
                    Some(Dim::Fixed(size)) => fixed_size = Some(*size),
                    Some(Dim::Named(name)) => {
                        names.extend([format!("{}:{axis}", input.name), name.clone()]);
                    }
                    None => {}
                }
            }
            names.retain(|name| !name.is_empty());
            let known_size = names.iter().find_map(|name| sizes.get(name).copied());
            let default_size = match axis {
                0 => DEFAULT_BATCH_SIZE,
                _ => DEFAULT_DIM_SIZE,
            };
            let size = fixed_size.or(known_size).unwrap_or(default_size);
            for name in names {
                sizes.entry(name).or_insert(size);
            }
            lengths.push(size);
        }
        Ok(TensorType::new(dtype, Shape::new(&lengths)?))
    }
}

/// Returns the last tensor that has the input's name and can supply an input.
fn find_data<'a>(tensors: &'a [NamedTensor], input: &ValueInfo) -> Option<&'a NamedTensor> {
    let name = strip_output_suffix(&input.name);
    tensors
        .iter()
        .rfind(|tensor| strip_output_suffix(&tensor.name) == name && tensor.role != Role::Outfeed)
}

/// Whether one tensor can supply both inputs.
fn are_compatible(actual: &ValueInfo, expected: &ValueInfo) -> bool {
    if let (Some(actual), Some(expected)) = (actual.dtype, expected.dtype)
        && actual.is_float() != expected.is_float()
    {
        return false;
    }
    let (Some(actual), Some(expected)) = (&actual.dims, &expected.dims) else {
        return true;
    };
    actual.len() == expected.len()
        && actual.iter().zip(expected).all(|dims| match dims {
            (Dim::Fixed(actual), Dim::Fixed(expected)) => actual == expected,
            _ => true,
        })
}
