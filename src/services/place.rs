//! Places a model on IPUs, and writes it with the placement attributes.

use std::path::PathBuf;

use super::graph::add_placement_code;
use crate::base::error::{Context, Result};
use crate::compiler::dynamic_dims::build_graph;
use crate::compiler::options::{AutoPlacement, Loss, PlanOptions};
use crate::compiler::partition::assignment::copy_placement;
use crate::compiler::partition::search::{Placement, find_placement};
use crate::formats::onnx;
use crate::formats::output::OverwritePolicy;
use crate::ir::model::Model;
use crate::ir::op::IPU_ATTRIBUTE;
use crate::ops::{self, OpCategory};
use crate::workspace;

pub struct PlaceRequest {
    pub model_path: PathBuf,
    pub output_path: PathBuf,
    /// The sizes and the training for which the split is chosen. They are not written.
    pub plan_options: PlanOptions,
    pub placement: AutoPlacement,
    pub force: bool,
}

pub fn place_model(request: &PlaceRequest) -> Result<Placement> {
    let mut model = workspace::read_model(&request.model_path)?;
    let input_paths = model.external_files.iter().chain([&request.model_path]);
    let overwrite_policy = OverwritePolicy::new(request.force, input_paths.map(PathBuf::as_path));
    overwrite_policy.check_file(&request.output_path)?;
    let placement = choose_placement(&model, request)
        .map_err(add_placement_code)
        .with_path(&request.model_path)?;
    copy_placement(&placement.plan.graph, &mut model);
    onnx::save_model(&model, &request.output_path, &overwrite_policy)?;
    Ok(placement)
}

fn choose_placement(model: &Model, request: &PlaceRequest) -> Result<Placement> {
    let mut options = request.plan_options.clone();
    let graph = build_graph(model, &options.dims)?;
    let mut categories = graph.ops.iter().map(|op| ops::find_category(&op.node));
    let mut notes = Vec::new();
    let mut nodes = graph.ops.iter().map(|op| &op.node);
    if nodes.any(|node| node.find_attribute(IPU_ATTRIBUTE).is_some()) {
        notes.push("the model's own placement is replaced".into());
    }
    if let Some(training) = &mut options.training
        && training.loss.is_none()
        && training.input.is_none()
        && !categories.any(|category| category == Some(OpCategory::Loss))
    {
        training.loss = Some(Loss::Identity);
        notes.push("the model has no loss, so the estimate is for --loss identity".into());
    }
    let mut placement = find_placement(&graph, &options, 1, request.placement)?;
    placement.notes.extend(notes);
    placement.notes.extend_from_slice(&placement.plan.notes);
    Ok(placement)
}
