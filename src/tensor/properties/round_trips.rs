//! Round trips through arrays and through every file format.

use std::path::Path;

use rand_mt::Mt64;

use super::support::*;
use crate::base::text;
use crate::formats::output::OverwritePolicy;
use crate::formats::{self, NamedTensor, Object};
use crate::tensor::storage::InputFile;
use crate::tensor::{Dtype, Tensor};

#[track_caller]
fn assert_same_values(actual: &Tensor, expected: &Tensor, context: &str) {
    assert_eq!(actual.shape, expected.shape, "{context}");
    if actual.dtype == expected.dtype && read_all_bytes(actual) == read_all_bytes(expected) {
        return;
    }
    let mut pairs = read_scalars(actual).into_iter().zip(read_scalars(expected));
    let mismatch_index = pairs.position(|(actual, expected)| !is_same_value(actual, expected));
    assert_eq!(mismatch_index, None, "{context}: {}", expected.get_type());
}

#[test]
fn loading_preserves_every_value() {
    let mut random = Mt64::new(6);
    for (dtype, length) in list_vector_cases(&[1, 33, 255, 256, 257, 1025]) {
        // Arrays do not support the upper half of the range of U64.
        if dtype != Dtype::U64 {
            let source = create_random_tensor(&mut random, dtype, &[length]);
            assert_same_values(&source.load_array().unwrap().to_tensor(), &source, "load");
        }
    }
}

/// Writes `expected` to a new file in `directory`, and checks the tensor that is read back.
fn assert_round_trip(expected: &Tensor, directory: &Path, extension: &str) {
    let dims = text::join(expected.shape.iter(), "x");
    let path = directory.join(format!("{}-{dims}.{extension}", expected.dtype));
    let objects = vec![Object::Tensor(NamedTensor::new("tensor", expected.clone()))];
    formats::export::export_objects(objects, &path, &OverwritePolicy::default()).unwrap();
    let contents = formats::read_file(&InputFile::open(&path).unwrap());
    let [Object::Tensor(actual)] = &contents.objects[..] else {
        panic!(
            "{extension}, {}: {:?}",
            expected.get_type(),
            contents.failure
        );
    };
    assert_same_values(&actual.tensor, expected, extension);
}

#[test]
fn every_writer_preserves_every_value() {
    let mut random = Mt64::new(7);
    let directory = tempfile::tempdir().unwrap();
    let mut shapes = vec![
        vec![],
        vec![3, 0],
        vec![3, 2731],
        vec![1025, 2, 8],
        vec![8193, 1],
    ];
    // The JSON writer's batch, block and chunk, and the copy buffer.
    for boundary in [16, 1024, 8192, 32_768] {
        shapes.extend([vec![boundary - 1], vec![boundary], vec![boundary + 1]]);
    }
    for extension in ["json", "npy", "npz", "safetensors", "bin"] {
        let mut other_dtypes = vec![Dtype::F16, Dtype::S32, Dtype::BF16, Dtype::U8];
        if extension != "bin" {
            other_dtypes.extend([Dtype::F64, Dtype::S64, Dtype::U64, Dtype::Bool]);
        }
        for (dims, &other_dtype) in shapes.iter().zip(other_dtypes.iter().cycle()) {
            for dtype in [Dtype::F32, other_dtype] {
                let tensor = create_random_tensor(&mut random, dtype, dims);
                assert_round_trip(&tensor, directory.path(), extension);
            }
        }
    }
}

#[test]
fn the_json_writer_preserves_values_across_parallel_batches() {
    let mut random = Mt64::new(8);
    let directory = tempfile::tempdir().unwrap();
    let boundary = 8 * 8192 * rayon::current_num_threads().min(4);
    let cases = [
        (Dtype::U8, boundary - 1),
        (Dtype::U8, boundary),
        (Dtype::F32, boundary + 1),
    ];
    for (dtype, length) in cases {
        let tensor = create_random_tensor(&mut random, dtype, &[length]);
        assert_round_trip(&tensor, directory.path(), "json");
    }
}
