//! The Streams tab: the prefix tree, and the path and the values of the selected row.

mod columns;
mod hops;
mod layout;
mod path_pane;
mod programs;
mod rows;
mod tab;
mod table;
mod tree_pane;
mod values;

pub use tab::StreamsTab;
