"""Compares a training step of ResNet-18 with PyTorch's, on all cores. Needs torch and timm.

Both sides use batch statistics, a cross-entropy loss and plain SGD.
"""

import os
from pathlib import Path

import timm
import torch

from common import (
    compile_with_random_data,
    create_run_pair,
    format_milliseconds,
    measure_interleaved,
    print_row,
    run_in_temporary_directory,
)

INPUT_SHAPE = (8, 3, 96, 96)
LEARNING_RATE = 0.001
STEP_COUNT = 10


def main(directory: Path) -> None:
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    module = timm.create_model("resnet18").train()
    images = torch.randn(INPUT_SHAPE)
    labels = torch.randint(1000, INPUT_SHAPE[:1])
    model = directory / "resnet18.onnx"
    # The dynamo exporter would fold the batch normalizations into the convolutions.
    torch.onnx.export(
        module, (images,), model, dynamo=False, training=torch.onnx.TrainingMode.TRAINING, do_constant_folding=False
    )
    training_flags = ["--train", "--loss", "cross-entropy", "--lr", str(LEARNING_RATE)]
    bundle = compile_with_random_data(model, directory / "bundle", *training_flags)
    optimizer = torch.optim.SGD(module.parameters(), LEARNING_RATE)

    def run_baseline() -> None:
        for _ in range(STEP_COUNT):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(module(images), labels).backward()
            optimizer.step()

    short, long, baseline = measure_interleaved(*create_run_pair(bundle, iteration_count=STEP_COUNT), run_baseline)
    print_row("model", "training step", "PyTorch", "throughput")
    print_row(
        "ResNet-18",
        format_milliseconds((long - short) / STEP_COUNT),
        format_milliseconds(baseline / STEP_COUNT),
        f"{baseline / (long - short):.2f}",
    )


if __name__ == "__main__":
    run_in_temporary_directory(main)
