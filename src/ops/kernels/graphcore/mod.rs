//! PopART's ops, of the domain `ai.graphcore`. Its losses and ShapedDropout are with their ONNX
//! counterparts, and a Call is inlined before any op is prepared.

pub mod all_reduce;
pub mod dynamic_slice;
pub mod elementwise;
pub mod group_norm;
pub mod init;
pub mod layout;
pub mod output_type;
pub mod print;
pub mod scatter_reduce;
pub mod variable_update;
