//! Runs two models in lockstep on the same inputs, and measures the error of each op.

mod absorption;
mod analysis;
mod comparer;
mod correspondence;
mod description;
mod f16_range;
mod index_bounds;
mod inputs;
mod lockstep;
mod loss_scaling;
mod measurement;
mod options;
mod program;
mod reference;
mod report;
mod stepped_run;
mod stored_tensors;
mod subset_search;
mod suggestion;
mod tensor_dump;
mod tensor_pair;

pub use comparer::Comparer;
pub use description::{format_cosine, format_error};
pub use loss_scaling::LossScaling;
pub use options::{CompareOptions, SideOptions};
pub use report::{CompareReport, OpRow, OutputRow, Unmatched};
pub use suggestion::Suggestion;
pub use tensor_pair::TensorPair;
