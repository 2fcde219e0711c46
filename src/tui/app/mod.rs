//! The UI's top level: its state, the handling of input and messages, and the frame around a tab.

mod dispatch;
mod effects;
mod finder_host;
mod footer;
mod frame;
mod header;
mod help;
mod help_layout;
mod input;
mod message;
mod reload;
mod startup;
mod startup_queue;
mod state;

pub use message::Message;
pub use startup_queue::StartupCommand;
pub use state::App;
