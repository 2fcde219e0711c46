//! The recurrent ops: LSTM, GRU and RNN.

mod activation;
mod cell;
mod definitions;
mod layer;

pub use definitions::DEFINITIONS;
