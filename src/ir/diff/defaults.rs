//! The default values of attributes. Spelling one out does not change an op.

use super::structure::AttributeValue;

/// Whether `value` is what the op `op_type` uses if its attribute `name` is absent.
pub fn is_default_value(op_type: &str, opset: i64, name: &str, value: &AttributeValue) -> bool {
    let is_window_op = !op_type.contains("::")
        && (op_type.contains("Conv") || op_type.contains("Pool") || op_type == "Col2Im");
    match (name, value) {
        ("strides" | "dilations", AttributeValue::Ints(values)) if is_window_op => {
            values.iter().all(|&value| value == 1)
        }
        ("pads" | "output_padding", AttributeValue::Ints(values)) if is_window_op => {
            values.iter().all(|&value| value == 0)
        }
        ("auto_pad", AttributeValue::Text(mode)) if is_window_op => mode == "NOTSET",
        ("perm", AttributeValue::Ints(axes)) if op_type == "Transpose" => {
            axes.iter().copied().eq((0..axes.len() as i64).rev())
        }
        _ => find_default_value(op_type, opset, name).as_ref() == Some(value),
    }
}

/// Returns the default of an attribute, if it does not depend on the op's inputs.
pub fn find_default_value(op_type: &str, opset: i64, name: &str) -> Option<AttributeValue> {
    let integer = find_default_integer(op_type, opset, name).map(AttributeValue::Int);
    let float = find_default_float(op_type, name).map(|value| value.to_bits());
    let text = find_default_text(op_type, opset, name).map(String::from);
    integer
        .or(float.map(AttributeValue::Float))
        .or(text.map(AttributeValue::Text))
}

fn find_default_integer(op_type: &str, opset: i64, name: &str) -> Option<i64> {
    if op_type.contains("::") {
        return None;
    }
    Some(match (op_type, name) {
        ("Softmax" | "LogSoftmax" | "Hardmax", "axis") if opset < 13 => 1,
        ("Softmax" | "LogSoftmax" | "Hardmax" | "TopK" | "OneHot", "axis") => -1,
        ("LayerNormalization" | "RMSNormalization" | "LpNormalization", "axis") => -1,
        ("Flatten" | "QuantizeLinear" | "DequantizeLinear" | "DFT", "axis") => 1,
        ("ArgMax" | "ArgMin" | "Split" | "SplitToSequence", "axis") => 0,
        ("Gather" | "GatherElements" | "Scatter" | "ScatterElements", "axis") => 0,
        ("LpNormalization" | "LpPool" | "GlobalLpPool", "p") => 2,
        ("RandomNormal" | "RandomUniform", "dtype") => 1,
        ("ReverseSequence", "batch_axis") | ("STFT", "onesided") => 1,
        ("RoiAlign", "output_height" | "output_width") => 1,
        ("Shape", "start") | ("EyeLike", "k") => 0,
        // These have the same default in every op that has them.
        (_, "keepdims" | "group" | "offset_group" | "saturate" | "stash_type" | "spatial") => 1,
        (_, "largest" | "sorted" | "upper" | "detect_negative" | "detect_positive") => 1,
        (_, "periodic" | "output_datatype" | "sample_size") => 1,
        (_, "transA" | "transB" | "allowzero" | "fmod" | "broadcast" | "batch_dims") => 0,
        (_, "ceil_mode" | "count_include_pad" | "storage_order" | "select_last_index") => 0,
        (_, "noop_with_empty_axes" | "exclusive" | "reverse" | "new_axis" | "time_axis") => 0,
        (_, "training_mode" | "is_test" | "layout" | "linear_before_reset" | "input_forget") => 0,
        (_, "antialias" | "exclude_outside" | "align_corners" | "sampling_ratio") => 0,
        (_, "is_causal" | "qk_matmul_output_mode" | "interleaved" | "rotary_embedding_dim") => 0,
        (_, "block_size" | "precision" | "center_point_box" | "inverse" | "onesided") => 0,
        ("QuantizeLinear" | "DequantizeLinear", "output_dtype") => 0,
        _ => return None,
    })
}

fn find_default_float(op_type: &str, name: &str) -> Option<f32> {
    Some(match (op_type, name) {
        ("Gemm", "alpha" | "beta") | ("LRN", "bias") => 1.0,
        ("Celu" | "Elu" | "Swish" | "SwiGLU" | "ThresholdedRelu", "alpha") => 1.0,
        ("BatchNormalization" | "InstanceNormalization" | "GroupNormalization", "epsilon") => 1e-5,
        ("LayerNormalization" | "RMSNormalization", "epsilon") => 1e-5,
        ("BatchNormalization", "momentum") => 0.9,
        ("LeakyRelu", "alpha") => 0.01,
        ("HardSigmoid", "alpha") => 0.2,
        ("HardSigmoid", "beta") | ("Dropout", "ratio") | ("Shrink", "lambd") => 0.5,
        ("LRN", "alpha") => 1e-4,
        ("LRN", "beta") => 0.75,
        ("Selu", "alpha") => 1.673_263_2,
        ("Selu", "gamma") => 1.050_701,
        ("Clip", "min") => f32::MIN,
        ("Clip", "max") => f32::MAX,
        ("Resize", "cubic_coeff_a") => -0.75,
        ("Resize", "extrapolation_value") | ("Pad", "value") | ("Shrink", "bias") => 0.0,
        ("Attention", "softcap") => 0.0,
        ("RoiAlign" | "MaxRoiPool", "spatial_scale") => 1.0,
        ("RandomNormal" | "RandomNormalLike", "mean") => 0.0,
        ("RandomNormal" | "RandomNormalLike", "scale") => 1.0,
        ("RandomUniform" | "RandomUniformLike", "low") => 0.0,
        ("RandomUniform" | "RandomUniformLike", "high") => 1.0,
        _ => return None,
    })
}

fn find_default_text(op_type: &str, opset: i64, name: &str) -> Option<&'static str> {
    Some(match (op_type, name) {
        ("Gelu" | "GeGLU", "approximate") => "none",
        ("ScatterElements" | "ScatterND", "reduction") => "none",
        ("NegativeLogLikelihoodLoss" | "SoftmaxCrossEntropyLoss", "reduction") => "mean",
        ("GRU" | "LSTM" | "RNN", "direction") => "forward",
        ("DepthToSpace" | "SpaceToDepth", "mode") => "DCR",
        ("Pad", "mode") => "constant",
        ("Resize" | "Upsample", "mode") => "nearest",
        ("Resize", "nearest_mode") => "round_prefer_floor",
        ("Resize", "keep_aspect_ratio_policy") => "stretch",
        ("Resize" | "RoiAlign", "coordinate_transformation_mode") => "half_pixel",
        ("RoiAlign", "mode") => "avg",
        ("GridSample", "mode") if opset < 20 => "bilinear",
        ("GridSample" | "TensorScatter", "mode") => "linear",
        ("GridSample", "padding_mode") => "zeros",
        ("Cast" | "CastLike", "round_mode") => "up",
        _ => return None,
    })
}
