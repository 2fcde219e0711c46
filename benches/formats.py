"""Measures `ls` on 1 GiB of each format, which must take under 50 ms. Needs PyTorch and h5py."""

import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from safetensors.numpy import save_file

from common import create_workload, format_milliseconds, measure_interleaved, print_row, run_in_temporary_directory
from models import build_op_chain

TENSOR_COUNT = 256
TENSOR_SHAPE = (1024, 1024)

Arrays = dict[str, np.ndarray]


def write_torch(arrays: Arrays, path: Path, **options: object) -> None:
    torch.save({name: torch.tensor(array) for name, array in arrays.items()}, path, **options)


def write_hdf5(arrays: Arrays, path: Path, **options: object) -> None:
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file.create_dataset(f"{name}/vars/0", data=array, **options)


def write_keras(arrays: Arrays, path: Path) -> None:
    weights_path = path.with_name("model.weights.h5")
    write_hdf5(arrays, weights_path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.write(weights_path, weights_path.name)
    weights_path.unlink()


def write_onnx(arrays: Arrays, path: Path, **options: object) -> None:
    initializers = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
    onnx.save(helper.make_model(helper.make_graph([], "weights", [], [], initializers)), path, **options)


def write_tensor_proto(arrays: Arrays, path: Path) -> None:
    onnx.save_tensor(numpy_helper.from_array(np.stack(list(arrays.values()))), path)


WRITERS: dict[str, Callable[[Arrays, Path], None]] = {
    "zip.pt": write_torch,
    "legacy.pt": partial(write_torch, _use_new_zipfile_serialization=False),
    "contiguous.h5": write_hdf5,
    "chunked.h5": partial(write_hdf5, chunks=(128, 128)),
    "model.keras": write_keras,
    "inline.onnx": write_onnx,
    "external.onnx": partial(write_onnx, save_as_external_data=True, location="external.data"),
    "tensor.pb": write_tensor_proto,
    "model.safetensors": save_file,
    "arrays.npz": lambda arrays, path: np.savez(path, **arrays),
}


def measure_listing(label: str, path: Path) -> None:
    [seconds] = measure_interleaved(create_workload("ls", path))
    print_row(label, format_milliseconds(seconds))


def main(directory: Path) -> None:
    values = np.random.default_rng(0).standard_normal(TENSOR_SHAPE, dtype=np.float32)
    arrays = {f"layer{index}": values for index in range(TENSOR_COUNT)}
    print_row("`ls`", "time")
    for file_name, write_file in WRITERS.items():
        write_file(arrays, directory / file_name)
        measure_listing(f"`{file_name}`", directory / file_name)
        for path in directory.iterdir():
            path.unlink()
    measure_listing("a model of 50,000 nodes", build_op_chain(50_000).save_onnx(directory / "chain.onnx"))


if __name__ == "__main__":
    run_in_temporary_directory(main)
