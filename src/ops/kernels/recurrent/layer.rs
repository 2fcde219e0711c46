//! Runs a recurrent cell over all directions, time steps and batch elements.

use super::activation::Activation;
use super::cell::{Cell, CellKind, CellStep};
use crate::base::error::{Result, ensure};
use crate::ops::kernel::KernelArgs;
use crate::ops::primitives::matrix::{Matrix, multiply_matrices};
use crate::ops::primitives::number::{Number, check_table_allocation};
use crate::ops::primitives::rearrange::permute_axes;
use crate::ops::shapes::create_tensor_type;
use crate::tensor::Array;

// The input indices of a recurrent op.
pub const SEQUENCE: usize = 0;
pub const INPUT_WEIGHTS: usize = 1;
pub const RECURRENT_WEIGHTS: usize = 2;
pub const BIASES: usize = 3;
pub const SEQUENCE_LENGTHS: usize = 4;
pub const INITIAL_HIDDEN_STATE: usize = 5;
pub const INITIAL_CELL_STATE: usize = 6;
pub const PEEPHOLES: usize = 7;

#[derive(Clone, Copy)]
pub enum TimeOrder {
    Forward,
    Reverse,
}

pub struct Direction {
    pub time_order: TimeOrder,
    pub activations: Vec<Activation>,
}

pub struct RecurrentLayer {
    pub cell_kind: CellKind,
    pub step_count: usize,
    pub batch_size: usize,
    pub input_size: usize,
    pub hidden_size: usize,
    pub directions: Vec<Direction>,
    pub clip: f64,
    /// Whether the batch axis comes first in the sequences and the states.
    pub is_batch_major: bool,
}

/// The buffers of one run, all in time-major layout.
struct RunState<T> {
    sequence_lengths: Vec<i64>,
    /// `[step, batch, gate]`, for the current direction.
    gates: Vec<T>,
    /// `[batch, gate]`, for the current step.
    recurrent_terms: Vec<T>,
    /// `[direction, batch, hidden]`.
    hidden_states: Vec<T>,
    /// `[direction, batch, hidden]`.
    cell_states: Vec<T>,
    /// `[step, direction, batch, hidden]`.
    outputs: Vec<T>,
}

impl RecurrentLayer {
    /// Counts the values in all gates of one batch element.
    pub fn count_gate_values(&self) -> usize {
        self.cell_kind.count_gates() * self.hidden_size
    }

    /// Returns the output sequence, the final hidden state and, for an LSTM, the final cell state.
    pub fn compute_outputs<T: Number>(&self, args: &KernelArgs) -> Result<Vec<Array>> {
        let &Self {
            step_count,
            batch_size,
            input_size,
            hidden_size,
            ..
        } = self;
        let direction_count = self.directions.len();
        let gate_length = self.count_gate_values();
        let mut state = self.create_run_state::<T>(args)?;
        let sequence = self.swap_batch_axis(&args[SEQUENCE]);
        let inputs = Matrix::new(sequence.values(), step_count * batch_size, input_size);
        let biases = match args.get(BIASES) {
            Some(biases) => biases.values(),
            None => &vec![T::ZERO; direction_count * 2 * gate_length][..],
        };
        for direction_index in 0..direction_count {
            let weights = self.get_weights(&args[INPUT_WEIGHTS], direction_index, input_size);
            multiply_matrices(&mut state.gates, inputs, weights.transpose());
            let cell = self.create_cell(args, biases, direction_index);
            for iteration in 0..step_count {
                let step_index = match self.directions[direction_index].time_order {
                    TimeOrder::Forward => iteration,
                    TimeOrder::Reverse => step_count - 1 - iteration,
                };
                self.run_step(&cell, direction_index, step_index, &mut state);
            }
        }

        let dtype = sequence.ty.dtype;
        let output_type = create_tensor_type(
            dtype,
            &[step_count, direction_count, batch_size, hidden_size],
        )?;
        let state_type = create_tensor_type(dtype, &[direction_count, batch_size, hidden_size])?;
        let mut output = Array::new(output_type, state.outputs);
        if self.is_batch_major {
            output = permute_axes(&output, &[2, 0, 1, 3]);
        }
        let mut outputs = vec![
            output,
            self.swap_batch_axis(&Array::new(state_type.clone(), state.hidden_states)),
            self.swap_batch_axis(&Array::new(state_type, state.cell_states)),
        ];
        outputs.truncate(args.output_types.len());
        Ok(outputs)
    }

    /// Converts a rank-3 array between the node's layout and the time-major layout.
    fn swap_batch_axis(&self, array: &Array) -> Array {
        if self.is_batch_major {
            permute_axes(array, &[1, 0, 2])
        } else {
            array.clone()
        }
    }

    fn create_run_state<T: Number>(&self, args: &KernelArgs) -> Result<RunState<T>> {
        let &Self {
            step_count,
            batch_size,
            ..
        } = self;
        let gate_length = self.count_gate_values();
        check_table_allocation::<T>(step_count.max(1) * batch_size, gate_length)?;
        let sequence_lengths = match args.get(SEQUENCE_LENGTHS) {
            Some(lengths) => lengths.values().to_vec(),
            None => vec![step_count as i64; batch_size],
        };
        for length in &sequence_lengths {
            ensure!(
                (0..=step_count as i64).contains(length),
                "the sequence length {length} is not within 0 to {step_count}"
            );
        }
        Ok(RunState {
            sequence_lengths,
            gates: vec![T::ZERO; step_count * batch_size * gate_length],
            recurrent_terms: vec![T::ZERO; batch_size * gate_length],
            hidden_states: self.create_initial_state(args.get(INITIAL_HIDDEN_STATE)),
            cell_states: self.create_initial_state(args.get(INITIAL_CELL_STATE)),
            outputs: vec![T::ZERO; step_count * self.count_state_values()],
        })
    }

    fn count_state_values(&self) -> usize {
        self.directions.len() * self.batch_size * self.hidden_size
    }

    fn create_initial_state<T: Number>(&self, input: Option<&Array>) -> Vec<T> {
        match input {
            Some(state) => self.swap_batch_axis(state).values().to_vec(),
            None => vec![T::ZERO; self.count_state_values()],
        }
    }

    fn get_weights<'a, T: Number>(
        &self,
        weights: &'a Array,
        direction_index: usize,
        column_count: usize,
    ) -> Matrix<'a, T> {
        let row_count = self.count_gate_values();
        let values = &weights.values()[direction_index * row_count * column_count..];
        Matrix::new(values, row_count, column_count)
    }

    fn create_cell<'a, T: Number>(
        &'a self,
        args: &'a KernelArgs,
        biases: &'a [T],
        direction_index: usize,
    ) -> Cell<'a, T> {
        let gate_length = self.count_gate_values();
        let direction_biases = &biases[direction_index * 2 * gate_length..][..2 * gate_length];
        let (input_bias, recurrent_bias) = direction_biases.split_at(gate_length);
        let peepholes = match args.get(PEEPHOLES) {
            Some(peepholes) => &peepholes.values()[direction_index * 3 * self.hidden_size..],
            None => &[],
        };
        Cell {
            kind: self.cell_kind,
            hidden_size: self.hidden_size,
            clip: self.clip,
            activations: &self.directions[direction_index].activations,
            recurrent_weights: self.get_weights(
                &args[RECURRENT_WEIGHTS],
                direction_index,
                self.hidden_size,
            ),
            input_bias,
            recurrent_bias,
            peepholes,
        }
    }

    /// Advances each batch element whose sequence includes `step_index`.
    fn run_step<T: Number>(
        &self,
        cell: &Cell<T>,
        direction_index: usize,
        step_index: usize,
        state: &mut RunState<T>,
    ) {
        let &Self {
            batch_size,
            hidden_size,
            ..
        } = self;
        let gate_length = self.count_gate_values();
        let direction_offset = direction_index * batch_size * hidden_size;
        let previous_states = Matrix::new(
            &state.hidden_states[direction_offset..],
            batch_size,
            hidden_size,
        );
        multiply_matrices(
            &mut state.recurrent_terms,
            previous_states,
            cell.recurrent_weights.transpose(),
        );

        let step_outputs = &mut state.outputs[step_index * self.count_state_values()..];
        for (batch_index, &sequence_length) in state.sequence_lengths.iter().enumerate() {
            if step_index as i64 >= sequence_length {
                continue;
            }
            let gate_offset = (step_index * batch_size + batch_index) * gate_length;
            let term_offset = batch_index * gate_length;
            let state_offset = direction_offset + batch_index * hidden_size;
            let hidden_state = &mut state.hidden_states[state_offset..][..hidden_size];
            cell.update_state(CellStep {
                gates: &mut state.gates[gate_offset..][..gate_length],
                recurrent_terms: &mut state.recurrent_terms[term_offset..][..gate_length],
                hidden_state,
                cell_state: &mut state.cell_states[state_offset..][..hidden_size],
            });
            step_outputs[state_offset..][..hidden_size].copy_from_slice(hidden_state);
        }
    }
}
