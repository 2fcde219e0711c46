//! Simulates a bundle's programs. `run`, `debug`, `test` and the Engine tab all call
//! [`Engine::step`].
//!
//! [`Engine`] holds what is constant during a run, and [`state::State`] holds what changes. The
//! engine's methods are spread over the files of this module by topic.

pub mod collectives;
pub mod compute;
pub mod destination;
pub mod device;
mod edit;
mod feeds;
pub mod inspect;
mod instance;
mod lookup;
pub mod manual_stepping;
mod memory;
mod notes;
mod outfeed_buffer;
pub mod overflow;
pub mod run;
pub mod save;
mod settings;
mod setup;
pub mod state;
mod step;
pub mod task_sequence;
mod trace;
pub mod training_role;
mod transfer;
mod validity;
mod values;
mod weights;

pub use instance::Engine;
pub use settings::EngineSettings;
pub use setup::SetupStep;
pub use weights::WeightNorms;
