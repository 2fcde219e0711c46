//! What gradient rules are written with. The rules themselves are beside their kernels.

pub mod context;
pub mod expr;
pub mod rules;
pub mod writer;
