//! The graph transformations that make a plan. `sequence` lists them in order.

pub(super) mod backward;
pub mod context;
mod copy_insertion;
mod dropout;
pub mod loss;
pub mod loss_inputs;
mod optimizer;
pub mod optimizer_state;
pub mod option_checks;
mod phases;
mod placement;
mod popart_checks;
mod results;
mod running_statistics;
pub mod sequence;
mod training;
mod update_rules;
mod variable_updates;
mod weight_selection;
