//! The one declaration of an op: its name, attributes, kernel and gradient.

use std::ops::{Range, RangeInclusive};

use super::composite::context::BuildBody;
use super::context::{Choice, OpContext};
use super::contribution::context::ContributorRule;
use super::domain::{Domain, NEWEST_OPSET, OLDEST_OPSET};
use super::flops::{self, FlopRule};
use super::gradient::context::{BuildGradients, GradientRule};
use super::kernel::Kernel;
use crate::base::error::Result;

/// The kind of computation that an op performs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OpCategory {
    /// Each output element depends only on the broadcast inputs at the same coordinates.
    Elementwise,
    /// Moves elements to positions that depend only on shapes.
    Layout,
    /// Moves elements to positions that depend on data.
    Indexing,
    /// Creates a tensor from attributes, shapes or scalars.
    Generator,
    /// A matrix product or a convolution.
    Product,
    Pooling,
    Normalization,
    Reduction,
    Recurrent,
    ControlFlow,
    Loss,
    /// The backward kernel of another op.
    Gradient,
    /// A sum across batches or replicas.
    Collective,
}

/// How an op computes its outputs.
#[derive(Clone, Copy)]
pub enum Implementation {
    /// Checks the inputs, infers the output types and returns the kernel.
    Kernel(fn(&OpContext) -> Result<Kernel>),
    /// A graph of other ops, which gives the op its gradient and its backtraces.
    Composite(BuildBody),
}

impl OpCategory {
    /// Returns the rule of the ops of this category that declare none.
    const fn get_default_flop_rule(self) -> FlopRule {
        match self {
            Self::Layout | Self::Indexing | Self::Generator => flops::count_no_flops,
            Self::Elementwise | Self::Gradient | Self::Collective => flops::count_one_per_output,
            Self::Normalization | Self::Reduction | Self::Loss => flops::count_one_per_input,
            Self::Pooling => flops::count_pooling_flops,
            Self::Recurrent => flops::count_recurrent_flops,
            Self::Product | Self::ControlFlow => |_| None,
        }
    }
}

/// An op. Start from [`OpDefinition::new`], and add what differs from the defaults.
pub struct OpDefinition {
    pub domain: Domain,
    pub op_type: &'static str,
    /// The supported versions of the default operator set. Other domains ignore it.
    pub opsets: RangeInclusive<i64>,
    pub category: OpCategory,
    pub choices: &'static [Choice],
    /// The inputs whose values determine the output types. Preparation is deferred until they are
    /// known.
    pub constant_inputs: &'static [usize],
    /// The inputs that may be a sequence or an empty optional.
    pub container_inputs: Range<usize>,
    /// Rejects unsupported attributes. Its context has no inputs.
    pub validate_attributes: fn(&OpContext) -> Result<()>,
    pub implementation: Implementation,
    pub gradient: Option<GradientRule>,
    /// For `backtrace`. `None` selects the rule of the category.
    pub contributor_rule: Option<ContributorRule>,
    /// By default that of the category. A product or a control flow op must declare its own.
    pub flop_rule: FlopRule,
}

impl OpDefinition {
    /// An op of the default ONNX domain, without a gradient.
    pub const fn new(
        op_type: &'static str,
        category: OpCategory,
        prepare: fn(&OpContext) -> Result<Kernel>,
    ) -> Self {
        Self::from_implementation(op_type, category, Implementation::Kernel(prepare))
    }

    /// An op of the default ONNX domain whose body is a graph of other ops.
    pub const fn composite(op_type: &'static str, category: OpCategory, build: BuildBody) -> Self {
        Self::from_implementation(op_type, category, Implementation::Composite(build))
    }

    const fn from_implementation(
        op_type: &'static str,
        category: OpCategory,
        implementation: Implementation,
    ) -> Self {
        Self {
            domain: Domain::Onnx,
            op_type,
            opsets: OLDEST_OPSET..=NEWEST_OPSET,
            category,
            choices: &[],
            constant_inputs: &[],
            container_inputs: 0..0,
            validate_attributes: |_| Ok(()),
            implementation,
            gradient: None,
            contributor_rule: None,
            flop_rule: category.get_default_flop_rule(),
        }
    }

    pub const fn in_domain(self, domain: Domain) -> Self {
        Self { domain, ..self }
    }

    /// Sets the oldest opset in which the op has the meaning that is implemented.
    pub const fn since_opset(self, opset: i64) -> Self {
        Self {
            opsets: opset..=NEWEST_OPSET,
            ..self
        }
    }

    pub const fn with_choices(self, choices: &'static [Choice]) -> Self {
        Self { choices, ..self }
    }

    pub const fn with_constant_inputs(self, constant_inputs: &'static [usize]) -> Self {
        Self {
            constant_inputs,
            ..self
        }
    }

    pub const fn with_container_inputs(self, container_inputs: Range<usize>) -> Self {
        Self {
            container_inputs,
            ..self
        }
    }

    pub const fn with_validation(self, validate_attributes: fn(&OpContext) -> Result<()>) -> Self {
        Self {
            validate_attributes,
            ..self
        }
    }

    pub const fn with_contributor_rule(self, rule: ContributorRule) -> Self {
        Self {
            contributor_rule: Some(rule),
            ..self
        }
    }

    pub const fn with_flop_rule(self, flop_rule: FlopRule) -> Self {
        Self { flop_rule, ..self }
    }

    /// `build` returns a gradient for each input in `inputs`, from the gradient of the first
    /// output.
    pub const fn with_gradient(self, inputs: Range<usize>, build: BuildGradients) -> Self {
        Self {
            gradient: Some(GradientRule {
                inputs,
                build,
                reads_all_outputs: false,
            }),
            ..self
        }
    }

    /// As [`Self::with_gradient`], for a rule that reads the gradients of all outputs.
    pub const fn with_multi_output_gradient(
        self,
        inputs: Range<usize>,
        build: BuildGradients,
    ) -> Self {
        Self {
            gradient: Some(GradientRule {
                inputs,
                build,
                reads_all_outputs: true,
            }),
            ..self
        }
    }
}
