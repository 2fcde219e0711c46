"""Exports the models that `inference.py` times, with PyTorch's dynamo exporter.

Usage: export_models.py OUTPUT_DIRECTORY [NAME…]

Needs torch, onnxscript, timm and transformers. The weights are random, since they do not affect timing. Each model is
written as NAME.onnx, with one batch of inputs in NAME.npz.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
import transformers


@dataclass
class Example:
    module: torch.nn.Module
    inputs: dict[str, torch.Tensor]


class FirstOutput(torch.nn.Module):
    """Calls a transformers model with named inputs, and returns only its first output."""

    def __init__(self, model: torch.nn.Module, input_names: list[str]) -> None:
        super().__init__()
        self.model = model
        self.input_names = input_names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.input_names, inputs, strict=True)))[0]


def build_image_model(name: str, image_size: int = 224, **options: int) -> Example:
    return Example(timm.create_model(name, **options), {"x": torch.randn(1, 3, image_size, image_size)})


def build_text_model(model_class: type, config: transformers.PretrainedConfig) -> Example:
    inputs = {"input_ids": torch.randint(1000, (1, 128)), "attention_mask": torch.ones(1, 128, dtype=torch.int64)}
    return Example(FirstOutput(model_class(config), list(inputs)), inputs)


def build_whisper_encoder() -> Example:
    encoder = transformers.WhisperModel(transformers.WhisperConfig()).encoder
    return Example(FirstOutput(encoder, ["input_features"]), {"input_features": torch.randn(1, 80, 3000)})


BUILDERS: dict[str, Callable[[], Example]] = {
    "resnet18": partial(build_image_model, "resnet18"),
    "resnet50": partial(build_image_model, "resnet50"),
    "distilbert": partial(build_text_model, transformers.DistilBertModel, transformers.DistilBertConfig()),
    "mobilenetv3": partial(build_image_model, "mobilenetv3_large_100"),
    "efficientnet_b0": partial(build_image_model, "efficientnet_b0"),
    "dinov2": partial(build_image_model, "vit_small_patch14_dinov2", img_size=224),
    "distilgpt2": partial(
        build_text_model, transformers.GPT2LMHeadModel, transformers.GPT2Config(n_layer=6, use_cache=False)
    ),
    "whisper_encoder": build_whisper_encoder,
    "convnext": partial(build_image_model, "convnext_atto"),
    # No kernel was tuned on these three.
    "regnety": partial(build_image_model, "regnety_008"),
    "densenet121": partial(build_image_model, "densenet121"),
    "swin": partial(build_image_model, "swin_tiny_patch4_window7_224"),
}


def export_model(name: str, output_directory: Path) -> None:
    torch.manual_seed(0)
    example = BUILDERS[name]()
    torch.onnx.export(
        example.module.eval(),
        tuple(example.inputs.values()),
        output_directory / f"{name}.onnx",
        input_names=list(example.inputs),
        dynamo=True,
        external_data=False,
        verbose=False,
    )
    np.savez(output_directory / f"{name}.npz", **{key: value.numpy() for key, value in example.inputs.items()})


def main() -> None:
    output_directory = Path(sys.argv[1])
    output_directory.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:] or BUILDERS:
        export_model(name, output_directory)


if __name__ == "__main__":
    main()
