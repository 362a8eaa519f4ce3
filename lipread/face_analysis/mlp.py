"""A two-layer tanh perceptron in NumPy, so that training a gallery needs no optional extra."""

import math

import numpy as np

from lipread.core.types import FloatArray

_HIDDEN_UNITS = 64
_BATCH_SIZE = 32
_EPOCHS = 40
_MIN_STEPS = 1000
_LEARNING_RATE = 0.1
_MOMENTUM = 0.9


def train_mlp(inputs: FloatArray, targets: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Minimize the squared error by seeded SGD with momentum. `inputs` have about unit norm.

    Returns the hidden and output weights, each with its bias as the last row.
    """
    rng = np.random.default_rng(0)
    inputs = _append_ones(inputs)
    hidden_weights = rng.normal(0, 0.5, (inputs.shape[1], _HIDDEN_UNITS)).astype(np.float32)
    output_weights = np.zeros((_HIDDEN_UNITS + 1, targets.shape[1]), np.float32)
    layers = hidden_weights, output_weights
    velocities = [np.zeros_like(weights) for weights in layers]
    step_count = max(math.ceil(_EPOCHS * len(inputs) / _BATCH_SIZE), _MIN_STEPS)
    for step in range(step_count):
        batch = rng.integers(len(inputs), size=_BATCH_SIZE)
        activations = _append_ones(np.tanh(inputs[batch] @ hidden_weights))
        outputs = np.tanh(activations @ output_weights)
        output_errors = (outputs - targets[batch]) * (1 - np.square(outputs)) / _BATCH_SIZE
        hidden_errors = output_errors @ output_weights.T * (1 - np.square(activations))
        gradients = inputs[batch].T @ hidden_errors[:, :-1], activations.T @ output_errors
        for weights, velocity, gradient in zip(layers, velocities, gradients, strict=True):
            velocity += gradient - (1 - _MOMENTUM) * velocity
            weights -= _LEARNING_RATE * (1 - step / step_count) * velocity
    return layers


def _append_ones(rows: FloatArray) -> FloatArray:
    return np.hstack([rows, np.ones((len(rows), 1))], dtype=np.float32)
