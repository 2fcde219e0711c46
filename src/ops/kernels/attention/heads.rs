//! Tensors of shape `[batch, heads, sequence, head size]`, and the products of attention on them.

use crate::base::error::{Result, ensure, invalid};
use crate::ops::composite::context::BodyContext;
use crate::ops::gradient::expr::Expr;

const SEQUENCE_AXIS: usize = 2;
const SWAP_HEADS_AND_SEQUENCE: [usize; 4] = [0, 2, 1, 3];

#[derive(Clone, Copy)]
pub struct Heads<'a> {
    pub values: Expr<'a>,
    pub batch_size: usize,
    pub head_count: usize,
    pub sequence_length: usize,
    pub head_size: usize,
}

impl<'a> Heads<'a> {
    /// `dims` are those of `values`. `[batch, sequence, hidden]` is split into `head_count` heads.
    pub fn new(values: Expr<'a>, dims: &[usize], head_count: usize) -> Result<Self> {
        match *dims {
            [batch_size, head_count, sequence_length, head_size] => Ok(Self {
                values,
                batch_size,
                head_count,
                sequence_length,
                head_size,
            }),
            [batch_size, sequence_length, hidden_size] => {
                ensure!(
                    head_count > 0 && hidden_size.is_multiple_of(head_count),
                    "the hidden size {hidden_size} does not divide into {head_count} heads"
                );
                let head_size = hidden_size / head_count;
                let split = values.reshape(&[batch_size, sequence_length, head_count, head_size]);
                Ok(Self {
                    values: split.transpose(&SWAP_HEADS_AND_SEQUENCE),
                    batch_size,
                    head_count,
                    sequence_length,
                    head_size,
                })
            }
            _ => Err(invalid!("the shape {dims:?} must have 3 or 4 axes")),
        }
    }

    /// Reads input `index`. If it has 3 axes, `attribute` has the head count.
    pub fn from_input(context: &BodyContext<'a>, index: usize, attribute: &str) -> Result<Self> {
        let shape = &context.op.get_float_type(index)?.shape;
        let head_count = match shape.rank() {
            3 => context.op.get_positive_int(attribute, None)?,
            _ => 0,
        };
        Self::new(context.get_input(index), shape, head_count)
    }

    pub fn get_dims(self) -> [usize; 4] {
        [
            self.batch_size,
            self.head_count,
            self.sequence_length,
            self.head_size,
        ]
    }

    /// `values` must have the same shape.
    pub fn with_values(self, values: Expr<'a>) -> Self {
        Self { values, ..self }
    }

    /// Returns the values as `[batch, sequence, hidden]`.
    pub fn merge(self) -> Expr<'a> {
        let hidden_size = self.head_count.saturating_mul(self.head_size);
        let transposed = self.values.transpose(&SWAP_HEADS_AND_SEQUENCE);
        transposed.reshape(&[self.batch_size, self.sequence_length, hidden_size])
    }

    /// Prepends the cached positions in `past`, whose shape is `past_dims`.
    pub fn prepend_past(self, past: Expr<'a>, past_dims: &[usize]) -> Result<Self> {
        let [_, _, past_length, _] = *past_dims else {
            return Err(invalid!("the past shape {past_dims:?} must have 4 axes"));
        };
        Ok(Self {
            values: past.concatenate(&[self.values], SEQUENCE_AXIS),
            sequence_length: past_length.saturating_add(self.sequence_length),
            ..self
        })
    }

    /// As [`Self::prepend_past`], for input `index` if it is present.
    pub fn prepend_past_input(self, context: &BodyContext<'a>, index: usize) -> Result<Self> {
        match context.op.get_optional_type(index) {
            Some(past_type) => self.prepend_past(context.get_input(index), &past_type.shape),
            None => Ok(self),
        }
    }
}

/// The operands of attention. Adjacent query heads may share a key head and a value head.
#[derive(Clone, Copy)]
pub struct AttentionHeads<'a> {
    pub query: Heads<'a>,
    pub key: Heads<'a>,
    pub value: Heads<'a>,
}

impl<'a> AttentionHeads<'a> {
    pub fn new(query: Heads<'a>, key: Heads<'a>, value: Heads<'a>) -> Result<Self> {
        ensure!(
            query.batch_size == key.batch_size
                && query.head_size == key.head_size
                && key.get_dims()[..3] == value.get_dims()[..3]
                && key.head_count > 0
                && query.head_count.is_multiple_of(key.head_count),
            "the query {:?}, key {:?} and value {:?}, as [batch, heads, sequence, head size], \
             do not match",
            query.get_dims(),
            key.get_dims(),
            value.get_dims()
        );
        Ok(Self { query, key, value })
    }

    /// Returns `[batch, query heads, queries, keys]`.
    pub fn get_score_dims(self) -> [usize; 4] {
        let mut dims = self.query.get_dims();
        dims[3] = self.key.sequence_length;
        dims
    }

    pub fn get_default_scale(self) -> f64 {
        (self.query.head_size as f64).sqrt().recip()
    }

    /// Each operand is scaled by the root of `scale`, so that an F16 product does not overflow.
    pub fn compute_scores(self, scale: f64) -> Expr<'a> {
        let root = scale.abs().sqrt();
        let query = (self.query.values * root.copysign(scale)).with_name("scaled_query");
        let key = (self.key.values * root).with_name("scaled_key");
        let grouped_query = self.group_by_key_head(query, self.query.head_size);
        let scores = grouped_query.apply_binary("MatMul", key.transpose(&[0, 1, 3, 2]));
        scores.with_name("scores").reshape(&self.get_score_dims())
    }

    /// Returns the sum of the values, weighted by `probabilities`, which have the scores' shape.
    pub fn compute_output(self, probabilities: Expr<'a>) -> Heads<'a> {
        let grouped = self.group_by_key_head(probabilities, self.key.sequence_length);
        let product = grouped.apply_binary("MatMul", self.value.values);
        let output = Heads {
            head_size: self.value.head_size,
            ..self.query
        };
        output.with_values(product.with_name("context").reshape(&output.get_dims()))
    }

    /// Stacks the rows of the query heads that share a key head, so that no key is copied.
    fn group_by_key_head(self, rows: Expr<'a>, row_length: usize) -> Expr<'a> {
        let group_size = self.query.head_count / self.key.head_count;
        let row_count = group_size.saturating_mul(self.query.sequence_length);
        let key = self.key;
        rows.reshape(&[key.batch_size, key.head_count, row_count, row_length])
    }

    /// Returns the index of each key minus that of each query, as `[queries, keys]`.
    pub fn compute_distances(self, context: &BodyContext<'a>) -> Expr<'a> {
        let query_count = self.query.sequence_length;
        let query_indices = context.arena.add_range(query_count);
        context.arena.add_range(self.key.sequence_length) - query_indices.reshape(&[query_count, 1])
    }
}
