//! The recurrent ops: their attributes, input checks and output types.

use super::activation::read_activations;
use super::cell::CellKind;
use super::layer::{
    BIASES, Direction, INITIAL_CELL_STATE, INITIAL_HIDDEN_STATE, INPUT_WEIGHTS, PEEPHOLES,
    RECURRENT_WEIGHTS, RecurrentLayer, SEQUENCE, SEQUENCE_LENGTHS, TimeOrder,
};
use crate::base::error::{Result, ensure, invalid};
use crate::ops::context::{Choice, OpContext};
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::kernel::Kernel;
use crate::ops::primitives::number::dispatch_float;
use crate::ops::shapes::create_tensor_type;

const DIRECTION: Choice = Choice::new("direction", &["forward", "reverse", "bidirectional"]);

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new("LSTM", OpCategory::Recurrent, prepare_lstm)
        .with_choices(&[DIRECTION])
        .with_validation(validate_activations),
    OpDefinition::new("GRU", OpCategory::Recurrent, prepare_gru)
        .with_choices(&[DIRECTION])
        .with_validation(validate_activations),
    OpDefinition::new("RNN", OpCategory::Recurrent, prepare_rnn)
        .with_choices(&[DIRECTION])
        .with_validation(validate_activations),
];

fn validate_activations(context: &OpContext) -> Result<()> {
    read_activations(context)?;
    Ok(())
}

fn prepare_lstm(context: &OpContext) -> Result<Kernel> {
    let couples_input_and_forget = context.get_bool_or("input_forget", false)?;
    prepare_layer(
        context,
        CellKind::Lstm {
            couples_input_and_forget,
        },
    )
}

fn prepare_gru(context: &OpContext) -> Result<Kernel> {
    let linear_before_reset = context.get_bool_or("linear_before_reset", false)?;
    prepare_layer(
        context,
        CellKind::Gru {
            linear_before_reset,
        },
    )
}

fn prepare_rnn(context: &OpContext) -> Result<Kernel> {
    prepare_layer(context, CellKind::Rnn)
}

fn prepare_layer(context: &OpContext, cell_kind: CellKind) -> Result<Kernel> {
    let float_inputs = (SEQUENCE..=PEEPHOLES).filter(|&index| index != SEQUENCE_LENGTHS);
    let dtype = context.get_common_dtype(float_inputs)?;
    let layer = read_layer(context, cell_kind)?;
    check_inputs(context, &layer)?;

    let RecurrentLayer {
        step_count,
        batch_size,
        hidden_size,
        ..
    } = layer;
    let direction_count = layer.directions.len();
    let sequence_dims = if layer.is_batch_major {
        [batch_size, step_count, direction_count, hidden_size]
    } else {
        [step_count, direction_count, batch_size, hidden_size]
    };
    let state_type = create_tensor_type(dtype, &get_state_dims(&layer))?;
    let mut output_types = vec![
        create_tensor_type(dtype, &sequence_dims)?,
        state_type.clone(),
    ];
    if matches!(cell_kind, CellKind::Lstm { .. }) {
        output_types.push(state_type);
    }
    Ok(Kernel::with_outputs(
        output_types,
        move |args| dispatch_float!(dtype, T => layer.compute_outputs::<T>(args)),
    ))
}

fn read_layer(context: &OpContext, cell_kind: CellKind) -> Result<RecurrentLayer> {
    let sequence_shape = &context.get_float_type(SEQUENCE)?.shape;
    let weight_shape = &context.get_input_type(RECURRENT_WEIGHTS)?.shape;
    if sequence_shape.rank() != 3 || weight_shape.rank() != 3 {
        return Err(invalid!(
            "the input and the recurrent weights must have rank 3, \
             not the shapes {sequence_shape} and {weight_shape}"
        ));
    }
    let is_batch_major = context.get_bool_or("layout", false)?;
    Ok(RecurrentLayer {
        cell_kind,
        step_count: sequence_shape[if is_batch_major { 1 } else { 0 }],
        batch_size: sequence_shape[if is_batch_major { 0 } else { 1 }],
        input_size: sequence_shape[2],
        hidden_size: weight_shape[2],
        directions: read_directions(context, cell_kind)?,
        clip: context.get_float("clip")?.unwrap_or(f64::INFINITY),
        is_batch_major,
    })
}

fn read_directions(context: &OpContext, cell_kind: CellKind) -> Result<Vec<Direction>> {
    let time_orders: &[TimeOrder] = match context.get_choice(DIRECTION.attribute)? {
        "forward" => &[TimeOrder::Forward],
        "reverse" => &[TimeOrder::Reverse],
        _ => &[TimeOrder::Forward, TimeOrder::Reverse],
    };
    let defaults = cell_kind.get_default_activations();
    let mut activations = read_activations(context)?;
    if activations.is_empty() {
        activations = defaults.repeat(time_orders.len());
    }
    let required_count = time_orders.len() * defaults.len();
    ensure!(
        activations.len() >= required_count,
        "the attribute activations must have {required_count} entries, not {}",
        activations.len()
    );
    let mut directions = Vec::new();
    for (&time_order, activations) in time_orders.iter().zip(activations.chunks(defaults.len())) {
        directions.push(Direction {
            time_order,
            activations: activations.to_vec(),
        });
    }
    Ok(directions)
}

fn check_inputs(context: &OpContext, layer: &RecurrentLayer) -> Result<()> {
    let direction_count = layer.directions.len();
    let gate_length = layer.count_gate_values();
    let hidden_size = layer.hidden_size;
    let state_dims = get_state_dims(layer);
    context.get_input_type(INPUT_WEIGHTS)?;
    context.check_shape(
        INPUT_WEIGHTS,
        &[direction_count, gate_length, layer.input_size],
    )?;
    context.check_shape(
        RECURRENT_WEIGHTS,
        &[direction_count, gate_length, hidden_size],
    )?;
    context.check_shape(BIASES, &[direction_count, 2 * gate_length])?;
    context.check_shape(SEQUENCE_LENGTHS, &[layer.batch_size])?;
    context.check_shape(INITIAL_HIDDEN_STATE, &state_dims)?;
    context.check_shape(INITIAL_CELL_STATE, &state_dims)?;
    context.check_shape(PEEPHOLES, &[direction_count, 3 * hidden_size])?;
    if context.get_optional_type(SEQUENCE_LENGTHS).is_some() {
        context.get_integer_type(SEQUENCE_LENGTHS)?;
    }
    let declared_size = context.get_positive_int("hidden_size", Some(hidden_size))?;
    ensure!(
        declared_size == hidden_size,
        "hidden_size does not match the weights"
    );
    Ok(())
}

fn get_state_dims(layer: &RecurrentLayer) -> [usize; 3] {
    if layer.is_batch_major {
        [layer.batch_size, layer.directions.len(), layer.hidden_size]
    } else {
        [layer.directions.len(), layer.batch_size, layer.hidden_size]
    }
}
