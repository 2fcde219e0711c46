"""Measures the UI in a 200 × 50 pseudo-terminal: first frame, key latency and idle CPU time. Linux only."""

import os
import pty
import select
import subprocess
import termios
import time
from pathlib import Path

import numpy as np

from common import BINARY, format_milliseconds, print_row, run_in_temporary_directory, run_ipuscope
from containers import write_bundle
from models import build_op_chain, build_random_chain

# The UI ends every frame by showing or hiding the cursor.
FRAME_END = b"\x1b[?25"
OUTPUT_TIMEOUT_SECONDS = 30
READ_SIZE = 1 << 16
MILLISECONDS_PER_TICK = 10


class UiProcess:
    def __init__(self, *arguments: object, first_frame_text: bytes = b"weights.bin") -> None:
        self.master_fd, slave_fd = pty.openpty()
        termios.tcsetwinsize(slave_fd, (50, 200))
        command = [BINARY, *map(str, arguments)]
        start_time = time.perf_counter()
        self.process = subprocess.Popen(command, stdin=slave_fd, stdout=slave_fd, start_new_session=True)
        os.close(slave_fd)
        self.wait_for_text(first_frame_text)
        self.first_frame_seconds = time.perf_counter() - start_time

    def poll_output(self, timeout_seconds: float) -> bool:
        readable, _, _ = select.select([self.master_fd], [], [], timeout_seconds)
        return bool(readable)

    def wait_for_text(self, expected: bytes) -> None:
        output = b""
        while expected not in output:
            if not self.poll_output(OUTPUT_TIMEOUT_SECONDS):
                raise TimeoutError(f"the UI did not write {expected!r} within {OUTPUT_TIMEOUT_SECONDS} s")
            output += os.read(self.master_fd, READ_SIZE)

    def drain_output(self, idle_seconds: float) -> None:
        """Discards output until there is none for `idle_seconds`."""
        while self.poll_output(idle_seconds):
            os.read(self.master_fd, READ_SIZE)

    def press_key(self, key: str, expected: bytes = FRAME_END) -> float:
        """Returns the seconds from sending `key` until the UI writes `expected`."""
        self.drain_output(0.01)
        start_time = time.perf_counter()
        os.write(self.master_fd, key.encode())
        self.wait_for_text(expected)
        return time.perf_counter() - start_time

    def read_cpu_ticks(self) -> int:
        user_ticks, system_ticks = Path(f"/proc/{self.process.pid}/stat").read_text().split()[13:15]
        return int(user_ticks) + int(system_ticks)

    def measure_keys_and_quit(self, label: str, keys: str) -> None:
        latencies = sorted(self.press_key(key) for key in keys)
        self.drain_output(0.5)
        initial_ticks = self.read_cpu_ticks()
        time.sleep(2)
        idle_ticks = self.read_cpu_ticks() - initial_ticks
        print_row(
            label,
            format_milliseconds(self.first_frame_seconds),
            format_milliseconds(latencies[len(latencies) // 2]),
            format_milliseconds(latencies[-1]),
            f"{idle_ticks * MILLISECONDS_PER_TICK} ms",
        )
        self.process.terminate()
        self.process.wait()


def benchmark_streams(directory: Path) -> None:
    for stream_count in (5000, 10_000, 100_000):
        ui = UiProcess(write_bundle(directory / f"streams{stream_count}", stream_count))
        ui.measure_keys_and_quit(f"{stream_count:,} streams", "2zGzg jjjG/b77\rjj3jjjGvpp/d3\rjs45nnjG6jG1")
        ui = UiProcess(directory / f"streams{stream_count}")
        ui.measure_keys_and_quit("the finder on them", "\x10h2d77\x7f\x7f\t\r")


def benchmark_tensor_table(directory: Path) -> None:
    ui = UiProcess(write_bundle(directory / "table", 100_000))
    ui.measure_keys_and_quit("the table of 100,000 streams' tensors", "3\rjjGsssjjGsssg")


def benchmark_large_tensor(directory: Path) -> None:
    path = directory / "large.npy"
    np.save(path, np.random.default_rng(0).standard_normal((16384, 16384), dtype=np.float32))
    ui = UiProcess(path, first_frame_text=b"16384")
    ui.measure_keys_and_quit("a tensor of 1 GiB", "ljjlv++jjll--NpLLpxGvjj")
    ui = UiProcess(path, first_frame_text=b"16384")
    ui.drain_output(1)
    print_row("its heat map", format_milliseconds(ui.press_key("v", expected=b"largest")))
    ui.process.terminate()
    ui.process.wait()


def benchmark_large_graph(directory: Path) -> None:
    model = build_op_chain(10_000).save_onnx(directory / "chain.onnx")
    run_ipuscope("compile", model, "-o", directory / "chain", "--pipeline")
    ui = UiProcess(directory / "chain", "--allow-missing")
    ui.measure_keys_and_quit("10,000 ops", "6jjG\rj\r/99\rvvjj5nooojGu")
    ui = UiProcess(build_random_chain(50_000).save_onnx(directory / "random.onnx"), first_frame_text=b"random")
    ui.press_key("6", expected=b"FLOPs")
    ui.measure_keys_and_quit("the Graph tab, 50,000 ops", "jjl zjjG zsjssszGvvjm")


def benchmark_demo(directory: Path) -> None:
    bundle = directory / "demo"
    run_ipuscope("demo", "--save", bundle)
    run_ipuscope("run", bundle, "--iterations", 3000, "-o", directory / "run")
    ui = UiProcess(bundle, directory / "run")
    ui.measure_keys_and_quit("3,000 checkpoints", "4jjjGkkkg")
    ui = UiProcess(bundle, "--iterations", 10**9)
    ui.press_key("5")
    ui.measure_keys_and_quit("the demo, while `continue` runs", "cjjkk1234jj6jjvv3jv5\x1b")


def main(directory: Path) -> None:
    print_row("input", "first frame", "median key", "slowest key", "CPU in 2 idle seconds")
    benchmark_streams(directory)
    benchmark_tensor_table(directory)
    benchmark_large_tensor(directory)
    benchmark_large_graph(directory)
    benchmark_demo(directory)


if __name__ == "__main__":
    run_in_temporary_directory(main)
