//! The Conv kernel: the weights times the patch matrix.

use super::convolution::{Convolution, get_bias_or_zero, scale_range};
use super::direct::{compute_directly, suits_direct_method};
use super::winograd::Winograd;
use crate::base::error::Result;
use crate::ops::primitives::chunk::{Epilogue, apply_epilogue};
use crate::ops::primitives::matrix::{Matrix, Product, RightOperand, compute_products};
use crate::ops::primitives::number::generate_rows;
use crate::ops::primitives::rearrange::{create_permuted_view, gather_strided};
use crate::tensor::{Array, allocate_buffer};

/// Smaller planes would waste SIMD lanes, so all images of a batch then form one product.
const MIN_SEPARATE_PLANE_LENGTH: usize = 256;

pub struct ForwardConvolution {
    convolution: Convolution,
    winograd: Option<Winograd>,
}

impl ForwardConvolution {
    pub fn new(convolution: Convolution) -> Self {
        Self {
            winograd: Winograd::try_new(&convolution),
            convolution,
        }
    }

    /// Whether a faster algorithm than the general product applies.
    pub fn is_specialized(&self) -> bool {
        self.winograd.is_some() || suits_direct_method(&self.convolution)
    }

    /// Returns the output in the order `[image, filter, position]`.
    pub fn compute_output(
        &self,
        input: &Array,
        weights: &Array,
        bias: Option<&Array>,
        epilogue: Option<Epilogue>,
    ) -> Result<Vec<f32>> {
        let convolution = &self.convolution;
        if convolution.channels_per_group == 0 {
            let mut output = broadcast_bias(convolution, bias);
            apply_epilogue(&mut output, epilogue);
            return Ok(output);
        }
        if suits_direct_method(convolution) {
            return compute_directly(convolution, input, weights, bias, epilogue);
        }
        if let Some(winograd) = &self.winograd
            && let Some(mut output) =
                winograd.compute_if_finite(convolution, input, weights, bias)?
        {
            apply_epilogue(&mut output, epilogue);
            return Ok(output);
        }
        multiply_patches(convolution, input, weights, bias, epilogue)
    }
}

fn broadcast_bias(convolution: &Convolution, bias: Option<&Array>) -> Vec<f32> {
    let filter_count = convolution.count_filters();
    generate_rows(
        filter_count * convolution.count_patch_columns(),
        convolution.output_plane_length,
        0,
        &|plane_index, plane| plane.fill(get_bias_or_zero(bias, plane_index % filter_count)),
    )
}

fn multiply_patches(
    convolution: &Convolution,
    input: &Array,
    weights: &Array,
    bias: Option<&Array>,
    epilogue: Option<Epilogue>,
) -> Result<Vec<f32>> {
    let &Convolution {
        batch_size,
        group_count,
        channels_per_group,
        output_plane_length: plane_length,
        ..
    } = convolution;
    let images_per_product = if plane_length < MIN_SEPARATE_PLANE_LENGTH {
        batch_size
    } else {
        1
    };
    let patches = convolution.get_patches()?;
    let phased_input = if patches.is_pointwise && images_per_product == 1 {
        None
    } else {
        Some(patches.split_phases(input)?)
    };
    let filter_count = convolution.count_filters();
    let mut output = allocate_buffer(filter_count * convolution.count_patch_columns());
    let product_count = batch_size / images_per_product * group_count;
    let product_epilogue = epilogue.filter(|_| images_per_product == 1);
    compute_products(
        &mut output,
        product_count,
        product_epilogue,
        &|product_index| {
            let group_index = product_index % group_count;
            let right = if let Some(phased_input) = &phased_input {
                let block_index = product_index / group_count;
                let columns = scale_range(
                    block_index..block_index + 1,
                    images_per_product * plane_length,
                );
                RightOperand::Gathered(patches.view_group(phased_input, group_index, columns))
            } else {
                let planes = &input.values()[product_index * channels_per_group * plane_length..];
                RightOperand::Strided(Matrix::new(planes, channels_per_group, plane_length))
            };
            Product {
                accumulator: convolution.get_group_bias(bias, group_index),
                left: convolution.get_group_weights(weights, group_index),
                right,
            }
        },
    );
    if images_per_product == 1 {
        return Ok(output);
    }
    let by_filter = Array::from_f32(&[filter_count, batch_size, plane_length], output)?;
    let by_image = create_permuted_view(&by_filter.ty.shape, &[1, 0, 2]);
    let mut output = gather_strided(by_filter.values(), &by_image);
    apply_epilogue(&mut output, epilogue);
    Ok(output)
}
