//! The activation functions that the attributes of a recurrent op select.

use crate::base::error::{Result, unsupported};
use crate::base::text::quote;
use crate::ops::context::OpContext;
use crate::ops::primitives::activation::{
    apply_sigmoid, apply_tanh, compute_elu, compute_hard_sigmoid, compute_leaky_relu,
    compute_softplus, compute_softsign, compute_thresholded_relu,
};
use crate::ops::primitives::number::Number;

#[derive(Clone, Copy)]
pub enum Activation {
    Sigmoid,
    Tanh,
    Relu,
    Softsign,
    Softplus,
    LeakyRelu { alpha: f64 },
    ThresholdedRelu { alpha: f64 },
    Elu { alpha: f64 },
    Affine { alpha: f64, beta: f64 },
    ScaledTanh { alpha: f64, beta: f64 },
    HardSigmoid { alpha: f64, beta: f64 },
}

impl Activation {
    pub fn apply<T: Number>(self, values: &mut [T]) {
        match self {
            Self::Sigmoid => apply_sigmoid(values),
            Self::Tanh => apply_tanh(values),
            Self::Relu => map_in_place(values, |x| x.max_or_nan(0.0)),
            Self::Softsign => map_in_place(values, compute_softsign),
            Self::Softplus => map_in_place(values, compute_softplus),
            Self::LeakyRelu { alpha } => map_in_place(values, |x| compute_leaky_relu(x, alpha)),
            Self::ThresholdedRelu { alpha } => {
                map_in_place(values, |x| compute_thresholded_relu(x, alpha))
            }
            Self::Elu { alpha } => map_in_place(values, |x| compute_elu(x, alpha)),
            Self::Affine { alpha, beta } => map_in_place(values, |x| alpha * x + beta),
            Self::ScaledTanh { alpha, beta } => map_in_place(values, |x| alpha * (beta * x).tanh()),
            Self::HardSigmoid { alpha, beta } => {
                map_in_place(values, |x| compute_hard_sigmoid(x, alpha, beta))
            }
        }
    }
}

fn map_in_place<T: Number>(values: &mut [T], function: impl Fn(f64) -> f64) {
    for value in values {
        *value = T::from_f64(function(value.to_f64()));
    }
}

/// The unused values of `activation_alpha` or `activation_beta`.
/// Only an activation that has the parameter consumes a value.
struct ParameterQueue<'a>(std::slice::Iter<'a, f32>);

impl<'a> ParameterQueue<'a> {
    fn from_attribute(context: &OpContext<'a>, name: &str) -> Result<Self> {
        Ok(Self(context.get_floats(name)?.unwrap_or_default().iter()))
    }

    fn pop_or(&mut self, default: f32) -> f64 {
        self.0.next().copied().unwrap_or(default).into()
    }
}

/// Reads the attribute `activations`. The result is empty if the attribute is absent.
pub fn read_activations(context: &OpContext) -> Result<Vec<Activation>> {
    let mut alphas = ParameterQueue::from_attribute(context, "activation_alpha")?;
    let mut betas = ParameterQueue::from_attribute(context, "activation_beta")?;
    let mut activations = Vec::new();
    for name in context.get_strings("activations")?.unwrap_or_default() {
        let activation = match name.to_lowercase().as_str() {
            "sigmoid" => Activation::Sigmoid,
            "tanh" => Activation::Tanh,
            "relu" => Activation::Relu,
            "softsign" => Activation::Softsign,
            "softplus" => Activation::Softplus,
            "leakyrelu" => Activation::LeakyRelu {
                alpha: alphas.pop_or(0.01),
            },
            "thresholdedrelu" => Activation::ThresholdedRelu {
                alpha: alphas.pop_or(1.0),
            },
            "elu" => Activation::Elu {
                alpha: alphas.pop_or(1.0),
            },
            "affine" => Activation::Affine {
                alpha: alphas.pop_or(1.0),
                beta: betas.pop_or(0.0),
            },
            "scaledtanh" => Activation::ScaledTanh {
                alpha: alphas.pop_or(1.0),
                beta: betas.pop_or(1.0),
            },
            "hardsigmoid" => Activation::HardSigmoid {
                alpha: alphas.pop_or(0.2),
                beta: betas.pop_or(0.5),
            },
            _ => {
                return Err(unsupported!(
                    "the activation {} is not supported",
                    quote(name)
                ));
            }
        };
        activations.push(activation);
    }
    Ok(activations)
}
