//! The `NAME[SLICE] = EXPR` of `set`.

use super::evaluation::{Outcome, Scope};
use super::operations::run_kernel;
use super::parser::parse_leading_reference;
use super::syntax::{Expression, TensorReference};
use crate::base::error::{Result, ensure, invalid};
use crate::base::ids::ReplicaId;
use crate::base::text::{self, quote};
use crate::engine::Engine;
use crate::engine::state::State;
use crate::tensor::{Array, Scalar, Selection, Shape, dispatch_dtype};

enum AssignedValue {
    /// Has priority over a tensor that is named like a number.
    Number(Scalar),
    Expression(Expression),
}

pub struct Assignment {
    pub destination: TensorReference,
    value: AssignedValue,
}

/// The whole tensor after an assignment.
pub struct AssignmentResult {
    pub array: Array,
    pub message: String,
}

impl Assignment {
    /// The `=` is optional.
    pub fn parse(engine: &Engine, text: &str) -> Result<Self> {
        let (destination, remainder) = parse_leading_reference(engine, text)?;
        let value_text = remainder.trim_start();
        let value_text = match value_text.strip_prefix('=') {
            Some(value_text) => value_text.trim_start(),
            None if remainder.starts_with(char::is_whitespace) => value_text,
            // The known name is only the start of a misspelled one.
            None if let Some((name, _)) = text.split_once(char::is_whitespace)
                && !remainder.is_empty() =>
            {
                return Err(engine.describe_unknown_name(name));
            }
            None => "",
        };
        ensure!(!value_text.is_empty(), "usage: set NAME[SLICE] EXPR");
        let value = match value_text.parse() {
            Ok(number) => AssignedValue::Number(number),
            Err(_) => AssignedValue::Expression(Expression::parse(engine, value_text)?),
        };
        Ok(Self { destination, value })
    }

    pub fn evaluate(
        &self,
        engine: &Engine,
        state: &State,
        replica: ReplicaId,
    ) -> Result<AssignmentResult> {
        let inspection = engine.inspect_value(state, self.destination.target, replica)?;
        let name = quote(&inspection.name);
        let Some(tensor) = inspection.tensor else {
            return Err(invalid!("{name} cannot be set: it is {}", inspection.note));
        };
        let selection = Selection::parse(&self.destination.slice, &tensor.shape)?;
        let layout = selection.compute_layout(&tensor.shape);
        let original = tensor.load_array()?;
        let prefix = format!(
            "set {} of {name} to",
            text::format_count(layout.len(), "value")
        );
        let expression = match &self.value {
            AssignedValue::Expression(expression) => expression,
            AssignedValue::Number(number) => {
                return Ok(AssignmentResult {
                    array: original.with_value(layout.iter_indices(), *number)?,
                    message: format!("{prefix} {}", number.format_significant(17)),
                });
            }
        };
        let values = match expression.compute(Scope::for_latest_values(engine, state, replica))? {
            Outcome::Computed(values) => values,
            Outcome::Unavailable(reason) => return Err(invalid!("{name} cannot be set: {reason}")),
        };
        let converted = values.to_tensor().convert_to(tensor.dtype, false);
        let replacements = broadcast_array(&converted.load_array()?, &selection.shape)?;
        let array = dispatch_dtype!(tensor.dtype, T => {
            let mut elements = original.values::<T>().to_vec();
            for (index, &element) in layout.iter_indices().zip(replacements.values::<T>()) {
                elements[index] = element;
            }
            Array::new(original.ty.clone(), elements)
        });
        Ok(AssignmentResult {
            array,
            message: format!("{prefix} {}", text::escape(&expression.text)),
        })
    }
}

/// As in NumPy, `values` may have extra leading axes of length 1.
fn broadcast_array(values: &Array, shape: &Shape) -> Result<Array> {
    let value_shape = &values.ty.shape;
    let common_shape = value_shape.broadcast_with(shape);
    ensure!(
        common_shape.is_ok_and(|common_shape| common_shape.len() == shape.len()),
        "a value of shape {value_shape} cannot be broadcast to the shape {shape}"
    );
    let dims = shape.iter().map(|&dim| dim as i64).collect();
    run_kernel(
        "Expand",
        &[values, &Array::from_i64(&[shape.rank()], dims)?],
    )
}
