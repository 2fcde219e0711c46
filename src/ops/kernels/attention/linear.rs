//! LinearAttention: a recurrence over tokens, with one state matrix per head.

use crate::base::error::{Result, ensure, invalid};
use crate::ops::context::{Choice, OpContext};
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::flops::{FlopContext, count_multiply_accumulates};
use crate::ops::kernel::{Kernel, KernelArgs};
use crate::ops::shapes::create_tensor_type;
use crate::tensor::{Array, Dtype};

const UPDATE_RULE: Choice =
    Choice::new("update_rule", &["gated_delta", "linear", "gated", "delta"]);

pub const DEFINITIONS: &[OpDefinition] = &[OpDefinition::new(
    "LinearAttention",
    OpCategory::Recurrent,
    prepare_linear_attention,
)
.with_choices(&[UPDATE_RULE])
.with_flop_rule(count_linear_attention_flops)];

const QUERY: usize = 0;
const KEY: usize = 1;
const VALUE: usize = 2;
const PAST_STATE: usize = 3;
const DECAY: usize = 4;
const BETA: usize = 5;

struct LinearAttention {
    token_count: usize,
    query_head_count: usize,
    key_head_count: usize,
    /// Also the number of state heads.
    value_head_count: usize,
    key_size: usize,
    value_size: usize,
    scale: f32,
}

fn prepare_linear_attention(context: &OpContext) -> Result<Kernel> {
    let attention = LinearAttention::from_context(context)?;
    attention.check_gates(context)?;
    let dtype = context.get_common_dtype([QUERY, KEY, VALUE, DECAY, BETA])?;
    let batch_size = context.get_input_type(QUERY)?.shape[0];
    let head_dims = [
        attention.value_head_count,
        attention.key_size,
        attention.value_size,
    ];
    let state_dims = [&[batch_size][..], &head_dims].concat();
    context.check_shape(PAST_STATE, &state_dims)?;
    let state_dtype = match context.get_optional_type(PAST_STATE) {
        Some(_) => context.get_float_type(PAST_STATE)?.dtype,
        None => dtype,
    };
    ensure!(
        dtype != Dtype::F64 && state_dtype != Dtype::F64,
        "the inputs must not be F64"
    );

    let token_dims = [batch_size, attention.token_count];
    let output_size = attention.count_output_heads() * attention.value_size;
    let mut output_types = vec![
        create_tensor_type(dtype, &[&token_dims[..], &[output_size]].concat())?,
        create_tensor_type(state_dtype, &state_dims)?,
    ];
    if context
        .node
        .outputs
        .get(2)
        .is_some_and(|name| !name.is_empty())
    {
        let trajectory_dims = [&token_dims[..], &head_dims].concat();
        output_types.push(create_tensor_type(state_dtype, &trajectory_dims)?);
    }
    Ok(Kernel::with_outputs(output_types, move |args| {
        Ok(attention.run(args))
    }))
}

/// Each token updates every state matrix, and reads one per output head and per delta rule.
fn count_linear_attention_flops(context: &FlopContext) -> Option<u64> {
    let attention = LinearAttention::from_context(&context.op).ok()?;
    let update_count = 1 + usize::from(context.get_input_shape(BETA).is_some());
    let value_count = context.count_input_elements(VALUE)? * update_count as u64;
    let sum_count = value_count + context.count_output_elements()?;
    Some(count_multiply_accumulates(sum_count, attention.key_size))
}

/// Returns the last dimension of input `index`, whose other two must be those of the query.
fn get_packed_size(context: &OpContext, index: usize) -> Result<usize> {
    let query_shape = &context.get_input_type(QUERY)?.shape;
    let shape = &context.get_float_type(index)?.shape;
    ensure!(
        shape.rank() == 3 && query_shape.starts_with(&shape[..2]),
        "input {index} must be [batch, tokens, features] as the query {query_shape}, not {shape}"
    );
    Ok(shape[2])
}

fn get_head_size(context: &OpContext, index: usize, head_count: usize) -> Result<usize> {
    let packed_size = get_packed_size(context, index)?;
    ensure!(
        packed_size > 0 && packed_size.is_multiple_of(head_count),
        "the {packed_size} features of input {index} do not divide into {head_count} heads"
    );
    Ok(packed_size / head_count)
}

/// Returns the values of a `[batch, tokens, features]` input for one token of one batch element.
fn get_row(input: &Array, row_index: usize) -> &[f32] {
    let row_length = input.ty.shape[2];
    &input.values()[row_index * row_length..][..row_length]
}

impl LinearAttention {
    fn from_context(context: &OpContext) -> Result<Self> {
        let query_head_count = context.get_positive_int("q_num_heads", None)?;
        let key_head_count = context.get_positive_int("kv_num_heads", None)?;
        let value_head_count = match context.get_int("v_num_heads")?.unwrap_or(0) {
            0 => key_head_count,
            count @ 1.. if query_head_count == key_head_count => count as usize,
            count => {
                return Err(invalid!(
                    "v_num_heads is {count}, and must be 0, or positive with equal q_num_heads \
                     and kv_num_heads"
                ));
            }
        };
        ensure!(
            query_head_count.is_multiple_of(key_head_count)
                && value_head_count.is_multiple_of(key_head_count),
            "q_num_heads and v_num_heads must be multiples of kv_num_heads"
        );
        let key_size = get_head_size(context, QUERY, query_head_count)?;
        ensure!(
            get_head_size(context, KEY, key_head_count)? == key_size,
            "the key must have the query's head size {key_size}"
        );
        let scale = match context.get_float_or("scale", 0.0)? {
            0.0 => (key_size as f64).sqrt().recip(),
            scale => scale,
        };
        Ok(Self {
            token_count: context.get_input_type(QUERY)?.shape[1],
            query_head_count,
            key_head_count,
            value_head_count,
            key_size,
            value_size: get_head_size(context, VALUE, value_head_count)?,
            scale: scale as f32,
        })
    }

    fn check_gates(&self, context: &OpContext) -> Result<()> {
        let rule = context.get_choice(UPDATE_RULE.attribute)?;
        let head_count = self.value_head_count;
        let decay_sizes = [head_count, head_count.saturating_mul(self.key_size)];
        for (index, name, is_required, sizes) in [
            (DECAY, "decay", rule.contains("gated"), decay_sizes),
            (BETA, "beta", rule.contains("delta"), [head_count, 1]),
        ] {
            let verb = if is_required { "requires" } else { "forbids" };
            ensure!(
                context.get_optional_type(index).is_some() == is_required,
                "update_rule '{rule}' {verb} the input {name}"
            );
            ensure!(
                !is_required || sizes.contains(&get_packed_size(context, index)?),
                "the last dimension of {name} must be one of {sizes:?}"
            );
        }
        Ok(())
    }

    fn count_output_heads(&self) -> usize {
        self.query_head_count.max(self.value_head_count)
    }

    fn run(&self, args: &KernelArgs) -> Vec<Array> {
        let mut states = match args.get(PAST_STATE) {
            Some(past_state) => past_state.values::<f32>().to_vec(),
            None => vec![0.0; args.output_types[1].shape.len()],
        };
        let matrix_length = self.key_size * self.value_size;
        let state_length = self.value_head_count * matrix_length;
        let mut output = Vec::with_capacity(args.output_types[0].shape.len());
        let mut trajectory = Vec::new();
        for (batch_index, state) in states.chunks_mut(state_length).enumerate() {
            for token_index in 0..self.token_count {
                let row_index = batch_index * self.token_count + token_index;
                for (head, matrix) in state.chunks_mut(matrix_length).enumerate() {
                    self.update_matrix(args, row_index, head, matrix);
                }
                self.append_output(get_row(&args[QUERY], row_index), state, &mut output);
                if args.output_types.len() > 2 {
                    trajectory.extend_from_slice(state);
                }
            }
        }
        let output_types = args.output_types.iter().cloned();
        let results = output_types.zip([output, states, trajectory]);
        results.map(|(ty, values)| Array::new(ty, values)).collect()
    }

    /// Applies one token to the `[key size, value size]` state `matrix` of one value head.
    fn update_matrix(&self, args: &KernelArgs, row_index: usize, head: usize, matrix: &mut [f32]) {
        if let Some(decay) = args.get(DECAY) {
            let decays = get_row(decay, row_index);
            let decay_count = decays.len() / self.value_head_count;
            let head_decays = decays[head * decay_count..][..decay_count].iter().cycle();
            for (row, decay) in matrix.chunks_mut(self.value_size).zip(head_decays) {
                let factor = decay.exp();
                for element in row {
                    *element *= factor;
                }
            }
        }
        let key_head = head / (self.value_head_count / self.key_head_count);
        let key = &get_row(&args[KEY], row_index)[key_head * self.key_size..][..self.key_size];
        let values = get_row(&args[VALUE], row_index);
        let mut update = values[head * self.value_size..][..self.value_size].to_vec();
        if let Some(beta) = args.get(BETA) {
            let rates = get_row(beta, row_index);
            let rate = rates[head % rates.len()];
            for (element, stored) in update.iter_mut().zip(self.multiply_vector(key, matrix)) {
                *element = rate * (*element - stored);
            }
        }
        for (row, factor) in matrix.chunks_mut(self.value_size).zip(key) {
            add_scaled(row, &update, *factor);
        }
    }

    /// Appends the output of each head for one token.
    fn append_output(&self, queries: &[f32], state: &[f32], output: &mut Vec<f32>) {
        let head_count = self.count_output_heads();
        let matrix_length = self.key_size * self.value_size;
        for head in 0..head_count {
            let query_head = head / (head_count / self.query_head_count);
            let state_head = head / (head_count / self.value_head_count);
            let query = &queries[query_head * self.key_size..][..self.key_size];
            let matrix = &state[state_head * matrix_length..][..matrix_length];
            let product = self.multiply_vector(query, matrix);
            output.extend(product.iter().map(|element| self.scale * element));
        }
    }

    fn multiply_vector(&self, vector: &[f32], matrix: &[f32]) -> Vec<f32> {
        let mut product = vec![0.0; self.value_size];
        for (row, factor) in matrix.chunks(self.value_size).zip(vector) {
            add_scaled(&mut product, row, *factor);
        }
        product
    }
}

fn add_scaled(sums: &mut [f32], terms: &[f32], factor: f32) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += factor * term;
    }
}
