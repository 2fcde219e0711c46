"""Timing, process and table helpers for the benchmarks.

The environment variable `IPUSCOPE_BINARY` selects the binary. The default is the release build.
`MAX_ROUND_COUNT` limits the rounds of each measurement.
"""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

REPOSITORY_ROOT = Path(__file__).resolve().parent.parent
BINARY = os.environ.get("IPUSCOPE_BINARY", str(REPOSITORY_ROOT / "target/release/ipuscope"))
MAX_ROUND_COUNT = int(os.environ.get("MAX_ROUND_COUNT", "31"))
# The first iteration allocates the buffers, and the second packs the weights.
WARM_UP_ITERATION_COUNT = 2

Workload = Callable[[], object]


def run_in_temporary_directory(benchmark: Callable[[Path], None]) -> None:
    with tempfile.TemporaryDirectory(prefix="ipuscope-bench-") as directory:
        benchmark(Path(directory))


def measure_seconds(workload: Workload) -> float:
    start_time = time.perf_counter()
    workload()
    return time.perf_counter() - start_time


def measure_interleaved(*workloads: Workload, round_count: int = 9) -> list[float]:
    """Returns the median seconds of each workload. They alternate, so that system load affects them equally."""
    rounds = [[measure_seconds(workload) for workload in workloads] for _ in range(min(round_count, MAX_ROUND_COUNT))]
    return np.median(rounds, axis=0).tolist()


def run_ipuscope(*arguments: object) -> None:
    """Runs the binary. Exit code 1 without an error message is a negative verdict, and not a failure."""
    command = [BINARY, *map(str, arguments)]
    result = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=False)
    if result.returncode not in (0, 1) or b"error: " in result.stderr:
        raise RuntimeError(f"{command} exited with {result.returncode}: {result.stderr.decode()[:500]}")


def create_workload(*arguments: object) -> Workload:
    """Returns a workload that runs one ipuscope process."""
    return lambda: run_ipuscope(*arguments)


def create_run_pair(*arguments: object, iteration_count: int) -> list[Workload]:
    """Returns a short and a long run, whose times differ by `iteration_count` iterations without start-up."""
    counts = (WARM_UP_ITERATION_COUNT, WARM_UP_ITERATION_COUNT + iteration_count)
    return [create_workload("run", *arguments, "--iterations", count) for count in counts]


def compile_with_random_data(model: Path, bundle: Path, *compile_flags: str) -> Path:
    run_ipuscope("compile", model, "-o", bundle, *compile_flags)
    run_ipuscope("fill", bundle, "-o", bundle / "data.bin")
    return bundle


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def format_milliseconds(seconds: float) -> str:
    decimal_count = 0 if seconds >= 0.02 else 1
    return f"{seconds * 1000:.{decimal_count}f} ms"
