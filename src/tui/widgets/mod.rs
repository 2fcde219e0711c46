//! The parts that tabs share.

pub mod bar_chart;
pub mod engine_keys;
pub mod layout;
pub mod line_chart;
pub mod list;
pub mod padding;
pub mod pane;
pub mod spans;
pub mod stream_status;
pub mod tree;
pub mod value_overlay;
pub mod viewer;
