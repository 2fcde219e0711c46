//! The fused ops of the `com.microsoft` domain, which onnxruntime's optimisers write.

pub mod activation;
pub mod attention;
pub mod normalization;
pub mod product;
