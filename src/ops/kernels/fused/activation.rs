//! The Gelu variants.

use crate::base::error::Result;
use crate::ir::model::Attribute;
use crate::ops::composite::context::BodyContext;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::domain::Domain;
use crate::ops::gradient::expr::Expr;

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::composite("Gelu", OpCategory::Elementwise, build_exact_gelu)
        .in_domain(Domain::Microsoft),
    OpDefinition::composite("BiasGelu", OpCategory::Elementwise, build_exact_gelu)
        .in_domain(Domain::Microsoft),
    OpDefinition::composite("FastGelu", OpCategory::Elementwise, build_fast_gelu)
        .in_domain(Domain::Microsoft),
    OpDefinition::composite("QuickGelu", OpCategory::Elementwise, build_quick_gelu)
        .in_domain(Domain::Microsoft),
];

fn build_exact_gelu<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let biased = context.add_optional_input(context.get_input(0), 1);
    Ok(vec![biased.apply_unary("Gelu")])
}

fn build_fast_gelu<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let biased = context.add_optional_input(context.get_input(0), 1);
    let attributes = [("approximate", Attribute::Text("tanh".into()))];
    Ok(vec![biased.apply("Gelu", &[], &attributes)])
}

fn build_quick_gelu<'a>(context: &BodyContext<'a>) -> Result<Vec<Expr<'a>>> {
    let alpha = context.op.get_float_or("alpha", 1.702)?;
    let attributes = [("alpha", Attribute::Float(alpha as f32))];
    Ok(vec![context.get_input(0).apply("Swish", &[], &attributes)])
}
