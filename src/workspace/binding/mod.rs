//! Binds a model's tensors to a bundle's streams: by `--bind`, then by name, then in order where
//! that is unambiguous.

mod bind;
mod binder;
mod bound_model;
mod positional;
mod training_streams;
mod type_rules;
mod unbound_weights;

pub use bind::bind_model;
pub use bound_model::BoundModel;
pub use training_streams::list_unbound_state;
