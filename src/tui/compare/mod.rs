//! The screen of `compare --ui`.

mod analysis;
mod chart;
mod op_table;
mod summary;
mod tensor_panes;
mod view;

pub use view::CompareView;
