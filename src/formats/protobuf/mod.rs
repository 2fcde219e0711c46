//! Protocol Buffers messages without a schema, whose large fields stay in their file.

mod builder;
mod encoded;
mod message;
mod wire;

pub use builder::MessageBuilder;
pub use encoded::EncodedBytes;
pub use message::Message;
pub use wire::{NumberEncoding, NumberRun};
