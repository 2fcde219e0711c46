//! What ONNX's op schemas allow in F16.

use crate::ir::model::Node;
use crate::ir::op::OUTPUT_TYPE_ATTRIBUTE;
use crate::ops::Domain;

/// The precision in which an op reads one of its F32 inputs.
#[derive(Clone, Copy, PartialEq)]
pub enum InputRule {
    /// That of the op.
    SameAsOp,
    /// Either, so that it needs no Cast.
    Any,
    /// F32, because it is a size, an index or a setting.
    Exact,
}

/// The ops that onnxruntime's transformer optimiser emits, and that it defines for F16 too.
const FUSED_OPS: &[&str] = &[
    "Attention",
    "BiasGelu",
    "EmbedLayerNormalization",
    "FastGelu",
    "FusedMatMul",
    "Gelu",
    "MultiHeadAttention",
    "QuickGelu",
    "SkipLayerNormalization",
];

/// Whether the types of the node's outputs follow from the rules here.
pub fn has_known_schema(node: &Node) -> bool {
    // An attribute sets the output type of PopART's Init and Call, and may set that of a MatMul.
    (node.domain.is_empty() && node.find_attribute(OUTPUT_TYPE_ATTRIBUTE).is_none())
        || (node.domain == Domain::Graphcore.name() && !matches!(&*node.op_type, "Init" | "Call"))
        || (node.domain == Domain::Microsoft.name() && FUSED_OPS.contains(&node.op_type.as_str()))
}

/// Whether the op has an F16 form that computes the same function.
pub fn supports_f16(node: &Node, opset: i64) -> bool {
    match node.op_type.as_str() {
        "Celu" => opset >= 28,
        "CumSum" => opset >= 14,
        "IsInf" => opset >= 20,
        // Their results are bit patterns, positions or integer codes.
        "BitCast" | "NonMaxSuppression" | "Range" | "TfIdfVectorizer" => false,
        "QuantizeLinear" | "DynamicQuantizeLinear" | "QLinearConv" | "QLinearMatMul" => false,
        // An attribute or a scale sets their output type. A Cast rounds the result.
        "DequantizeLinear" | "DequantizePacked" | "Constant" | "EyeLike" => false,
        "Bernoulli" | "Multinomial" | "MelWeightMatrix" => false,
        op_type if op_type.starts_with("Random") || op_type.ends_with("Window") => false,
        op_type => has_known_schema(node) && !is_container_op(op_type),
    }
}

/// Whether the op reads or writes a sequence or an optional, which no Cast can convert.
pub fn is_container_op(op_type: &str) -> bool {
    op_type.starts_with("Sequence")
        || op_type.starts_with("Optional")
        || matches!(op_type, "SplitToSequence" | "ConcatFromSequence")
}

pub fn get_input_rule(node: &Node, input_index: usize) -> InputRule {
    match (node.op_type.as_str(), input_index) {
        _ if !node.domain.is_empty() => InputRule::SameAsOp,
        ("Cast" | "CastLike" | "Shape" | "Size", 0) => InputRule::Any,
        ("Resize" | "Upsample", 1..) | ("Range", _) | ("OneHot", 0 | 1) | ("Dropout", 1) => {
            InputRule::Exact
        }
        _ => InputRule::SameAsOp,
    }
}

/// Whether an output is F32 even if the op is F16.
pub fn has_f32_output(node: &Node, output_index: usize) -> bool {
    matches!(
        (node.op_type.as_str(), output_index),
        ("LayerNormalization" | "SkipLayerNormalization", 1 | 2)
    )
}
