"""Compares `stats`, `diff` and `export` with Python code whose arrays are already in memory."""

from functools import partial
from pathlib import Path

import numpy as np
import orjson
from safetensors.numpy import save_file

from common import (
    Workload,
    create_workload,
    format_milliseconds,
    measure_interleaved,
    print_row,
    run_in_temporary_directory,
)
from containers import encode_parameter, write_container

VALUE_COUNT = 128 << 20


def compute_numpy_stats(array: np.ndarray) -> dict[str, object]:
    """Computes what `stats` reports. `array` is finite, so NumPy needs no mask."""
    value_range = (float(array.min()), float(array.max()))
    return {
        "nan": np.isnan(array).sum(),
        "inf": np.isinf(array).sum(),
        "nonzero": np.count_nonzero(array),
        "mean": array.mean(dtype=np.float64),
        "std": array.std(dtype=np.float64),
        "histogram": np.histogram(array, 20, value_range),
    }


def print_comparison(label: str, seconds: float, baseline_seconds: float) -> None:
    ratio = baseline_seconds / seconds
    print_row(label, format_milliseconds(seconds), format_milliseconds(baseline_seconds), f"{ratio:.1f}×")


def compare_workloads(label: str, workload: Workload, baseline: Workload) -> None:
    print_comparison(label, *measure_interleaved(workload, baseline))


def benchmark_stats(directory: Path, values: np.ndarray) -> None:
    path = directory / "a.npy"
    for dtype_name, array in [
        ("F32", values),
        ("F16", values.astype(np.float16)),
        ("F64", values[: VALUE_COUNT // 2].astype(np.float64)),
        ("S32", (values * 1000).astype(np.int32)),
        ("S8", (values * 20).astype(np.int8)),
    ]:
        np.save(path, array)
        label = f"`stats`, {array.nbytes >> 20} MiB of {dtype_name}"
        compare_workloads(label, create_workload("stats", path, "--json"), partial(compute_numpy_stats, array))

    path = directory / "unaligned.bin"
    write_container(path, [encode_parameter("odd", values), encode_parameter("x", values[:1])])
    compare_workloads(
        "`stats`, F32 unaligned in a container", create_workload("stats", path), partial(compute_numpy_stats, values)
    )

    path = directory / "small.safetensors"
    small_tensors = {f"t{index}": values[index * 1000 :][:1000] for index in range(20_000)}
    save_file(small_tensors, path)
    compare_workloads(
        "`stats`, 20,000 tensors of 1,000 F32",
        create_workload("stats", path, "--json"),
        lambda: [compute_numpy_stats(array) for array in small_tensors.values()],
    )


def benchmark_diff(directory: Path, values: np.ndarray) -> None:
    close_values = values * np.float32(1.00001)
    np.save(directory / "a.npy", values)
    np.save(directory / "b.npy", close_values)
    compare_workloads(
        "`diff --rtol`, two files of 512 MiB",
        create_workload("diff", directory / "a.npy", directory / "b.npy", "--rtol", "1e-3"),
        lambda: np.allclose(values, close_values, rtol=1e-3),
    )


def benchmark_json_export(directory: Path, values: np.ndarray) -> None:
    np.save(directory / "a.npy", values)
    baseline_path = directory / "baseline.json"
    seconds, baseline_seconds = measure_interleaved(
        create_workload("export", directory / "a.npy", "-o", directory / "ipuscope.json", "--force"),
        lambda: baseline_path.write_bytes(orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)),
    )
    print_comparison("`export`, 4 million F32 as JSON", seconds, baseline_seconds)


def benchmark_column_major_slice(directory: Path, values: np.ndarray) -> None:
    path = directory / "fortran.npy"
    np.save(path, values.reshape(8192, -1).T)
    compare_workloads(
        "`show`, 4 rows of 512 MiB in Fortran order",
        create_workload("show", path, "--slice", ":4"),
        lambda: str(np.load(path)[:4]),
    )


def main(directory: Path) -> None:
    values = np.random.default_rng(0).standard_normal(VALUE_COUNT, dtype=np.float32)
    print_row("workload", "ipuscope", "baseline", "ratio")
    benchmark_stats(directory, values)
    benchmark_diff(directory, values)
    benchmark_json_export(directory, values[:4_000_000])
    benchmark_column_major_slice(directory, values)


if __name__ == "__main__":
    run_in_temporary_directory(main)
