//! The debugger's expressions, which compute as NumPy does.
//!
//! `parser` turns text into the nodes of `syntax`, with every name resolved. `evaluation` reads the
//! tensors from a state, and applies `operations` and `reductions`, which call the op kernels.

mod assignment;
mod completion;
mod condition;
mod evaluation;
mod names;
mod operands;
mod operations;
mod parser;
mod promotion;
mod reductions;
mod scalar;
mod syntax;

pub use assignment::Assignment;
pub use completion::complete_expression;
pub use condition::{Condition, ConditionHit};
pub use evaluation::{Scope, find_completed_batch};
pub use names::{BACKQUOTE, QUOTES, strip_quotes};
pub use operands::Operand;
pub use scalar::{ScalarUse, is_true};
pub use syntax::{Expression, Reduction};
