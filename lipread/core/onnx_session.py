"""Running an ONNX graph on the CPU."""

import os

# By default, onnxruntime stores a device identifier and sends usage reports to Microsoft.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from collections.abc import Mapping
from typing import Any

import onnxruntime

from lipread.core.errors import ModelError
from lipread.core.types import FloatArray

_LOG_LEVEL_FATAL = 4


class OnnxSession:
    """A single-threaded inference session. Its methods are thread-safe."""

    def __init__(self, onnx_bytes: bytes) -> None:
        options = onnxruntime.SessionOptions()
        # The networks are too small to benefit from threads; clips run in parallel instead.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = _LOG_LEVEL_FATAL
        # A graph can reference external weight files. With a regular file as their base
        # directory, no such path resolves. onnxruntime enforces the base from version 1.24.1.
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", __file__
        )
        try:
            self._session = onnxruntime.InferenceSession(
                onnx_bytes, options, ["CPUExecutionProvider"]
            )
            inputs = self._session.get_inputs()
            self.input_shapes: dict[str, list[Any]] = {node.name: node.shape for node in inputs}
            self._input_name = inputs[0].name
            self.input_width = inputs[0].shape[-1]
        except Exception as error:  # onnxruntime's exceptions share no base class
            raise ModelError("a network in the model is damaged") from error

    def run(self, inputs: FloatArray) -> FloatArray:
        """Return the first output of a graph that has one input."""
        return self.run_named({self._input_name: inputs})[0]

    def run_named(self, inputs: Mapping[str, FloatArray]) -> list[FloatArray]:
        """Return all outputs, in the graph's order, for `inputs` keyed by name."""
        try:
            outputs: list[FloatArray] = self._session.run(None, inputs)
        except Exception as error:
            raise ModelError("a network in the model does not accept its input shape") from error
        return outputs
