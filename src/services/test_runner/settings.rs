//! The settings of a runner that determine its plan and its engine.

use super::batch_layout::BatchLayout;
use crate::base::error::Result;
use crate::compiler::options::{PlacementOptions, PlanOptions, Training};
use crate::ops::F16Overflow;

#[derive(PartialEq)]
pub struct RunSettings {
    /// The tensors that return to the host.
    pub anchor_names: Vec<String>,
    pub pipeline: bool,
    pub training: Option<Training>,
    pub placement: PlacementOptions,
    pub layout: BatchLayout,
    pub f16_overflow: F16Overflow,
}

impl RunSettings {
    pub fn to_plan_options(&self) -> Result<PlanOptions> {
        let mut options = PlanOptions {
            anchors: self.anchor_names.clone(),
            pipeline: self.pipeline,
            training: self.training.clone(),
            ..PlanOptions::default()
        };
        options.apply_placement(self.placement)?;
        Ok(options)
    }
}
