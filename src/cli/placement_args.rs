//! The arguments that place a model, and those that describe the target.
//!
//! The structs have no doc comments, which clap would use as the help of each such command.

use clap::builder::RangedU64ValueParser;

use crate::base::error::Result;
use crate::compiler::ipu::target::Target;
use crate::compiler::options::{MAX_IPU_COUNT, MAX_PHASE_COUNT, PlacementOptions};

pub fn create_count_parser(max_count: usize) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=max_count as u64)
}

#[derive(clap::Args)]
pub struct PlacementArgs {
    /// Split the model over N IPUs as `place` does. With --phases: the 1 or 2 IPUs that take turns
    #[arg(long, value_name = "N", value_parser = create_count_parser(MAX_IPU_COUNT))]
    ipus: Option<usize>,
    /// Run in N execution phases, each with only its own weights on the IPU
    #[arg(long, value_name = "N", value_parser = create_count_parser(MAX_PHASE_COUNT))]
    #[arg(conflicts_with = "pipeline")]
    phases: Option<usize>,
}

impl PlacementArgs {
    pub fn to_options(&self, target: Target) -> PlacementOptions {
        PlacementOptions {
            ipu_count: self.ipus,
            phase_count: self.phases,
            target,
        }
    }
}

#[derive(clap::Args)]
pub struct TargetArgs {
    /// mk1, mk2, bow or c600, for the memory of an IPU [default: mk2]
    #[arg(long, value_name = "T")]
    target: Option<Target>,
    /// Override the target's tiles per IPU
    #[arg(long, value_name = "N")]
    tiles: Option<usize>,
    /// Override the target's bytes per tile
    #[arg(long, value_name = "N")]
    tile_bytes: Option<u64>,
}

impl TargetArgs {
    pub fn to_target(&self) -> Result<Target> {
        let base_target = self.target.unwrap_or_default();
        base_target.with_overrides(self.tiles, self.tile_bytes, None)
    }
}
