//! PopART's layout ops, which take as attributes what their ONNX counterparts take as inputs.

use crate::base::error::{Result, ensure};
use crate::ops::composite::context::{BodyContext, BuildBody};
use crate::ops::context::{Choice, require_attribute};
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::domain::Domain;
use crate::ops::gradient::expr::Expr;

pub const DEFINITIONS: &[OpDefinition] = &[
    define_composite("Reshape", build_reshape),
    define_composite("Slice", build_slice),
    define_composite("Reverse", build_reverse),
    define_composite("Subsample", build_subsample),
    define_composite("DepthToSpace", build_depth_to_space)
        .with_choices(&[Choice::new("mode", &["DCR", "CRD"])]),
];

const fn define_composite(op_type: &'static str, build: BuildBody) -> OpDefinition {
    OpDefinition::composite(op_type, OpCategory::Layout, build).in_domain(Domain::Graphcore)
}

fn build_reshape<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let dims = context.op.get_ints("shape")?.unwrap_or_default();
    let shape = context.arena.add_int_list(dims.to_vec());
    Ok(vec![context.get_input(0).apply_binary("Reshape", shape)])
}

fn build_slice<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let starts = require_attribute(context.op.get_ints("starts")?, "starts")?;
    let ends = require_attribute(context.op.get_ints("ends")?, "ends")?;
    let mut lists = vec![starts, ends];
    // The Builder writes an empty list for the default axes.
    lists.extend(context.op.get_ints("axes")?.filter(|axes| !axes.is_empty()));
    Ok(vec![apply_slice(context, &lists)])
}

fn build_reverse<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let axes = require_attribute(context.op.get_ints("dimensions")?, "dimensions")?;
    let starts = vec![-1; axes.len()];
    let ends = vec![i64::MIN; axes.len()];
    let steps = vec![-1; axes.len()];
    Ok(vec![apply_slice(context, &[&starts, &ends, axes, &steps])])
}

fn build_subsample<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let strides = require_attribute(context.op.get_ints("strides")?, "strides")?;
    let rank = context.op.get_input_type(0)?.shape.rank();
    ensure!(
        strides.len() == rank && strides.iter().all(|&stride| stride > 0),
        "strides is {strides:?}, and must have a positive value for each of the {rank} axes"
    );
    let starts = vec![0; rank];
    let ends = vec![i64::MAX; rank];
    let axes = Vec::from_iter(0..rank as i64);
    let lists: [&[i64]; 4] = [&starts, &ends, &axes, strides];
    Ok(vec![apply_slice(context, &lists)])
}

/// `lists` are the inputs of ONNX's Slice that follow the data.
fn apply_slice<'a>(context: &BodyContext<'a>, lists: &[&[i64]]) -> Expr<'a> {
    let inputs: Vec<Expr> = lists
        .iter()
        .map(|list| context.arena.add_int_list(list.to_vec()))
        .collect();
    context.get_input(0).apply("Slice", &inputs, &[])
}

fn build_depth_to_space<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let attributes = context.copy_attributes(&["blocksize", "mode"]);
    let input = context.get_input(0);
    Ok(vec![input.apply("DepthToSpace", &[], &attributes)])
}
