//! The Tensors tab: a tree of names beside a table of statistics or the tensor viewer.

mod columns;
mod name_list;
mod rows;
mod tab;
mod table;
mod table_rows;
#[cfg(test)]
mod tests;

pub use tab::TensorsTab;
