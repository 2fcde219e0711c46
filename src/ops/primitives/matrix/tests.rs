//! Compares products of every edge size and operand order with the sums that define them.

use rayon::ThreadPoolBuilder;

use super::multiply::PackingCache;
use super::view::{Accumulator, Matrix};
use crate::ops::tests::create_sine_array;
use crate::tensor::Array;

fn view_matrix(array: &Array, is_transposed: bool) -> Matrix<'_, f32> {
    let [row_count, column_count] = array.ty.shape[..] else {
        panic!("{} is not a matrix", array.ty);
    };
    if is_transposed {
        Matrix::new(array.values(), column_count, row_count).transpose()
    } else {
        Matrix::new(array.values(), row_count, column_count)
    }
}

fn assert_product_matches(output: &[f32], bias: &[f32], left: Matrix<f32>, right: Matrix<f32>) {
    assert_eq!(output.len(), left.row_count * right.column_count);
    for (index, &actual) in output.iter().enumerate() {
        let row = index / right.column_count;
        let column = index % right.column_count;
        let mut expected = f64::from(bias[column]);
        for position in 0..left.column_count {
            let term = left.get_element(row, position) * right.get_element(position, column);
            expected += f64::from(term);
        }
        let error = (f64::from(actual) - expected).abs();
        assert!(
            error < 1e-3,
            "[{row}, {column}] is {actual}, not {expected}"
        );
    }
}

#[test]
fn products_match_reference_sums_on_any_thread_count_packed_or_not() {
    let pools = [1, 2, 5].map(|count| ThreadPoolBuilder::new().num_threads(count).build().unwrap());
    let sizes = [
        [1, 1, 1],
        [1, 2100, 9],
        [1, 40, 600],
        [35, 33, 1],
        [2, 0, 70],
        [2, 1, 3],
        [3, 530, 17],
        [4, 9, 47],
        [5, 8, 64],
        [7, 270, 131],
        [101, 30, 49],
        [775, 3, 8],
    ];
    for [row_count, depth, column_count] in sizes {
        let left_array = create_sine_array(&[row_count, depth]);
        let right_array = create_sine_array(&[depth, column_count]);
        let bias = create_sine_array(&[column_count]);
        for transposed_flags in 0..4 {
            let left = view_matrix(&left_array, transposed_flags & 1 != 0);
            let right = view_matrix(&right_array, transposed_flags & 2 != 0);
            let accumulator = Accumulator::ColumnBias(bias.values());
            let cache = PackingCache::default();
            let outputs = pools.each_ref().map(|pool| {
                pool.install(|| {
                    cache.multiply_matrices(accumulator, left, right, &right_array, None)
                })
            });
            assert_product_matches(&outputs[0], bias.values(), left, right);
            assert!(outputs.iter().all(|output| *output == outputs[0]));
        }
    }
}
