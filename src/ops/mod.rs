//! The ops: their definitions, type inference, execution and gradient rules.

pub mod composite;
pub mod context;
pub mod contribution;
pub mod cost;
pub mod definition;
pub mod domain;
pub mod execution_context;
pub mod executor;
pub mod flops;
mod fusion;
pub mod gradient;
pub mod inference;
pub mod kernel;
mod kernels;
pub mod overflow;
pub mod preparation;
pub mod primitives;
pub mod printout;
#[cfg(test)]
mod reference_tests;
pub mod registry;
pub mod shapes;
#[cfg(test)]
pub mod tests;

pub use composite::expansion::infer_and_expand;
pub use definition::OpCategory;
pub use domain::Domain;
pub use execution_context::{ExecutionContext, SubgraphStep};
pub use executor::{ExecutionPlan, Retention, ValueStore, evaluate_op};
pub use inference::{append_op, infer_types};
pub use kernels::dropout::{SEED_INPUT, SEED_KEY_ATTRIBUTE, is_random_in_training};
pub use kernels::graphcore::all_reduce::ReplicaReduction;
pub use kernels::graphcore::variable_update::is_variable_update;
pub use kernels::norm::{get_batch_norm_momentum, uses_batch_statistics};
pub use overflow::F16Overflow;
pub use registry::{Registry, find_category};
