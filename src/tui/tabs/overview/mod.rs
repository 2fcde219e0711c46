//! The Overview tab: the flow of data through the bundle, its tensors, files and findings.

mod facts;
mod files;
mod findings;
mod flow;
mod health;
mod largest;
mod layout;
mod tab;
mod tensor_source;

pub use tab::OverviewTab;
