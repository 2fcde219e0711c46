//! Which elements of a quantised tensor share a scale and a zero point.

use crate::base::error::{Result, ensure};
use crate::ops::context::OpContext;
use crate::tensor::{Array, Shape, TensorType};

pub enum Granularity {
    /// One parameter for the tensor, or one per index of an axis. In this shape they broadcast.
    Broadcast(Shape),
    /// One parameter per `block_size` indices of `axis`, and per index of the other axes.
    Blocked {
        input_shape: Shape,
        axis: usize,
        block_size: usize,
    },
}

impl Granularity {
    /// The inputs are the tensor, its scale and an optional zero point.
    pub fn from_context(context: &OpContext) -> Result<Self> {
        let input_shape = &context.get_input_type(0)?.shape;
        let scale_shape = &context.get_input_type(1)?.shape;
        if scale_shape.len() == 1 {
            context.check_scalar(2)?;
            return Ok(Self::Broadcast(Shape::default()));
        }
        context.check_shape(2, scale_shape)?;
        let axis = context.get_axis(1)?;
        let block_size = context.get_int("block_size")?.unwrap_or(0);
        ensure!(block_size >= 0, "block_size must not be negative");
        if block_size == 0 {
            context.check_shape(1, &[input_shape[axis]])?;
            let mut dims = vec![1; input_shape.rank() - axis];
            dims[0] = input_shape[axis];
            return Ok(Self::Broadcast(Shape::new(&dims)?));
        }
        let block_size = block_size as usize;
        let mut expected_dims = input_shape.to_vec();
        expected_dims[axis] = input_shape[axis].div_ceil(block_size);
        context.check_shape(1, &expected_dims)?;
        Ok(Self::Blocked {
            input_shape: input_shape.clone(),
            axis,
            block_size,
        })
    }

    /// Returns a scale or zero point, stored as `f32`, in a shape that broadcasts to the input's.
    pub fn expand_parameter(&self, parameter: &Array) -> Array {
        let dtype = parameter.ty.dtype;
        match *self {
            Self::Broadcast(ref shape) => {
                parameter.with_type(TensorType::new(dtype, shape.clone()))
            }
            Self::Blocked {
                ref input_shape,
                axis,
                block_size,
            } => {
                let row_length: usize = input_shape[axis + 1..].iter().product();
                let slab_length = parameter.ty.shape[axis] * row_length;
                let mut values = Vec::with_capacity(input_shape.len());
                for slab in parameter.values::<f32>().chunks(slab_length) {
                    for index in 0..input_shape[axis] {
                        values.extend_from_slice(
                            &slab[index / block_size * row_length..][..row_length],
                        );
                    }
                }
                Array::new(TensorType::new(dtype, input_shape.clone()), values)
            }
        }
    }
}
