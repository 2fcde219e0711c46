//! The debugger: one command layer under `ipuscope debug` and the Engine tab.
//!
//! [`Debugger`] holds the state of a debugging session, and [`command`] holds the commands that act
//! on it.

mod assertion;
pub mod backtrace;
mod breakpoint;
mod checkpoint_loader;
pub mod command;
pub mod coverage;
mod expression;
mod history;
pub mod nan;
pub mod nan_guard;
mod navigation;
mod outfeed_alignment;
pub mod reference;
mod replay;
pub mod report;
mod saved_results;
mod series;
mod session;
mod stop;
mod stop_conditions;
pub mod timeline;
pub mod value_history;
mod value_replay;

pub use breakpoint::Breakpoint;
pub use expression::complete_expression;
pub use session::Debugger;
pub use stop::StopReason;
