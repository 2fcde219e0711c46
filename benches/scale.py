"""Measures each command at a typical input size and at ten times that size."""

from pathlib import Path

from common import (
    create_workload,
    format_milliseconds,
    measure_interleaved,
    print_row,
    run_in_temporary_directory,
    run_ipuscope,
)
from containers import write_bundle
from models import build_op_chain, build_random_chain


def measure_scaling(label: str, base_size: int, *arguments: object) -> None:
    """Runs a command at `base_size` and at ten times that. `{size}` in an argument is replaced by the size."""
    workloads = []
    for size in (base_size, 10 * base_size):
        sized_arguments = [str(argument).replace("{size}", str(size)) for argument in arguments]
        workloads.append(create_workload(*sized_arguments))
    base_seconds, scaled_seconds = measure_interleaved(*workloads)
    print_row(
        label,
        f"{base_size:,}",
        format_milliseconds(base_seconds),
        format_milliseconds(scaled_seconds),
        f"{scaled_seconds / base_seconds:.1f}×",
    )


def benchmark_stream_count(directory: Path) -> None:
    for size in (10_000, 100_000):
        write_bundle(directory / f"streams{size}", size)
    bundle = directory / "streams{size}"
    for command in ["ls", "streams", "streams --sdk", "streams --all --json", "check", "stats --json", "memory", "run"]:
        measure_scaling(f"`{command}`, by streams", 10_000, *command.split(), bundle)
    measure_scaling("`diff`, by streams", 10_000, "diff", bundle, bundle)
    measure_scaling("`export`, by streams", 10_000, "export", bundle, "-o", directory / "x.safetensors", "--force")


def benchmark_unmatched_names(directory: Path) -> None:
    for cause, suffix in [("`:0`", ":0"), ("a typo", "s")]:
        for size in (1000, 10_000):
            write_bundle(directory / f"unmatched{suffix}{size}", size, name_suffix=suffix)
        measure_scaling(
            f"`check`, by names that differ by {cause}", 1000, "check", directory / f"unmatched{suffix}{{size}}"
        )


def benchmark_weight_bytes(directory: Path) -> None:
    for mebibytes in (1, 100, 1000, 1024):
        write_bundle(directory / f"mib{mebibytes}", 4, parameter_length=mebibytes << 16)
    workloads = [create_workload("ls", directory / name) for name in ("mib1", "mib1024")]
    seconds = measure_interleaved(*workloads, round_count=20)
    print_row("`ls`, 1 MiB of weights and 1 GiB", 1, *map(format_milliseconds, seconds))
    for command in ["check", "stats"]:
        measure_scaling(f"`{command}`, by MiB", 100, command, directory / "mib{size}")


def benchmark_run_length(directory: Path) -> None:
    for size in (100_000, 1_000_000):
        write_bundle(directory / f"elements{size}", 1, feed_length=size)
    measure_scaling("`check`, by feed elements", 100_000, "check", directory / "elements{size}")
    bundle = write_bundle(directory / "iterations", 4, parameter_length=1 << 16)
    measure_scaling("`run`, by iterations", 100_000, "run", bundle, "--iterations", "{size}")
    measure_scaling("`debug -c continue`, by iterations", 100_000, "debug", bundle, "--iterations", "{size}", "-c", "c")


def benchmark_checkpoint_count(directory: Path) -> None:
    bundle = directory / "demo"
    run_ipuscope("demo", "--nan", "--save", bundle)
    for size in (300, 3000):
        run_ipuscope("run", bundle, "--iterations", size, "-o", directory / f"run{size}")
    run_directory = directory / "run{size}"
    measure_scaling("`checkpoints`, by checkpoints", 300, "checkpoints", bundle, "--ckpt", run_directory)
    measure_scaling("`stats`, by checkpoints", 300, "stats", run_directory)
    measure_scaling("`diff`, by checkpoints", 300, "diff", run_directory, run_directory)
    for size in (10_000, 100_000):
        run_ipuscope("run", bundle, "--iterations", size, "--ckpt_frequency", 100, "-o", directory / f"sparse{size}")
    measure_scaling("`history`, by iterations", 10_000, "history", directory / "sparse{size}")


def benchmark_op_count(directory: Path) -> None:
    for size in (1000, 10_000):
        build_op_chain(size).save_onnx(directory / f"chain{size}.onnx")
        # One op is inserted, and the later ops are renumbered.
        edited = build_op_chain(size // 2)
        for op_type in ["Relu"] + ["Tanh"] * (size // 2):
            edited.add_op(op_type)
        edited.save_onnx(directory / f"edited{size}.onnx")
    model = directory / "chain{size}.onnx"
    measure_scaling("`diff`, by ops", 1000, "diff", directory / "edited{size}.onnx", model)
    bundle = directory / "ops{size}"
    for command in ["graph --pipeline", "graph --dot", "memory"]:
        measure_scaling(f"`{command}`, by ops", 1000, *command.split(), model)
    for size in (5000, 50_000):
        build_random_chain(size).save_onnx(directory / f"random{size}.onnx")
        build_op_chain(size).save_onnx(directory / f"chain{size}.onnx")
    measure_scaling("`graph` with blocks, by equal ops", 5000, "graph", model)
    measure_scaling("`graph` with blocks, by random ops", 5000, "graph", directory / "random{size}.onnx")
    measure_scaling("`place`, by ops", 1000, "place", model, "--ipus", 4, "-o", directory / "placed.onnx", "--force")
    measure_scaling("`compile`, by ops", 1000, "compile", model, "-o", bundle, "--force")
    measure_scaling("`run`, by ops", 1000, "run", bundle, "--allow-missing", "--iterations", 10)


def main(directory: Path) -> None:
    print_row("workload", "typical size", "time", "at ten times", "ratio")
    benchmark_stream_count(directory)
    benchmark_unmatched_names(directory)
    benchmark_weight_bytes(directory)
    benchmark_run_length(directory)
    benchmark_checkpoint_count(directory)
    benchmark_op_count(directory)


if __name__ == "__main__":
    run_in_temporary_directory(main)
