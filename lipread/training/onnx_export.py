"""Conversion between torch and ONNX. Weights keep their names, and are stored as float16."""

import io
import warnings
from collections.abc import Mapping
from typing import Protocol

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from lipread.training.networks.layers import TDNN

_STORED_SUFFIX = ".float16"
_STREAMING_PREFIX = "network."


class StreamingNetwork(Protocol):
    tdnn: TDNN

    def stream_rows(self, rows: Tensor, state: Tensor, /) -> tuple[Tensor, Tensor]: ...


def export_onnx(network: nn.Module, example: Tensor, dynamic_axes: tuple[int, ...] = (0,)) -> bytes:
    """Export a network whose one input and one output vary in size along `dynamic_axes`."""
    return _export_graph(network, {"input": example}, ["output"], dynamic_axes)


def export_streaming_onnx(network: StreamingNetwork, row_width: int | None = None) -> bytes:
    """Export `network.stream_rows` as a stateful graph. `row_width` defaults to the TDNN's."""
    tdnn = network.tdnn
    inputs = {
        "input": torch.zeros(3, row_width or tdnn.input.in_features),
        "state": torch.zeros(tdnn.state_shape),
    }
    return _export_graph(_StreamingModule(network), inputs, ["output", "next_state"], (0,))


def read_onnx_weights(graph: bytes) -> dict[str, Tensor]:
    """Return the weights of an exported graph by their names in the torch network."""
    return {
        weight.name.removesuffix(_STORED_SUFFIX).removeprefix(_STREAMING_PREFIX): torch.tensor(
            numpy_helper.to_array(weight)
        )
        for weight in onnx.load_from_string(graph).graph.initializer
    }


def annotate_graph(graph: bytes, annotation: str) -> bytes:
    """Return `graph` with `annotation` as its documentation string."""
    model = onnx.load_from_string(graph)
    model.doc_string = annotation
    return bytes(model.SerializeToString())


def read_annotation(graph: bytes) -> str:
    return str(onnx.load_from_string(graph).doc_string)


class _StreamingModule(nn.Module):
    def __init__(self, network: StreamingNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, rows: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        return self.network.stream_rows(rows, state)


def _export_graph(
    network: nn.Module,
    inputs: Mapping[str, Tensor],
    output_names: list[str],
    dynamic_axes: tuple[int, ...],
) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but it takes a fraction of the time of the new one.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network.eval(),
            tuple(inputs.values()),
            file,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=output_names,
            dynamic_axes={
                name: {axis: f"{name}{axis}" for axis in dynamic_axes}
                for name in ("input", "output")
            },
            opset_version=18,
            do_constant_folding=False,  # folding renames weights; onnxruntime folds on loading
            keep_initializers_as_inputs=True,  # otherwise equal weights are merged under one name
            dynamo=False,
        )
    model = onnx.load_from_string(file.getvalue())
    del model.graph.input[len(inputs) :]
    for weight in model.graph.initializer:
        name, values = weight.name, numpy_helper.to_array(weight)
        if values.dtype == np.float32 and values.ndim > 1:
            weight.CopyFrom(
                numpy_helper.from_array(values.astype(np.float16), name + _STORED_SUFFIX)
            )
            cast = onnx.helper.make_node("Cast", [weight.name], [name], to=onnx.TensorProto.FLOAT)
            model.graph.node.insert(0, cast)
    return bytes(model.SerializeToString())
