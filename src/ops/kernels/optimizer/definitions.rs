//! The table of the optimizer ops.

use super::{adam, descent, scaling, state};
use crate::base::error::Result;
use crate::ops::context::OpContext;
use crate::ops::contribution::context::ContributorRule;
use crate::ops::contribution::rules::trace_first_input;
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::domain::Domain;
use crate::ops::kernel::Kernel;

pub const DEFINITIONS: &[OpDefinition] = &[
    define_op("SgdUpdate", descent::prepare_sgd, descent::trace_update),
    define_op("LambUpdate", descent::prepare_lamb, descent::trace_update),
    define_op("AdamUpdate", adam::prepare_update, adam::trace_update),
    define_op(
        "AdamDirection",
        adam::prepare_direction,
        adam::trace_direction,
    ),
    define_op(
        "MovingAverageUpdate",
        state::prepare_moving_average,
        state::trace_moving_average,
    ),
    define_op(
        "WeightedSum",
        state::prepare_weighted_sum,
        state::trace_weighted_terms,
    ),
    define_op("Increment", state::prepare_increment, trace_first_input),
    define_op(
        "ScaleGradient",
        scaling::prepare_scale_gradient,
        scaling::trace_scale_gradient,
    ),
    OpDefinition::new("L2Norm", OpCategory::Reduction, scaling::prepare_l2_norm)
        .with_contributor_rule(scaling::trace_l2_norm)
        .in_domain(Domain::Internal),
];

const fn define_op(
    op_type: &'static str,
    prepare: fn(&OpContext) -> Result<Kernel>,
    contributor_rule: ContributorRule,
) -> OpDefinition {
    OpDefinition::new(op_type, OpCategory::Elementwise, prepare)
        .with_contributor_rule(contributor_rule)
        .in_domain(Domain::Internal)
}
