//! Applies the elementwise operators and functions, through the op kernels.

use super::promotion::{Value, get_float_dtype, promote_operands};
use super::syntax::{BinaryOperator, UnaryOperator};
use crate::base::error::{Result, ensure, invalid};
use crate::ir::model::{Attribute, Node};
use crate::ir::op::{Op, OpKind};
use crate::ops::primitives::convert::cast_array;
use crate::ops::primitives::rearrange::rearrange_array;
use crate::ops::{ExecutionContext, Registry, evaluate_op};
use crate::tensor::{Array, Dtype, Scalar, Selection, TensorType};

const OPSET: i64 = 17;

/// Runs the kernel of the ONNX op `op_type`, and returns its output.
pub fn run_kernel_with_attributes(
    op_type: &str,
    inputs: &[&Array],
    attributes: Vec<(String, Attribute)>,
) -> Result<Array> {
    let node = Node {
        op_type: op_type.into(),
        attributes,
        ..Node::default()
    };
    let op = Op::new(node, OPSET, OpKind::Model(0));
    let inputs: Vec<Option<&Array>> = inputs.iter().copied().map(Some).collect();
    let mut outputs = evaluate_op(&op, &inputs, &Registry, &ExecutionContext::default())?;
    Ok(outputs.swap_remove(0).round_to_dtype())
}

pub fn run_kernel(op_type: &str, inputs: &[&Array]) -> Result<Array> {
    run_kernel_with_attributes(op_type, inputs, Vec::new())
}

pub fn slice_array(array: &Array, slice: &str) -> Result<Array> {
    if slice.is_empty() {
        return Ok(array.clone());
    }
    let selection = Selection::parse(slice, &array.ty.shape)?;
    let layout = selection.compute_layout(&array.ty.shape);
    let output_type = TensorType::new(array.ty.dtype, selection.shape);
    Ok(rearrange_array(array, &layout, output_type))
}

pub fn apply_unary(operator: UnaryOperator, operand: &Value) -> Result<Value> {
    let dtype = operand.get_dtype();
    let float_dtype = get_float_dtype(dtype);
    let (op_type, input_dtype) = match operator {
        UnaryOperator::Negate => {
            ensure!(dtype != Dtype::Bool, "BOOL cannot be negated. Use not");
            ("Neg", dtype)
        }
        UnaryOperator::Abs => ("Abs", dtype),
        UnaryOperator::Not => ("Not", Dtype::Bool),
        UnaryOperator::Sqrt => ("Sqrt", float_dtype),
        UnaryOperator::Log => ("Log", float_dtype),
        UnaryOperator::Exp => ("Exp", float_dtype),
        UnaryOperator::IsNan => ("IsNaN", float_dtype),
        UnaryOperator::IsInf => ("IsInf", float_dtype),
    };
    Ok(Value {
        array: run_kernel(op_type, &[&cast_array(&operand.array, input_dtype)])?,
        is_weak: operand.is_weak,
    })
}

pub fn apply_binary(operator: BinaryOperator, left: &Value, right: &Value) -> Result<Value> {
    let is_weak = left.is_weak && right.is_weak;
    if is_weak && let Some(integer) = compute_exact_integer(operator, left, right) {
        return Ok(Value::from_number(Scalar::Int(integer)));
    }
    let dtype = select_operand_dtype(operator, left, right);
    ensure!(
        dtype != Dtype::Bool || operator != BinaryOperator::Subtract,
        "BOOL values cannot be subtracted. Use !="
    );
    let inputs = [
        convert_operand(left, dtype)?,
        convert_operand(right, dtype)?,
    ];
    let mut array = run_kernel(get_op_type(operator), &inputs.each_ref())?;
    if operator == BinaryOperator::NotEqual {
        array = run_kernel("Not", &[&array])?;
    }
    Ok(Value { array, is_weak })
}

/// Arithmetic on plain integers does not wrap, as in Python.
fn compute_exact_integer(operator: BinaryOperator, left: &Value, right: &Value) -> Option<i128> {
    let read_integer = |value: &Value| {
        let integers = value.array.try_values::<i64>()?;
        Some(i128::from(integers[0]))
    };
    let left = read_integer(left)?;
    let right = read_integer(right)?;
    match operator {
        BinaryOperator::Add => Some(left + right),
        BinaryOperator::Subtract => Some(left - right),
        BinaryOperator::Multiply => Some(left * right),
        _ => None,
    }
}

fn select_operand_dtype(operator: BinaryOperator, left: &Value, right: &Value) -> Dtype {
    let are_integers = !left.get_dtype().is_float() && !right.get_dtype().is_float();
    if operator.is_logical() {
        Dtype::Bool
    } else if are_integers && operator.is_comparison() {
        Dtype::S64
    } else if are_integers && operator == BinaryOperator::Divide {
        Dtype::F64
    } else {
        promote_operands(left, right)
    }
}

fn convert_operand(operand: &Value, dtype: Dtype) -> Result<Array> {
    if operand.is_weak && !dtype.is_float() && dtype != Dtype::Bool {
        let number = operand.array.get_scalar(0);
        return operand.array.try_cast_integers(dtype).map_err(|_| {
            invalid!("{number} does not fit in {dtype}. Write {number}.0 to compute in F64")
        });
    }
    Ok(cast_array(&operand.array, dtype))
}

fn get_op_type(operator: BinaryOperator) -> &'static str {
    match operator {
        BinaryOperator::Add => "Add",
        BinaryOperator::Subtract => "Sub",
        BinaryOperator::Multiply => "Mul",
        BinaryOperator::Divide => "Div",
        BinaryOperator::Less => "Less",
        BinaryOperator::LessOrEqual => "LessOrEqual",
        BinaryOperator::Greater => "Greater",
        BinaryOperator::GreaterOrEqual => "GreaterOrEqual",
        BinaryOperator::Equal | BinaryOperator::NotEqual => "Equal",
        BinaryOperator::And => "And",
        BinaryOperator::Or => "Or",
    }
}
