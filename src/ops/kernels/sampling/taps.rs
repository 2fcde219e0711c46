//! The weighted pixels of which an interpolated value is the sum.

use crate::base::error::Result;
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::Contributor;
use crate::ops::primitives::number::Number;
use crate::ops::primitives::rearrange::permute_axes;
use crate::ops::shapes::create_tensor_type;
use crate::tensor::Array;

/// A pixel, by its index along an axis or in a plane, and its weight.
#[derive(Clone, Copy)]
pub struct Tap {
    pub index: usize,
    pub weight: f64,
}

impl Tap {
    /// The tap of a coordinate that is NaN.
    pub const UNDEFINED: Self = Self {
        index: 0,
        weight: f64::NAN,
    };

    /// Combines this tap with one along the next axis, whose length is `axis_length`.
    pub fn append_axis(self, inner: Self, axis_length: usize) -> Self {
        Self {
            index: self.index * axis_length + inner.index,
            weight: self.weight * inner.weight,
        }
    }

    /// Combines each channel of `output` with the weighted pixel of the channels-last `image`.
    pub fn fold_into<T: Number>(self, image: &[T], output: &mut [T], combine: impl Fn(T, T) -> T) {
        let pixel = &image[self.index * output.len()..][..output.len()];
        let weight = T::from_f64(self.weight);
        for (result, &value) in output.iter_mut().zip(pixel) {
            *result = combine(*result, value.mul(weight));
        }
    }

    /// Returns the term of this tap in the plane `plane_index` of input 0.
    pub fn to_contributor(self, context: &ElementContext, plane_index: usize) -> Contributor {
        let plane_length: usize = context.get_input_shape(0)[2..].iter().product();
        let element = context.get_element(0, plane_index * plane_length + self.index);
        element.scale_term(self.weight)
    }
}

/// Transposes `[N, C, ...]` to `[N, pixels, C]`, in which a tap reads consecutive values.
pub fn move_channels_last(images: &Array) -> Result<Array> {
    let shape = &images.ty.shape;
    let dims = [shape[0], shape[1], shape[2..].iter().product()];
    let planes = images.with_type(create_tensor_type(images.ty.dtype, &dims)?);
    Ok(permute_axes(&planes, &[0, 2, 1]))
}

/// The inverse of [`move_channels_last`], except that the pixels stay on one axis.
pub fn move_channels_first(pixels: &Array) -> Array {
    permute_axes(pixels, &[0, 2, 1])
}
