"""Streaming inference for a time-delay neural network (TDNN) in an ONNX graph."""

from typing import Annotated

import numpy as np
from pydantic import AfterValidator, PlainSerializer

from lipread.core.errors import ModelError
from lipread.core.onnx_session import OnnxSession
from lipread.core.types import FloatArray
from lipread.models.context_buffer import Context, ContextBuffer

MAX_CONTEXT_ROWS = 500
_MAX_STATE_SIZE = 10_000_000


def _validate_context(context: Context) -> Context:
    if not all(0 <= row_count < MAX_CONTEXT_ROWS for row_count in context):
        raise ValueError(f"context must be from 0 to {MAX_CONTEXT_ROWS - 1} rows, got {context}")
    return context


ContextField = Annotated[
    Context, AfterValidator(_validate_context), PlainSerializer(Context._asdict)
]


class StatefulTDNNStream:
    """Carries a stateful graph's state from one call to the next."""

    def __init__(self, session: OnnxSession, state: FloatArray) -> None:
        self._session = session
        self.state = state

    def push(self, rows: FloatArray) -> FloatArray:
        """Process (T, D) `rows`, with T >= 1."""
        outputs, self.state = self._session.run_named({"input": rows, "state": self.state})
        return outputs


class TDNN:
    """A TDNN whose streams return the outputs for each pushed row `context.right` rows late.

    A stateless graph maps left + T + right rows to the outputs of T rows. A stateful graph maps
    ("input", "state") to ("output", "next_state") and keeps each layer's context in that state, so
    it computes no row twice. Both treat the rows before the start of a stream as zeros.
    """

    def __init__(self, session: OnnxSession, context: Context) -> None:
        self.context = context
        self.input_dim: int = session.input_width
        self._session = session
        self._initial_state = (
            self._compute_initial_state() if "state" in session.input_shapes else None
        )

    def create_stream(self) -> ContextBuffer | StatefulTDNNStream:
        if self._initial_state is None:
            return ContextBuffer(self._session.run, self.context)
        return StatefulTDNNStream(self._session, self._initial_state)

    def run(self, rows: FloatArray) -> FloatArray:
        """Return the outputs for a whole (T, input_dim) sequence, without the delay."""
        padded_rows = np.pad(rows.astype(np.float32), ((0, self.context.right), (0, 0)))
        outputs = self.create_stream().push(padded_rows)
        outputs_per_row = len(outputs) // len(padded_rows)
        return outputs[self.context.right * outputs_per_row :]

    def _compute_initial_state(self) -> FloatArray:
        state_shape = self._session.input_shapes["state"]
        sizes = (*state_shape, self.input_dim)
        if (
            not all(isinstance(size, int) for size in sizes)
            or max(np.prod(state_shape, dtype=float), self.input_dim * MAX_CONTEXT_ROWS)
            > _MAX_STATE_SIZE
        ):
            raise ModelError(f"a network in the model has an invalid state shape: {state_shape}")
        stream = StatefulTDNNStream(self._session, np.zeros(state_shape, np.float32))
        if row_count := sum(self.context):
            stream.push(np.zeros((row_count, self.input_dim), np.float32))
        return stream.state
