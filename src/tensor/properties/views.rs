//! Transposes, slices and byte swaps.

use rand_mt::Mt64;

use super::support::*;
use crate::tensor::{AxisSlice, Dtype, Selection, Shape, Tensor};

/// Checks one read of all of `view`, a buffered copy, and reads of random ranges.
#[track_caller]
fn assert_view_bytes(random: &mut Mt64, view: &Tensor, expected: &[u8]) {
    let ty = view.get_type();
    assert!(read_all_bytes(view) == expected, "whole read of {ty}");
    let mut copy = Vec::new();
    view.write_to(&mut copy).unwrap();
    assert!(copy == expected, "buffered copy of {ty}");
    let value_size = view.dtype.size();
    for _ in 0..3 {
        let start_index = sample_below(random, view.len() + 1);
        let length = sample_below(random, (view.len() - start_index).min(3000) + 1);
        let actual = read_all_bytes(&view.view_range(start_index, Shape::new_unchecked(&[length])));
        let expected = &expected[start_index * value_size..][..length * value_size];
        assert!(
            actual == expected,
            "{length} values from {start_index} of {ty}"
        );
    }
}

/// Returns the bytes of `source` at each sum of one offset per axis, in row-major order.
fn gather_bytes(source: &Tensor, offsets_by_axis: &[Vec<usize>]) -> Vec<u8> {
    let mut indices = vec![0];
    for offsets in offsets_by_axis {
        for outer_index in std::mem::take(&mut indices) {
            indices.extend(offsets.iter().map(|offset| outer_index + offset));
        }
    }
    let value_size = source.dtype.size();
    let bytes = read_all_bytes(source);
    let mut output = Vec::new();
    for index in indices {
        output.extend_from_slice(&bytes[index * value_size..][..value_size]);
    }
    output
}

/// Returns shapes on both sides of the tile boundaries.
fn list_transposed_shapes() -> Vec<Vec<usize>> {
    let mut shapes = vec![
        vec![1025, 1025],
        vec![33, 32, 33],
        vec![2, 513, 2, 3],
        vec![3; 8],
    ];
    for length in [1023, 1024, 1025, 2047, 2048, 2049] {
        shapes.extend([
            vec![3, length],
            vec![length, 3],
            vec![1, length],
            vec![length, 1],
            vec![2, 3, length],
            vec![2, length, 3],
            vec![length, 2, 3],
            vec![2, length, 1],
        ]);
    }
    for length in [341, 342, 343, 511, 512, 513] {
        shapes.extend([vec![2, length, 2], vec![3, length, 3], vec![5, length, 2]]);
    }
    shapes
}

#[test]
fn column_major_views_match_a_naive_transpose() {
    let mut random = Mt64::new(1);
    let dtypes = [Dtype::U8, Dtype::F32, Dtype::F16, Dtype::F64, Dtype::S16];
    for (dims, &dtype) in list_transposed_shapes().iter().zip(dtypes.iter().cycle()) {
        let source = create_random_tensor(&mut random, dtype, dims);
        let mut offsets_by_axis = Vec::new();
        for (axis, &dim) in dims.iter().enumerate() {
            let stride: usize = dims[..axis].iter().product();
            offsets_by_axis.push((0..dim).map(|index| index * stride).collect());
        }
        let expected = gather_bytes(&source, &offsets_by_axis);
        assert_view_bytes(&mut random, &source.view_as_column_major(), &expected);
    }
}

fn sample_slice_bound(random: &mut Mt64, axis_length: usize) -> Option<i64> {
    let bound = sample_below(random, 2 * axis_length + 1) as i64 - axis_length as i64;
    choose_item(random, &[Some(bound), None, None])
}

fn sample_axis_slice(random: &mut Mt64, axis_length: usize) -> AxisSlice {
    let start = sample_slice_bound(random, axis_length);
    let stop = sample_slice_bound(random, axis_length);
    let step = choose_item(random, &[1, 1, 1, 1, -1, 2, -2, 3, 255, 256, 257, -256]);
    AxisSlice::from_python_slice(axis_length, start, stop, step)
}

#[test]
fn slices_match_naive_indexing() {
    let mut random = Mt64::new(2);
    let shapes: [&[usize]; 8] = [
        &[40_000],
        &[70, 255],
        &[70, 256],
        &[70, 257],
        &[9, 1025],
        &[1025, 9],
        &[5, 129, 33],
        &[3, 1, 4, 257],
    ];
    for dims in shapes {
        for dtype in [Dtype::U8, Dtype::F32, Dtype::S64] {
            let source = create_random_tensor(&mut random, dtype, dims);
            for _ in 0..12 {
                let mut slices = Vec::new();
                let mut offsets_by_axis = Vec::new();
                for (axis, &dim) in dims.iter().enumerate() {
                    let slice = sample_axis_slice(&mut random, dim);
                    let stride: usize = dims[axis + 1..].iter().product();
                    let indices = (0..slice.len as isize)
                        .map(|position| slice.start.strict_add_signed(position * slice.step));
                    offsets_by_axis.push(indices.map(|index| index * stride).collect());
                    slices.push(slice);
                }
                let expected = gather_bytes(&source, &offsets_by_axis);
                assert_view_bytes(
                    &mut random,
                    &source.slice(&Selection::from_axis_slices(slices)),
                    &expected,
                );
            }
        }
    }
}

/// Returns a view of `stored` whose axes are stored in the order `stored_axes`, and its strides.
fn view_permuted(stored: &Tensor, dims: &[usize], stored_axes: [usize; 3]) -> (Tensor, [u64; 3]) {
    let mut strides = [0; 3];
    let mut stride = 1;
    for axis in stored_axes.into_iter().rev() {
        strides[axis] = stride;
        stride *= dims[axis] as u64;
    }
    let view = stored.view_with_strides(0, Shape::new_unchecked(dims), &strides);
    (view.unwrap(), strides)
}

#[test]
fn slices_of_permuted_views_match_naive_indexing() {
    let mut random = Mt64::new(4);
    for dims in [[5, 129, 33], [300, 1, 40], [7, 7, 7]] {
        for stored_axes in [[2, 1, 0], [1, 2, 0], [0, 2, 1], [1, 0, 2]] {
            let dtype = choose_item(&mut random, &[Dtype::U8, Dtype::F32, Dtype::S64]);
            let stored = create_random_tensor(&mut random, dtype, &dims);
            for _ in 0..25 {
                let (view, strides) = view_permuted(&stored, &dims, stored_axes);
                let mut slices = Vec::new();
                let mut offsets_by_axis = Vec::new();
                for (dim, stride) in dims.into_iter().zip(strides) {
                    let slice = sample_axis_slice(&mut random, dim);
                    let indices = (0..slice.len as isize)
                        .map(|position| slice.start.strict_add_signed(position * slice.step));
                    offsets_by_axis.push(indices.map(|index| index * stride as usize).collect());
                    slices.push(slice);
                }
                let expected = gather_bytes(&stored, &offsets_by_axis);
                let slice = view.slice(&Selection::from_axis_slices(slices));
                if let Some(last_index) = slice.len().checked_sub(1) {
                    let last = slice.view_range(last_index, Shape::default());
                    assert_eq!(read_all_bytes(&last), expected[last_index * dtype.size()..]);
                }
                assert_view_bytes(&mut random, &slice, &expected);
            }
        }
    }
}

#[test]
fn a_small_slice_of_a_column_major_view_reads_only_its_values() {
    // Only the first 4 columns have data, so transposing the whole tensor would fail.
    let bytes = (0..1200).map(|index| (index % 251) as u8).collect();
    let stored = Tensor::from_bytes(Dtype::U8, Shape::new_unchecked(&[300, 400]), bytes);
    let view = stored.view_as_column_major();
    let slice = view.slice(&Selection::parse("1:3, :4", &view.shape).unwrap());
    assert_eq!(read_all_bytes(&slice), [1, 50, 99, 148, 2, 51, 100, 149]);
    assert_eq!(view.read_scalar(2 * 400 + 3).unwrap().to_f64(), 149.0);
    assert!(view.read_bytes(0, &mut [0; 2]).is_err());
}

#[test]
fn big_endian_views_reverse_each_value() {
    let mut random = Mt64::new(3);
    for (dtype, length) in list_vector_cases(&BLOCK_LENGTHS) {
        let source = create_random_tensor(&mut random, dtype, &[length]);
        let mut expected = read_all_bytes(&source);
        for word in expected.chunks_mut(dtype.size()) {
            word.reverse();
        }
        assert_view_bytes(&mut random, &source.view_as_big_endian(), &expected);
    }
}
