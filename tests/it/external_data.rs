//! Tests that every external data file of an ONNX model is a protected input.

use crate::support::TestDirectory;

fn encode_varint(mut value: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

pub fn encode_integer(field_number: usize, value: usize) -> Vec<u8> {
    [encode_varint(field_number << 3), encode_varint(value)].concat()
}

pub fn encode_bytes(field_number: usize, bytes: &[u8]) -> Vec<u8> {
    let tag = encode_varint(field_number << 3 | 2);
    [tag, encode_varint(bytes.len()), bytes.to_vec()].concat()
}

/// Encodes an F32 scalar in `data.bin`, nested in the fields `path`, outermost first.
fn encode_external_tensor(path: &[usize]) -> Vec<u8> {
    let location = [encode_bytes(1, b"location"), encode_bytes(2, b"data.bin")].concat();
    let mut message = [
        encode_integer(2, 1),
        encode_bytes(13, &location),
        encode_integer(14, 1),
    ]
    .concat();
    for &field_number in path.iter().rev() {
        message = encode_bytes(field_number, &message);
    }
    message
}

/// Appends the fields to a model that has one initializer, and exports it over `data.bin`.
fn assert_data_file_is_protected(model_fields: &[u8], graph_fields: &[u8]) {
    let weight = [
        encode_integer(2, 1),
        encode_bytes(8, b"weight"),
        encode_bytes(9, &[0; 4]),
    ]
    .concat();
    let graph = [&encode_bytes(5, &weight), graph_fields].concat();
    let model = [
        encode_bytes(7, &graph),
        encode_bytes(8, &encode_integer(2, 13)),
        model_fields.to_vec(),
    ];
    let directory = TestDirectory::new();
    directory.write_file("model.onnx", model.concat());
    directory.write_file("data.bin", [1; 4]);
    let output = directory.run_command("export model.onnx --tensor weight -o data.bin --force");
    assert!(output.stderr.contains("is an input"), "{}", output.stderr);
    assert_eq!(directory.read_file("data.bin"), [1; 4]);
}

#[test]
fn data_of_a_local_function_is_protected() {
    // functions.node.attribute.t
    assert_data_file_is_protected(&encode_external_tensor(&[25, 7, 5, 5]), &[]);
}

#[test]
fn data_of_a_sparse_tensor_is_protected() {
    // sparse_initializer.values
    assert_data_file_is_protected(&[], &encode_external_tensor(&[15, 1]));
    // node.attribute.sparse_tensor.values
    assert_data_file_is_protected(&[], &encode_external_tensor(&[1, 5, 22, 1]));
}
