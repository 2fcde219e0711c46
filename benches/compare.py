"""Times `compare` on two variants of a model against a script that uses onnxruntime and NumPy.

Usage: compare.py MODEL.onnx DATA.npz. The variant has another axis in one Softmax.
"""

import subprocess
import sys
from pathlib import Path

import onnx

from common import create_workload, format_milliseconds, measure_interleaved, print_row, run_in_temporary_directory

BASELINE_SCRIPT = """
import sys
import numpy as np, onnx, onnxruntime

def compute_all_tensors(path, inputs):
    model = onnx.load(path)
    output_names = {output.name for output in model.graph.output}
    names = [name for node in model.graph.node for name in node.output]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in output_names)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return dict(zip(names, session.run(names, inputs)))

inputs = dict(np.load(sys.argv[3]))
actual_tensors = compute_all_tensors(sys.argv[1], inputs)
for name, expected in compute_all_tensors(sys.argv[2], inputs).items():
    actual = actual_tensors[name].astype(np.float64).ravel()
    expected = expected.astype(np.float64).ravel()
    norm = np.linalg.norm(expected)
    rel_l2 = np.linalg.norm(actual - expected) / norm
    cosine = actual @ expected / norm / np.linalg.norm(actual)
    print(name, rel_l2, cosine, np.abs(actual - expected).max(initial=0), np.isnan(actual).sum())
"""


def write_variant(model_path: str, variant_path: Path) -> None:
    model = onnx.load(model_path)
    nodes = [node for node in model.graph.node if node.op_type == "Softmax"]
    next(attribute for attribute in nodes[len(nodes) // 2].attribute if attribute.name == "axis").i = 2
    onnx.save(model, variant_path)


def run_benchmark(directory: Path) -> None:
    model_path, data_path = sys.argv[1:]
    variant_path = directory / "variant.onnx"
    write_variant(model_path, variant_path)
    baseline_command = [sys.executable, "-c", BASELINE_SCRIPT, variant_path, model_path, data_path]
    seconds, baseline_seconds = measure_interleaved(
        create_workload("compare", variant_path, model_path, "--data", data_path, "--json"),
        lambda: subprocess.run(baseline_command, capture_output=True, check=True),
    )
    times = map(format_milliseconds, [seconds, baseline_seconds])
    print_row(f"compare, {Path(model_path).name}", *times, f"{baseline_seconds / seconds:.1f}×")


if __name__ == "__main__":
    run_in_temporary_directory(run_benchmark)
