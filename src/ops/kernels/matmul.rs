//! MatMul and Gemm.

use crate::base::error::{Result, ensure, unsupported};
use crate::ir::model::Attribute;
use crate::ops::context::OpContext;
use crate::ops::contribution::context::ElementContext;
use crate::ops::contribution::contributor::{Contributor, select_dominant};
use crate::ops::definition::{OpCategory, OpDefinition};
use crate::ops::flops::{count_gemm_flops, count_matmul_flops};
use crate::ops::gradient::context::GradientContext;
use crate::ops::gradient::expr::Expr;
use crate::ops::kernel::{Kernel, KernelArgs};
use crate::ops::primitives::broadcast::{map_array, zip_arrays};
use crate::ops::primitives::matrix::{
    Accumulator, Matrix, MatrixBatch, PackingCache, ProductSize, multiply_batches,
};
use crate::ops::primitives::number::Number;
use crate::ops::primitives::rearrange::permute_axes;
use crate::ops::shapes::create_tensor_type;
use crate::tensor::{Array, Shape, dispatch_dtype};

pub const DEFINITIONS: &[OpDefinition] = &[
    OpDefinition::new("MatMul", OpCategory::Product, prepare_matmul)
        .with_contributor_rule(trace_matmul)
        .with_flop_rule(count_matmul_flops)
        .with_gradient(0..2, differentiate_matmul),
    OpDefinition::new("Gemm", OpCategory::Product, prepare_gemm)
        .with_contributor_rule(trace_gemm)
        .with_flop_rule(count_gemm_flops)
        .with_gradient(0..3, differentiate_gemm),
];

/// The operands of a MatMul, as batches of matrices.
struct MatMulShapes {
    left_batch: Shape,
    right_batch: Shape,
    size: ProductSize,
}

impl MatMulShapes {
    /// A vector is a single row on the left, and a single column on the right.
    fn new(left: &Shape, right: &Shape) -> Result<Self> {
        let left_batch_rank = left.rank().saturating_sub(2);
        let right_batch_rank = right.rank().saturating_sub(2);
        ensure!(
            left.rank() > 0 && left.last() == right.get(right_batch_rank),
            "the shapes {left} and {right} cannot be multiplied"
        );
        Ok(Self {
            left_batch: Shape::new_unchecked(&left[..left_batch_rank]),
            right_batch: Shape::new_unchecked(&right[..right_batch_rank]),
            size: ProductSize {
                row_count: if left.rank() > 1 {
                    left[left_batch_rank]
                } else {
                    1
                },
                depth: right[right_batch_rank],
                column_count: if right.rank() > 1 {
                    right[right_batch_rank + 1]
                } else {
                    1
                },
            },
        })
    }
}

fn prepare_matmul(context: &OpContext) -> Result<Kernel> {
    let dtype = context.get_common_dtype(0..2)?;
    let left_shape = &context.get_input_type(0)?.shape;
    let right_shape = &context.get_input_type(1)?.shape;
    let shapes = MatMulShapes::new(left_shape, right_shape)?;
    let mut output_dims = shapes
        .left_batch
        .broadcast_with(&shapes.right_batch)?
        .to_vec();
    if left_shape.rank() > 1 {
        output_dims.push(shapes.size.row_count);
    }
    if right_shape.rank() > 1 {
        output_dims.push(shapes.size.column_count);
    }
    let cache = PackingCache::default();
    Ok(Kernel::new(
        create_tensor_type(dtype, &output_dims)?,
        move |args| dispatch_dtype!(dtype, T => compute_matmul::<T>(&shapes, &cache, args)),
    )
    .with_epilogue_support(true))
}

fn compute_matmul<T: Number>(
    shapes: &MatMulShapes,
    cache: &PackingCache,
    args: &KernelArgs,
) -> Result<Array> {
    let left_values = args[0].values::<T>();
    let right_values = args[1].values::<T>();
    let product = if shapes.right_batch.len() == 1 {
        // All left matrices have the same right operand, so they are multiplied as one.
        let ProductSize {
            row_count,
            depth,
            column_count,
        } = shapes.size;
        let left = Matrix::new(left_values, shapes.left_batch.len() * row_count, depth);
        let right = Matrix::new(right_values, depth, column_count);
        cache.multiply_matrices(Accumulator::Zero, left, right, &args[1], args.epilogue)
    } else {
        let left = MatrixBatch {
            values: left_values,
            batch_shape: &shapes.left_batch,
        };
        let right = MatrixBatch {
            values: right_values,
            batch_shape: &shapes.right_batch,
        };
        multiply_batches(left, right, shapes.size, args.epilogue)?
    };
    args.create_output(product)
}

fn differentiate_matmul<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let left_shape = context.get_input_shape(0)?;
    let right_shape = context.get_input_shape(1)?;
    let MatMulShapes {
        left_batch,
        right_batch,
        size,
    } = MatMulShapes::new(left_shape, right_shape)?;
    let ProductSize {
        row_count,
        depth,
        column_count,
    } = size;
    let right_dims = [&right_batch[..], &[depth, column_count]].concat();
    let right = context.get_input(1).reshape(&right_dims);

    let gradients = if right_batch.rank() == 0 {
        let total_row_count = left_batch.len() * row_count;
        let left = context.get_input(0).reshape(&[total_row_count, depth]);
        let output_gradient = context
            .get_output_gradient()
            .reshape(&[total_row_count, column_count]);
        differentiate_product(
            context,
            GemmOperand::new(left),
            GemmOperand::new(right),
            output_gradient,
            1.0,
        )
    } else {
        let dtype = context.forward.get_input_type(0)?.dtype;
        let left_dims = [&left_batch[..], &[row_count, depth]].concat();
        let left = context.get_input(0).reshape(&left_dims);
        let output_batch = left_batch.broadcast_with(&right_batch)?;
        let output_dims = [&output_batch[..], &[row_count, column_count]].concat();
        let output_gradient = context.get_output_gradient().reshape(&output_dims);
        let transposed_left = left.transpose(&create_transpose_permutation(left_dims.len()));
        let transposed_right = right.transpose(&create_transpose_permutation(right_dims.len()));
        let left_gradient = output_gradient.apply_binary("MatMul", transposed_right);
        let right_gradient = transposed_left.apply_binary("MatMul", output_gradient);
        ProductGradients {
            left: left_gradient.fit_to_type(&create_tensor_type(dtype, &left_dims)?),
            right: right_gradient.fit_to_type(&create_tensor_type(dtype, &right_dims)?),
        }
    };
    Ok(vec![
        gradients.left.reshape(left_shape),
        gradients.right.reshape(right_shape),
    ])
}

/// Creates the permutation that swaps the last two of `rank` axes.
fn create_transpose_permutation(rank: usize) -> Vec<usize> {
    let mut permutation: Vec<usize> = (0..rank).collect();
    permutation.swap(rank - 2, rank - 1);
    permutation
}

/// Computes `alpha * left * right + beta * addend`.
struct Gemm {
    size: ProductSize,
    alpha: f64,
    beta: f64,
    transposes_left: bool,
    transposes_right: bool,
    /// Whether the addend is one unscaled row, which the multiplication adds as its bias.
    has_fused_bias: bool,
    cache: PackingCache,
}

fn prepare_gemm(context: &OpContext) -> Result<Kernel> {
    let dtype = context.get_common_dtype(0..3)?;
    let left_shape = &context.get_input_type(0)?.shape;
    let right_shape = &context.get_input_type(1)?.shape;
    let left_rank = left_shape.rank();
    let alpha = context.get_float_or("alpha", 1.0)?;
    let beta = context.get_float_or("beta", 1.0)?;
    let transposes_left = context.get_bool_or("transA", false)? && left_rank > 1;
    let transposes_right = context.get_bool_or("transB", false)?;
    let has_valid_left_rank = left_rank == 2 || (context.opset >= 29 && left_rank > 0);
    ensure!(
        has_valid_left_rank && right_shape.rank() == 2,
        "{left_shape} and {right_shape} must be matrices"
    );
    ensure!(
        dtype.is_float() || (alpha.fract() == 0.0 && beta.fract() == 0.0),
        "alpha and beta must be integers for inputs of dtype {dtype}"
    );

    let mut left_dims = left_shape.to_vec();
    if transposes_left {
        left_dims.swap(left_rank - 2, left_rank - 1);
    }
    let row_dims = &left_dims[..left_rank - 1];
    let depth = right_shape[usize::from(transposes_right)];
    let column_count = right_shape[usize::from(!transposes_right)];
    ensure!(
        left_dims[left_rank - 1] == depth,
        "the shapes {left_shape} and {right_shape} cannot be multiplied"
    );
    let output_type = create_tensor_type(dtype, &[row_dims, &[column_count]].concat())?;
    context.check_broadcast(2, &output_type.shape)?;

    let is_addend_row = context.get_optional_type(2).is_some_and(|addend| {
        addend.shape.len() == column_count && addend.shape.last() == Some(&column_count)
    });
    let gemm = Gemm {
        size: ProductSize {
            row_count: row_dims.iter().product(),
            depth,
            column_count,
        },
        alpha,
        beta,
        transposes_left,
        transposes_right,
        has_fused_bias: is_addend_row && alpha == 1.0 && beta == 1.0,
        cache: PackingCache::default(),
    };
    let is_product_final =
        alpha == 1.0 && (gemm.has_fused_bias || context.get_optional_type(2).is_none());
    let kernel = Kernel::new(
        output_type,
        move |args| dispatch_dtype!(dtype, T => gemm.compute_output::<T>(args)),
    );
    Ok(kernel.with_epilogue_support(is_product_final))
}

impl Gemm {
    fn compute_output<T: Number>(&self, args: &KernelArgs) -> Result<Array> {
        let product = args.create_output(self.multiply_operands::<T>(args))?;
        let alpha = T::from_f64(self.alpha);
        let beta = T::from_f64(self.beta);
        if let Some(addend) = args.get(2)
            && !self.has_fused_bias
            && beta != T::ZERO
        {
            zip_arrays(&product, addend, |x: T, c| x.mul(alpha).add(c.mul(beta)))
        } else if alpha == T::ONE {
            Ok(product)
        } else {
            Ok(map_array(&product, |x: T| x.mul(alpha)))
        }
    }

    fn multiply_operands<T: Number>(&self, args: &KernelArgs) -> Vec<T> {
        let ProductSize {
            row_count,
            depth,
            column_count,
        } = self.size;
        let left_rank = args[0].ty.shape.rank();
        let permuted_left;
        let left = if !self.transposes_left {
            Matrix::new(args[0].values(), row_count, depth)
        } else if left_rank == 2 {
            Matrix::new(args[0].values(), depth, row_count).transpose()
        } else {
            // The rows of several transposed matrices have no constant stride, so they are copied.
            permuted_left = permute_axes(&args[0], &create_transpose_permutation(left_rank));
            Matrix::new(permuted_left.values(), row_count, depth)
        };
        let right = if self.transposes_right {
            Matrix::new(args[1].values(), column_count, depth).transpose()
        } else {
            Matrix::new(args[1].values(), depth, column_count)
        };
        let accumulator = if self.has_fused_bias {
            Accumulator::ColumnBias(args[2].values())
        } else {
            Accumulator::Zero
        };
        self.cache
            .multiply_matrices(accumulator, left, right, &args[1], args.epilogue)
    }
}

fn differentiate_gemm<'a>(context: &GradientContext<'a>) -> Result<Vec<Expr<'a>>> {
    let left_rank = context.get_input_shape(0)?.rank();
    if left_rank != 2 {
        return Err(unsupported!(
            "the gradient requires input 0 to have rank 2, not {left_rank}"
        ));
    }
    let forward = &context.forward;
    let left = GemmOperand {
        matrix: context.get_input(0),
        is_transposed: forward.get_bool_or("transA", false)?,
    };
    let right = GemmOperand {
        matrix: context.get_input(1),
        is_transposed: forward.get_bool_or("transB", false)?,
    };
    let alpha = forward.get_float_or("alpha", 1.0)?;
    let beta = forward.get_float_or("beta", 1.0)?;
    let output_gradient = context.get_output_gradient();
    let gradients = differentiate_product(context, left, right, output_gradient, alpha);
    let addend_gradient = if beta == 1.0 {
        output_gradient
    } else {
        output_gradient * beta
    };
    Ok(vec![gradients.left, gradients.right, addend_gradient])
}

/// An input of a Gemm, and the value of its attribute `transA` or `transB`.
#[derive(Clone, Copy)]
struct GemmOperand<'a> {
    matrix: Expr<'a>,
    is_transposed: bool,
}

impl<'a> GemmOperand<'a> {
    fn new(matrix: Expr<'a>) -> Self {
        Self {
            matrix,
            is_transposed: false,
        }
    }

    fn transpose(self) -> Self {
        Self {
            is_transposed: !self.is_transposed,
            ..self
        }
    }
}

struct ProductGradients<'a> {
    left: Expr<'a>,
    right: Expr<'a>,
}

/// Returns the gradients of `alpha * left * right`, each in the layout of its stored matrix.
fn differentiate_product<'a>(
    context: &GradientContext<'a>,
    left: GemmOperand<'a>,
    right: GemmOperand<'a>,
    output_gradient: Expr<'a>,
    alpha: f64,
) -> ProductGradients<'a> {
    let gradient = GemmOperand::new(output_gradient);
    ProductGradients {
        left: if left.is_transposed {
            add_gemm(context, right, gradient.transpose(), alpha)
        } else {
            add_gemm(context, gradient, right.transpose(), alpha)
        },
        right: if right.is_transposed {
            add_gemm(context, gradient.transpose(), left, alpha)
        } else {
            add_gemm(context, left.transpose(), gradient, alpha)
        },
    }
}

fn add_gemm<'a>(
    context: &GradientContext<'a>,
    left: GemmOperand<'a>,
    right: GemmOperand<'a>,
    alpha: f64,
) -> Expr<'a> {
    let attributes = [
        ("transA", Attribute::Int(left.is_transposed.into())),
        ("transB", Attribute::Int(right.is_transposed.into())),
        ("alpha", Attribute::Float(alpha as f32)),
    ];
    context
        .arena
        .add_op("Gemm", &[left.matrix, right.matrix], &attributes)
}

fn trace_matmul(context: &ElementContext) -> Result<Option<Contributor>> {
    let shapes = MatMulShapes::new(context.get_input_shape(0), context.get_input_shape(1))?;
    let ProductSize {
        row_count,
        depth,
        column_count,
    } = shapes.size;
    let column = context.element_index % column_count;
    let row = context.element_index / column_count % row_count;
    let batch_index = context.element_index / column_count / row_count;
    let batch_shape = shapes.left_batch.broadcast_with(&shapes.right_batch)?;
    let left_matrix = shapes
        .left_batch
        .find_broadcast_source(&batch_shape, batch_index);
    let right_matrix = shapes
        .right_batch
        .find_broadcast_source(&batch_shape, batch_index);
    Ok(select_dominant((0..depth).map(|position| {
        let left_index = (left_matrix * row_count + row) * depth + position;
        let right_index = (right_matrix * depth + position) * column_count + column;
        context
            .get_element(0, left_index)
            .multiply_by(context.get_element(1, right_index))
    })))
}

fn trace_gemm(context: &ElementContext) -> Result<Option<Contributor>> {
    let left_shape = context.get_input_shape(0);
    let right_shape = context.get_input_shape(1);
    let transposes_left = context.op.get_bool_or("transA", false)? && left_shape.rank() > 1;
    let transposes_right = context.op.get_bool_or("transB", false)?;
    let alpha = context.op.get_float_or("alpha", 1.0)?;
    let beta = context.op.get_float_or("beta", 1.0)?;
    let output_coordinates = context.get_output_coordinates();
    let last_axis = output_coordinates.len() - 1;
    let products = (0..right_shape[usize::from(transposes_right)]).map(|position| {
        let mut left_coordinates = output_coordinates.clone();
        left_coordinates[last_axis] = position;
        if transposes_left {
            left_coordinates.swap(last_axis - 1, last_axis);
        }
        let mut right_coordinates = [position, output_coordinates[last_axis]];
        if transposes_right {
            right_coordinates.reverse();
        }
        let left = context.get_element(0, left_shape.compute_flat_index(&left_coordinates));
        let right = context.get_element(1, right_shape.compute_flat_index(&right_coordinates));
        left.multiply_by(right).scale_term(alpha)
    });
    let addend = context.find_broadcast_element(2).filter(|_| beta != 0.0);
    let scaled_addend = addend.map(|addend| addend.scale_term(beta));
    Ok(select_dominant(products.chain(scaled_addend)))
}
