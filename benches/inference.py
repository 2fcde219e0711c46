"""Compares inference with onnxruntime's, on all cores, for the models that `export_models.py` writes.

Usage: inference.py MODEL_DIRECTORY [NAME…]
"""

import json
import math
import os
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime as ort

from common import (
    BINARY,
    create_run_pair,
    create_workload,
    format_milliseconds,
    measure_interleaved,
    print_row,
    run_in_temporary_directory,
    run_ipuscope,
)

THREAD_COUNT = len(os.sched_getaffinity(0))
# The approximate duration of one round of one workload.
ROUND_SECONDS = 1.0
# Fewer iterations would be lost in the variation of the start-up time.
MIN_ITERATION_COUNT = 15
ROUND_COUNT = 5


def read_profile(model: Path, input_path: Path) -> dict:
    command = [BINARY, "profile", model, input_path, "--json"]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def run_session(session: ort.InferenceSession, inputs: dict[str, np.ndarray], iteration_count: int) -> None:
    for _ in range(iteration_count):
        session.run(None, inputs)


def compare_model(directory: Path, model: Path) -> float:
    """Prints one row, and returns the throughput as a share of onnxruntime's."""
    input_path = model.with_suffix(".npz")
    half_model = directory / f"{model.stem}-f16.onnx"
    run_ipuscope("export", model, "-o", half_model, "--precision", "f16")
    profile = read_profile(model, input_path)
    iteration_count = max(MIN_ITERATION_COUNT, math.ceil(ROUND_SECONDS / profile["total"]["seconds"]))
    options = ort.SessionOptions()
    options.intra_op_num_threads = THREAD_COUNT
    session = ort.InferenceSession(model, options)
    script = directory / "ops"
    script.write_text("op\n" * len(profile["ops"]))

    short, long, short_half, long_half, plain, stepped, baseline = measure_interleaved(
        *create_run_pair(model, input_path, iteration_count=iteration_count),
        *create_run_pair(half_model, input_path, iteration_count=iteration_count),
        create_workload("run", model, input_path),
        create_workload("debug", model, input_path, "--script", script, "--json"),
        partial(run_session, session, dict(np.load(input_path)), iteration_count),
        round_count=ROUND_COUNT,
    )
    seconds = (long - short) / iteration_count
    baseline_seconds = baseline / iteration_count
    print_row(
        model.stem,
        format_milliseconds(seconds),
        format_milliseconds(baseline_seconds),
        f"{baseline_seconds / seconds:.2f}",
        f"{profile['total']['flops'] / seconds / 1e9:.0f}",
        format_milliseconds((long_half - short_half) / iteration_count),
        f"{stepped / plain:.2f}×",
    )
    return baseline_seconds / seconds


def main(directory: Path) -> None:
    model_directory = Path(sys.argv[1])
    models = [model_directory / f"{name}.onnx" for name in sys.argv[2:]] or sorted(model_directory.glob("*.onnx"))
    print_row("model", "per batch", "onnxruntime", "throughput", "GFLOP/s", "in F16", "first batch, op by op")
    shares = [compare_model(directory, model) for model in models]
    print_row("geometric mean", "", "", f"{statistics.geometric_mean(shares):.2f}", "", "", "")


if __name__ == "__main__":
    run_in_temporary_directory(main)
