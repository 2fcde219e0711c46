//! Tells an overflow inside a kernel, which computes in F32, from an infinity that is exact.
//!
//! An infinity is exact if it comes from an input or from a pole, as in `1 / 0` and `Log(0)`.

use crate::ir::model::Node;
use crate::ops::primitives::broadcast::map_as_f64;
use crate::tensor::{Array, Dtype};

/// Whether the op can compute an F16 result beyond the range of F32 from finite inputs. Sums,
/// products and quotients of two F16 values cannot.
pub fn may_overflow_internally(node: &Node, first_input_dtype: Option<Dtype>) -> bool {
    match node.op_type.as_str() {
        "Cast" | "CastLike" => first_input_dtype == Some(Dtype::F64),
        // Exponential growth.
        "Exp" | "Expm1" | "Sinh" | "Cosh" | "Pow" | "RNN" | "GRU" | "LSTM" | "LpPool" => true,
        // Products of many factors.
        "ReduceProd" | "CumProd" | "Det" | "Einsum" | "ScatterElements" | "ScatterND"
        | "ScatterReduce" => true,
        // A factor of type F32.
        "Gemm" | "Scale" | "ScaledAdd" | "LeakyRelu" | "Elu" | "Selu" | "Celu"
        | "DequantizeLinear" | "SgdUpdate" | "AdamUpdate" | "LambUpdate" | "WeightedSum"
        | "ScaleGradient" => true,
        _ => false,
    }
}

/// Returns `inputs` with NaN for each value that can cause an exact infinity. An infinity that
/// the op computes from these is an overflow.
pub fn create_probe_inputs(node: &Node, inputs: &[Option<&Array>]) -> Vec<Option<Array>> {
    let mut probe_inputs = Vec::new();
    for (index, input) in inputs.iter().enumerate() {
        let has_pole_at_zero = node.op_type == "Pow" && index == 0;
        let replace_value = |value: f64| {
            if value.is_infinite() || has_pole_at_zero && value == 0.0 {
                f64::NAN
            } else {
                value
            }
        };
        probe_inputs.push(input.map(|input| {
            if input.ty.dtype.is_float() {
                map_as_f64(input, replace_value)
            } else {
                input.clone()
            }
        }));
    }
    probe_inputs
}
