//! Boundary lengths, random inputs and readers that the property tests share.

use rand_mt::Mt64;

use crate::tensor::{Dtype, Element, Scalar, Shape, Tensor};

/// Both sides of the SIMD lane counts, the F16 batch and the block.
pub const BLOCK_LENGTHS: [usize; 21] = [
    1, 2, 3, 4, 5, 15, 16, 17, 31, 32, 33, 255, 256, 257, 1023, 1024, 1025, 2047, 2048, 2049, 3073,
];
/// A multiple of the length of every buffered read and of every load chunk.
pub const PARTITION_LENGTH: usize = 131_072;
pub const PARTITION_LENGTHS: [usize; 3] =
    [PARTITION_LENGTH - 1, PARTITION_LENGTH, PARTITION_LENGTH + 1];

pub fn list_dtypes() -> Vec<Dtype> {
    let names = "F64 F32 F16 BF16 S64 S32 S16 S8 U64 U32 U16 U8 BOOL F143:-2 F152 E4M3 E5M2";
    names.split(' ').map(|name| name.parse().unwrap()).collect()
}

/// Returns `short_lengths` for every dtype, and a partition boundary for one dtype of each size.
pub fn list_vector_cases(short_lengths: &[usize]) -> Vec<(Dtype, usize)> {
    let mut cases = vec![
        (Dtype::F64, PARTITION_LENGTH - 1),
        (Dtype::F32, PARTITION_LENGTH + 1),
        (Dtype::F16, PARTITION_LENGTH + 1),
        (Dtype::U8, PARTITION_LENGTH),
    ];
    for dtype in list_dtypes() {
        for &length in short_lengths {
            cases.push((dtype, length));
        }
    }
    cases
}

pub fn create_tensor(dtype: Dtype, values: &[Scalar]) -> Tensor {
    let mut bytes = vec![0; values.len() * dtype.size()];
    for (value, output) in values.iter().zip(bytes.chunks_mut(dtype.size())) {
        value.encode(dtype, output).unwrap();
    }
    Tensor::from_bytes(dtype, Shape::new_unchecked(&[values.len()]), bytes)
}

pub fn create_f64_tensor(values: &[f64]) -> Tensor {
    let words: Vec<[u8; 8]> = values.iter().map(|value| value.to_le_bytes()).collect();
    Tensor::from_bytes(
        Dtype::F64,
        Shape::new_unchecked(&[values.len()]),
        words.into_flattened(),
    )
}

/// Uses uniformly random bit patterns, so that floats span all magnitudes and include NaN.
pub fn create_random_tensor(random: &mut Mt64, dtype: Dtype, dims: &[usize]) -> Tensor {
    let shape = Shape::new_unchecked(dims);
    let mut bytes = vec![0; shape.len() * dtype.size()];
    random.fill_bytes(&mut bytes);
    if dtype == Dtype::Bool {
        for byte in &mut bytes {
            *byte &= 1;
        }
    }
    Tensor::from_bytes(dtype, shape, bytes)
}

pub fn sample_below(random: &mut Mt64, bound: usize) -> usize {
    (random.next_u64() % bound as u64) as usize
}

pub fn choose_item<T: Copy>(random: &mut Mt64, items: &[T]) -> T {
    items[sample_below(random, items.len())]
}

pub fn read_all_bytes(tensor: &Tensor) -> Vec<u8> {
    let mut bytes = vec![0; tensor.count_bytes() as usize];
    tensor.read_bytes(0, &mut bytes).unwrap();
    bytes
}

pub fn read_elements<T: Element>(tensor: &Tensor) -> Vec<T> {
    let mut values = vec![T::default(); tensor.len()];
    tensor
        .dtype
        .decode_values(&read_all_bytes(tensor), &mut values);
    values
}

pub fn read_scalars(tensor: &Tensor) -> Vec<Scalar> {
    if tensor.dtype.is_float() {
        return read_elements(tensor)
            .into_iter()
            .map(Scalar::Float)
            .collect();
    }
    let to_scalar = |value: i64| match tensor.dtype {
        Dtype::Bool => Scalar::Bool(value != 0),
        Dtype::U64 => Scalar::Int(value.cast_unsigned().into()),
        _ => Scalar::Int(value.into()),
    };
    read_elements(tensor).into_iter().map(to_scalar).collect()
}

pub fn read_finite_floats(tensor: &Tensor) -> Vec<f64> {
    let mut values: Vec<f64> = read_elements(tensor);
    values.retain(|value| value.is_finite());
    values
}

/// Whether both are the same number, or both NaN.
pub fn is_same_value(actual: Scalar, expected: Scalar) -> bool {
    actual == expected
        || (actual.to_f64().is_nan() && expected.to_f64().is_nan())
        || (actual.to_f64() == expected.to_f64() && actual.to_integer() == expected.to_integer())
}
