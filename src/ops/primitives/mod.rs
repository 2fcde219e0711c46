//! Numeric building blocks of the kernels. They know arrays, and nothing of nodes or attributes.

pub mod activation;
pub mod axis_blocks;
pub mod broadcast;
pub mod cache;
pub mod chunk;
pub mod convert;
pub mod copy;
pub mod lines;
pub mod matrix;
pub mod number;
pub mod partition;
pub mod rearrange;
pub mod reduction;
pub mod scratch;
pub mod sequence;
pub mod vector_math;
pub mod window;
