//! Copy loops for short rows and for transposed blocks.

/// The number of input rows that [`transpose_block`] reads together.
const BAND_HEIGHT: usize = 8;

/// Fills `output` with every `stride`-th value of `input`. A short row costs a few instructions,
/// unlike a call to `memcpy`.
#[inline(always)]
pub fn copy_row<T: Copy>(input: &[T], stride: usize, output: &mut [T]) {
    match (stride, output.len()) {
        (1, 8..) => copy_overlapping_blocks::<1, 8, T>(input, output),
        (1, 4..) => copy_overlapping_blocks::<1, 4, T>(input, output),
        (2, 8..) => copy_overlapping_blocks::<2, 8, T>(input, output),
        (2, 4..) => copy_overlapping_blocks::<2, 4, T>(input, output),
        _ => {
            for (index, element) in output.iter_mut().enumerate() {
                *element = input[index * stride];
            }
        }
    }
}

/// `output` has at least `LENGTH` elements. The last block overlaps the one before it.
#[inline(always)]
fn copy_overlapping_blocks<const STRIDE: usize, const LENGTH: usize, T: Copy>(
    input: &[T],
    output: &mut [T],
) {
    let last_start = output.len() - LENGTH;
    let mut start = 0;
    loop {
        let source = &input[start * STRIDE..][..(LENGTH - 1) * STRIDE + 1];
        let block: [T; LENGTH] = std::array::from_fn(|index| source[index * STRIDE]);
        output[start..][..LENGTH].copy_from_slice(&block);
        if start == last_start {
            return;
        }
        start = last_start.min(start + LENGTH);
    }
}

/// The size of an input block, and the distances between the rows of the input and of the output.
#[derive(Clone, Copy)]
pub struct Transposition {
    pub row_count: usize,
    pub column_count: usize,
    pub input_stride: usize,
    pub output_stride: usize,
}

/// Writes each column of `input` as a row of `output`.
#[inline(always)]
pub fn transpose_block<T: Copy>(input: &[T], output: &mut [T], layout: Transposition) {
    let Transposition {
        row_count,
        column_count,
        input_stride,
        output_stride,
    } = layout;
    if row_count < BAND_HEIGHT {
        for column in 0..column_count {
            let output_row = &mut output[column * output_stride..][..row_count];
            copy_row(&input[column..], input_stride, output_row);
        }
        return;
    }
    for row in (0..row_count).step_by(BAND_HEIGHT) {
        // The last band of rows overlaps the one before it.
        let row = row.min(row_count - BAND_HEIGHT);
        let band = &input[row * input_stride..][..(BAND_HEIGHT - 1) * input_stride + column_count];
        for column in 0..column_count {
            let mut values = [band[column]; BAND_HEIGHT];
            for (index, value) in values.iter_mut().enumerate() {
                // SAFETY: `band` ends with the last column of its last row.
                *value = unsafe { *band.get_unchecked(index * input_stride + column) };
            }
            output[column * output_stride + row..][..BAND_HEIGHT].copy_from_slice(&values);
        }
    }
}
