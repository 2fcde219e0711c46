"""Writes SDK containers and bundles of any size."""

import json
import struct
from collections.abc import Iterable
from pathlib import Path

import numpy as np

DTYPE_CODES = {"float32": 0, "float16": 1, "int32": 2}
PARAMETER_ROLE = 1
INFEED_ROLE = 5
FEED_KIND = 0
TENSOR_KIND = 1
EXECUTABLE_KIND = 2
METADATA_KIND = 3


def encode_integers(*integers: int) -> bytes:
    return struct.pack(f"<{len(integers)}q", *integers)


def encode_string(text: str) -> bytes:
    return encode_integers(len(text.encode())) + text.encode()


def encode_object(kind: int, name: str, payload: bytes) -> bytes:
    return encode_integers(kind) + encode_string(name) + encode_integers(len(payload)) + payload


def encode_tensor_header(name: str, dtype: np.dtype, shape: tuple[int, ...], role: int) -> bytes:
    fields = encode_integers(DTYPE_CODES[dtype.name], len(shape), *shape, 0, role)
    return encode_string(name) + encode_string("") + fields


def encode_parameter(name: str, array: np.ndarray) -> bytes:
    header = encode_tensor_header(name, array.dtype, array.shape, PARAMETER_ROLE)
    return encode_object(TENSOR_KIND, name, header + array.tobytes())


def encode_infeed(name: str, array: np.ndarray) -> bytes:
    """Encodes a feed with one element per index of the first axis of `array`."""
    header = encode_tensor_header(name, array.dtype, array.shape[1:], INFEED_ROLE)
    return encode_object(FEED_KIND, name, header + encode_integers(len(array)) + array.tobytes())


def write_container(path: Path, objects: Iterable[bytes]) -> None:
    with path.open("wb") as file:
        file.write(encode_string("v4.0"))
        file.writelines(objects)


def describe_stream(name: str, handle: str, role: str, length: int) -> dict[str, object]:
    return {"name": name, "handle": handle, "type": role, "shape": {"data_type": "F32", "shape": [length]}}


def write_bundle(
    directory: Path, parameter_count: int, parameter_length: int = 4, feed_length: int = 7, name_suffix: str = ""
) -> Path:
    """Writes a TensorFlow-style bundle with one infeed. With `name_suffix`, no weight matches its stream."""
    names = [f"model/block_{index // 8}/dense_{index % 8}/kernel" for index in range(parameter_count)]
    inputs = [describe_stream(name, f"{index}.0", "parameter", parameter_length) for index, name in enumerate(names)]
    metadata = {
        "config": {"num_ipus": 1, "replication_count": 1, "random_number_seed_handle": "__seed_stream"},
        "inputs": inputs,
        "infeeds": [{"name": "data", "streams": [describe_stream("data.0", "infeed_data.0", "infeed", 4)]}],
    }
    metadata_object = encode_object(METADATA_KIND, "p", encode_string(json.dumps(metadata)))
    executable_object = encode_object(EXECUTABLE_KIND, "p", bytes(64))
    weight = np.arange(parameter_length, dtype=np.float32)
    directory.mkdir()
    write_container(directory / "program.ipu_bin", [metadata_object, executable_object])
    write_container(directory / "weights.bin", (encode_parameter(name + name_suffix, weight) for name in names))
    write_container(directory / "data.bin", [encode_infeed("data.0", np.ones((feed_length, 4), np.float32))])
    return directory
