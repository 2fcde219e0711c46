"""Builds the ONNX models that the benchmarks run."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class SequentialModel:
    """A model whose input is `x`, and in which each op consumes the output of the previous op."""

    def __init__(self, input_shape: list[int]) -> None:
        self.input_shape = input_shape
        self.output_name = "x"
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []

    def add_op(self, op_type: str, *inputs: str | list[int], **attributes: object) -> str:
        """Each further input is a tensor name, or the shape of a new weight. Returns the output's name."""
        input_names = [self.output_name]
        for item in inputs:
            input_names.append(item if isinstance(item, str) else self.add_weight(item))
        self.output_name = f"{op_type}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, input_names, [self.output_name], self.output_name, **attributes))
        return self.output_name

    def add_weight(self, shape: list[int]) -> str:
        name = f"w{len(self.weights)}"
        fan_in = np.prod(shape[1:] or [100])
        values = np.random.default_rng(len(self.weights)).standard_normal(shape) / np.sqrt(fan_in)
        self.weights.append(numpy_helper.from_array(values.astype(np.float32), name))
        return name

    def save_onnx(self, path: Path) -> Path:
        graph_input = helper.make_tensor_value_info("x", TensorProto.FLOAT, self.input_shape)
        graph_output = helper.make_tensor_value_info(self.output_name, TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "net", [graph_input], [graph_output], self.weights)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path)
        return path


def build_mlp(batch_size: int, layer_sizes: list[int]) -> SequentialModel:
    model = SequentialModel([batch_size, layer_sizes[0]])
    for layer_index, (input_size, output_size) in enumerate(pairwise(layer_sizes)):
        is_last_layer = layer_index + 2 == len(layer_sizes)
        model.add_op("Gemm", [output_size, input_size], [output_size], transB=1)
        model.add_op("Softmax" if is_last_layer else "Relu")
    return model


def build_residual_network(batch_size: int, image_size: int, channel_counts: list[int]) -> SequentialModel:
    """Builds residual blocks of 3 × 3 convolutions. Each block halves the height and width."""
    model = SequentialModel([batch_size, 3, image_size, image_size])
    for input_channels, output_channels in pairwise([3, *channel_counts]):
        model.add_op("Conv", [output_channels, input_channels, 3, 3], [output_channels], pads=[1] * 4, strides=[2, 2])
        residual = model.add_op("Relu")
        model.add_op("Conv", [output_channels, output_channels, 3, 3], [output_channels], pads=[1] * 4)
        model.add_op("Add", residual)
        model.add_op("Relu")
    model.add_op("GlobalAveragePool")
    model.add_op("Flatten")
    model.add_op("Gemm", [10, channel_counts[-1]], [10], transB=1)
    model.add_op("Softmax")
    return model


def build_op_chain(op_count: int) -> SequentialModel:
    """Builds a chain of Tanh ops, divided evenly among four IPUs."""
    model = SequentialModel([2, 4])
    for op_index in range(op_count):
        model.add_op("Tanh", **{"__ipu_number": op_index * 4 // op_count})
    return model


def build_random_chain(op_count: int) -> SequentialModel:
    """Builds a chain of random activations, which has many short repetitions and no long one."""
    model = SequentialModel([2, 4])
    for op_type in np.random.default_rng(0).choice(["Tanh", "Relu", "Sigmoid"], op_count):
        model.add_op(str(op_type))
    return model
