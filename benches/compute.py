"""Compares the engine with onnxruntime, on all cores. MiniLM is downloaded from Hugging Face."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort
from huggingface_hub import hf_hub_download

from common import (
    compile_with_random_data,
    create_run_pair,
    create_workload,
    format_milliseconds,
    measure_interleaved,
    print_row,
    run_in_temporary_directory,
    run_ipuscope,
)
from models import build_mlp, build_residual_network

THREAD_COUNT = len(os.sched_getaffinity(0))
FIRST_RESULT_SCRIPT = f"""
import sys, numpy, onnxruntime as ort
options = ort.SessionOptions()
options.intra_op_num_threads = {THREAD_COUNT}
ort.InferenceSession(sys.argv[1], options).run(None, dict(numpy.load(sys.argv[2])))
"""


def format_duration(seconds: float) -> str:
    return format_milliseconds(seconds) if seconds > 1e-3 else f"{seconds * 1e6:.1f} µs"


def compare_inference(
    directory: Path, name: str, model: Path, inputs: dict[str, np.ndarray], iteration_count: int, *compile_flags: str
) -> None:
    """Prints one row. The bundle stays in `directory` as `name`, and the inputs as `name.npz`."""
    input_path = directory / f"{name}.npz"
    bundle = directory / name
    output_directory = directory / f"{name}-out"
    np.savez(input_path, **inputs)
    run_ipuscope("compile", model, "-o", bundle, *compile_flags)
    first_seconds, baseline_first_seconds = measure_interleaved(
        create_workload("run", bundle, input_path, "-o", output_directory, "--force"),
        lambda: subprocess.run([sys.executable, "-c", FIRST_RESULT_SCRIPT, model, input_path], check=True),
    )
    options = ort.SessionOptions()
    options.intra_op_num_threads = THREAD_COUNT
    session = ort.InferenceSession(model, options)

    def run_baseline() -> None:
        for _ in range(iteration_count):
            session.run(None, inputs)

    run_pair = create_run_pair(bundle, input_path, iteration_count=iteration_count)
    short_seconds, long_seconds, baseline_seconds = measure_interleaved(*run_pair, run_baseline)
    batch_seconds = (long_seconds - short_seconds) / iteration_count
    baseline_batch_seconds = baseline_seconds / iteration_count
    print_row(
        name,
        format_milliseconds(first_seconds),
        format_milliseconds(baseline_first_seconds),
        f"{baseline_first_seconds / first_seconds:.1f}×",
        format_duration(batch_seconds),
        format_duration(baseline_batch_seconds),
        f"{baseline_batch_seconds / batch_seconds:.2f}",
    )


def benchmark_inference(directory: Path) -> None:
    generator = np.random.default_rng(0)
    print_row("model", "first result", "onnxruntime", "ratio", "per batch", "onnxruntime", "throughput")
    tokens = {
        "input_ids": generator.integers(1000, 30000, (1, 128)),
        "attention_mask": np.ones((1, 128), np.int64),
        "token_type_ids": np.zeros((1, 128), np.int64),
    }
    minilm = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    compare_inference(directory, "MiniLM", minilm, tokens, 200, "--dim=batch_size=1", "--dim=sequence_length=128")
    for name, model, iteration_count in [
        ("convolutional", build_residual_network(1, 224, [32, 64, 128, 256]), 200),
        ("tiny", build_mlp(4, [16, 32, 10]), 100_000),
    ]:
        inputs = {"x": generator.standard_normal(model.input_shape, dtype=np.float32)}
        compare_inference(directory, name, model.save_onnx(directory / f"{name}.onnx"), inputs, iteration_count)


def compare_training(directory: Path, name: str, model: Path, step_count: int, optimizer: str) -> None:
    forward_bundle = compile_with_random_data(model, directory / f"{name}-forward")
    training_flags = ["--train", "--loss", "nll", "--lr", "0.001", "--optimizer", optimizer]
    training_bundle = compile_with_random_data(model, directory / f"{name}-step", *training_flags)
    # Three forward passes per training step make both runs about equally long.
    forward_count = 3 * step_count
    short_forward, long_forward, short_training, long_training = measure_interleaved(
        *create_run_pair(forward_bundle, iteration_count=forward_count),
        *create_run_pair(training_bundle, iteration_count=step_count),
        round_count=31,
    )
    forward_seconds = (long_forward - short_forward) / forward_count
    step_seconds = (long_training - short_training) / step_count
    print_row(
        name, format_duration(forward_seconds), format_duration(step_seconds), f"{step_seconds / forward_seconds:.1f}×"
    )


def benchmark_training(directory: Path) -> None:
    print_row("model", "forward", "training step", "ratio")
    for name, model, step_count in [
        ("MLP", build_mlp(64, [784, 256, 128, 10]), 1000),
        ("narrow", build_residual_network(32, 32, [16, 32, 64]), 60),
        ("wide", build_residual_network(32, 32, [64, 128, 256]), 10),
    ]:
        path = model.save_onnx(directory / f"{name}.onnx")
        for optimizer in ["sgd", "adamw"]:
            compare_training(directory, f"{name}-{optimizer}", path, step_count, optimizer)


def benchmark_debugger(directory: Path) -> None:
    """Uses the bundles that `benchmark_inference` left in `directory`."""
    print_row("debugger", "time")
    op_script = directory / "ops"
    op_script.write_text("op\n" * 600)
    undo_script = directory / "back"
    undo_script.write_text("op\nback\nrewind 5000\n" * 50)
    minilm = [directory / "MiniLM", directory / "MiniLM.npz"]
    long_session = ["debug", directory / "tiny", directory / "tiny.npz", "--iterations", 100_001, "-c", "step 100001"]
    goto_script = directory / "goto"
    iterations = np.random.default_rng(0).integers(0, 100_000, 100)
    goto_script.write_text("".join(f"goto {iteration}\n" for iteration in iterations))
    long_minilm = [*minilm, "--iterations", 100]
    conditional_breakpoint = ["-c", "break if max(abs(last_hidden_state)) > 1e30", "-c", "continue"]
    workloads = {
        "MiniLM, a plain run": create_workload("run", *minilm),
        "MiniLM, op by op": create_workload("debug", *minilm, "--script", op_script, "--json"),
        "100,000 iterations of the tiny model": create_workload(*long_session),
        "the same, then 50 times: op, back, rewind 5000": create_workload(*long_session, "--script", undo_script),
        "the same, then goto 100 random iterations": create_workload(*long_session, "--script", goto_script),
        "MiniLM, 100 iterations": create_workload("run", *long_minilm),
        "the same, with a conditional breakpoint": create_workload("debug", *long_minilm, *conditional_breakpoint),
    }
    for name, seconds in zip(workloads, measure_interleaved(*workloads.values()), strict=True):
        print_row(name, format_milliseconds(seconds))


def main(directory: Path) -> None:
    benchmark_inference(directory)
    benchmark_training(directory)
    benchmark_debugger(directory)


if __name__ == "__main__":
    run_in_temporary_directory(main)
