//! One time step of a recurrent op, for one batch element.

use super::activation::Activation;
use crate::ops::primitives::matrix::{Matrix, multiply_matrices};
use crate::ops::primitives::number::Number;

/// The positions in a direction's activations, which ONNX calls `f`, `g` and `h`.
const GATE_ACTIVATION: usize = 0;
const CANDIDATE_ACTIVATION: usize = 1;
const OUTPUT_ACTIVATION: usize = 2;

/// The positions of the gates in the peephole weights of an LSTM.
const INPUT_PEEPHOLE: usize = 0;
const OUTPUT_PEEPHOLE: usize = 1;
const FORGET_PEEPHOLE: usize = 2;

#[derive(Clone, Copy)]
pub enum CellKind {
    Rnn,
    Gru { linear_before_reset: bool },
    Lstm { couples_input_and_forget: bool },
}

impl CellKind {
    pub fn count_gates(self) -> usize {
        match self {
            Self::Rnn => 1,
            Self::Gru { .. } => 3,
            Self::Lstm { .. } => 4,
        }
    }

    pub fn get_default_activations(self) -> &'static [Activation] {
        match self {
            Self::Rnn => &[Activation::Tanh],
            Self::Gru { .. } => &[Activation::Sigmoid, Activation::Tanh],
            Self::Lstm { .. } => &[Activation::Sigmoid, Activation::Tanh, Activation::Tanh],
        }
    }
}

/// The parameters of one direction. Weights and biases have one row per gate and hidden unit.
pub struct Cell<'a, T> {
    pub kind: CellKind,
    pub hidden_size: usize,
    /// The bound on the magnitude of the inputs of the activations.
    pub clip: f64,
    pub activations: &'a [Activation],
    pub recurrent_weights: Matrix<'a, T>,
    pub input_bias: &'a [T],
    pub recurrent_bias: &'a [T],
    /// Empty if the node has no peephole input.
    pub peepholes: &'a [T],
}

/// The values of one batch element in one time step.
pub struct CellStep<'a, T> {
    /// The input times the input weights. The gates are computed in place.
    pub gates: &'a mut [T],
    /// The previous hidden state times the recurrent weights. It is overwritten.
    pub recurrent_terms: &'a mut [T],
    pub hidden_state: &'a mut [T],
    pub cell_state: &'a mut [T],
}

impl<T: Number> Cell<'_, T> {
    /// Advances the states in `step` by one time step.
    pub fn update_state(&self, step: CellStep<T>) {
        add_in_place(step.gates, self.input_bias);
        add_in_place(step.recurrent_terms, self.recurrent_bias);
        match self.kind {
            CellKind::Rnn => self.update_rnn_state(step),
            CellKind::Gru { .. } => self.update_gru_state(step),
            CellKind::Lstm { .. } => self.update_lstm_state(step),
        }
    }

    fn update_rnn_state(&self, step: CellStep<T>) {
        add_in_place(step.gates, step.recurrent_terms);
        self.clip_and_activate(GATE_ACTIVATION, step.gates);
        step.hidden_state.copy_from_slice(step.gates);
    }

    fn update_gru_state(&self, step: CellStep<T>) {
        let hidden_size = self.hidden_size;
        let candidate_rows = 2 * hidden_size..3 * hidden_size;
        let (gates, candidate) = step.gates.split_at_mut(candidate_rows.start);
        let (gate_terms, candidate_terms) = step.recurrent_terms.split_at_mut(candidate_rows.start);
        add_in_place(gates, gate_terms);
        self.clip_and_activate(GATE_ACTIVATION, gates);
        let (update_gate, reset_gate) = gates.split_at(hidden_size);

        if matches!(
            self.kind,
            CellKind::Gru {
                linear_before_reset: true
            }
        ) {
            add_products(candidate, reset_gate, candidate_terms);
        } else {
            let mut reset_state = reset_gate.to_vec();
            multiply_in_place(&mut reset_state, step.hidden_state);
            let weights = self.recurrent_weights.slice_rows(candidate_rows.clone());
            multiply_matrices(
                candidate_terms,
                Matrix::new(&reset_state, 1, hidden_size),
                weights.transpose(),
            );
            add_in_place(candidate_terms, &self.recurrent_bias[candidate_rows]);
            add_in_place(candidate, candidate_terms);
        }
        self.clip_and_activate(CANDIDATE_ACTIVATION, candidate);

        for (unit, state) in step.hidden_state.iter_mut().enumerate() {
            let new_term = T::ONE.sub(update_gate[unit]).mul(candidate[unit]);
            *state = new_term.add(update_gate[unit].mul(*state));
        }
    }

    fn update_lstm_state(&self, step: CellStep<T>) {
        add_in_place(step.gates, step.recurrent_terms);
        let (input_gate, rest) = step.gates.split_at_mut(self.hidden_size);
        let (output_gate, rest) = rest.split_at_mut(self.hidden_size);
        let (forget_gate, candidate) = rest.split_at_mut(self.hidden_size);
        self.activate_lstm_gate(input_gate, INPUT_PEEPHOLE, step.cell_state);
        self.activate_lstm_gate(forget_gate, FORGET_PEEPHOLE, step.cell_state);
        self.clip_and_activate(CANDIDATE_ACTIVATION, candidate);

        let is_coupled = matches!(
            self.kind,
            CellKind::Lstm {
                couples_input_and_forget: true
            }
        );
        for (unit, state) in step.cell_state.iter_mut().enumerate() {
            let retention = if is_coupled {
                T::ONE.sub(input_gate[unit])
            } else {
                forget_gate[unit]
            };
            *state = retention
                .mul(*state)
                .add(input_gate[unit].mul(candidate[unit]));
        }

        self.activate_lstm_gate(output_gate, OUTPUT_PEEPHOLE, step.cell_state);
        step.hidden_state.copy_from_slice(step.cell_state);
        self.activations[OUTPUT_ACTIVATION].apply(step.hidden_state);
        multiply_in_place(step.hidden_state, output_gate);
    }

    fn activate_lstm_gate(&self, gate: &mut [T], peephole_index: usize, cell_state: &[T]) {
        if !self.peepholes.is_empty() {
            add_products(
                gate,
                &self.peepholes[peephole_index * self.hidden_size..],
                cell_state,
            );
        }
        self.clip_and_activate(GATE_ACTIVATION, gate);
    }

    fn clip_and_activate(&self, activation_index: usize, values: &mut [T]) {
        let minimum = T::from_f64(-self.clip);
        let maximum = T::from_f64(self.clip);
        for value in values.iter_mut() {
            *value = value.max_or_nan(minimum).min_or_nan(maximum);
        }
        self.activations[activation_index].apply(values);
    }
}

fn add_in_place<T: Number>(sums: &mut [T], terms: &[T]) {
    for (sum, &term) in sums.iter_mut().zip(terms) {
        *sum = sum.add(term);
    }
}

fn multiply_in_place<T: Number>(products: &mut [T], factors: &[T]) {
    for (product, &factor) in products.iter_mut().zip(factors) {
        *product = product.mul(factor);
    }
}

fn add_products<T: Number>(sums: &mut [T], left: &[T], right: &[T]) {
    for ((sum, &a), &b) in sums.iter_mut().zip(left).zip(right) {
        *sum = sum.add(a.mul(b));
    }
}
