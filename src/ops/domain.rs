//! The operator sets that are supported.

pub const OLDEST_OPSET: i64 = 6;
/// The newest version of the default operator set whose ops are implemented.
pub const NEWEST_OPSET: i64 = 29;

/// The namespace of an op type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Domain {
    Onnx,
    /// PopART's ops.
    Graphcore,
    /// onnxruntime's fused ops.
    Microsoft,
    /// The ops that only training adds.
    Internal,
}

impl Domain {
    /// The name in a node's `domain` field.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Onnx => "",
            Self::Graphcore => "ai.graphcore",
            Self::Microsoft => "com.microsoft",
            Self::Internal => "ipuscope",
        }
    }
}
