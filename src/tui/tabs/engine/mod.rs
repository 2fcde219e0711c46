//! The Engine tab: the run's programs, feeds and steps, and the values that they produced.

mod backtrace_pane;
mod chart;
mod folding;
mod history_pane;
mod message;
mod operands;
mod query_panes;
mod sidebar;
mod step_list;
mod step_rows;
mod steps;
mod tab;
mod timeline;
mod weights;

pub use query_panes::QueryPanes;
pub use tab::EngineTab;
