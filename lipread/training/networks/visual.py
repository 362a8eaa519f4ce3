"""The visual encoder's networks: a per-frame CNN, and a TDNN over its output and eigenmotions."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from lipread.core.constants import STEPS_PER_FRAME
from lipread.features.visual import APPEARANCE_CHANNELS, ROI_SHAPE
from lipread.text.units import UnitInventory
from lipread.training.config import VisualNetworkConfig
from lipread.training.networks.layers import TDNN, UnitHead, build_convolution_stack


class AppearanceNetwork(nn.Module):
    """Maps (N, APPEARANCE_CHANNELS, height, width) to (N, embedding_width)."""

    def __init__(self, config: VisualNetworkConfig) -> None:
        super().__init__()
        self.convolutions = build_convolution_stack(APPEARANCE_CHANNELS, config.convolutions)
        stride = math.prod(stride for _, stride in config.convolutions)
        cell_count = math.prod(math.ceil(size / stride) for size in ROI_SHAPE)
        self.linear = nn.Linear(config.convolutions[-1][0] * cell_count, config.embedding_width)

    def create_example(self) -> Tensor:
        return torch.zeros(2, APPEARANCE_CHANNELS, *ROI_SHAPE)

    def forward(self, appearance: Tensor) -> Tensor:
        embeddings = self.linear(self.convolutions(appearance).flatten(1))
        return functional.layer_norm(embeddings.float(), (self.linear.out_features,))


class VisualTDNN(nn.Module):
    """Maps frame rows of (presence, eigenmotions, embedding) to log posteriors at the step rate."""

    def __init__(self, config: VisualNetworkConfig, units: UnitInventory) -> None:
        super().__init__()
        width = config.tdnn.width
        self.tdnn = TDNN(1 + config.eigenmotion_count + config.embedding_width, config.tdnn)
        self.upsampling = nn.Linear(width, STEPS_PER_FRAME * width)
        self.head = UnitHead(width, units)

    def forward(self, rows: Tensor) -> Tensor:
        """Map (B, N, row width) to (B, 2N, U)."""
        return self._score_frames(self.tdnn(self.tdnn.pad_context(rows)))

    def stream_rows(self, rows: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (2N, 1 + U) rows of the ONNX graph, and the next state."""
        hidden, present, state = self.tdnn.stream_rows(rows, state)
        present = present.expand(-1, STEPS_PER_FRAME).reshape(-1, 1)
        return torch.cat([present, self._score_frames(hidden)], 1) * present, state

    def _score_frames(self, hidden: Tensor) -> Tensor:
        steps = self.upsampling(hidden).reshape(*hidden.shape[:-2], -1, self.upsampling.in_features)
        log_posteriors: Tensor = self.head(steps)
        return log_posteriors


class VisualNetwork(nn.Module):
    """Both networks, as they are trained together."""

    def __init__(self, config: VisualNetworkConfig, units: UnitInventory) -> None:
        super().__init__()
        self.config = config
        self.appearance = AppearanceNetwork(config)
        self.temporal = VisualTDNN(config, units)
        layout: dict[str, Any] = {"memory_format": torch.channels_last}
        self.appearance.to(**layout)

    def forward(
        self, appearance: Tensor, eigenmotions: Tensor, present: Tensor, keep_mask: Tensor | None
    ) -> Tensor:
        """Map (B, N, C, H, W) appearance and (B, N, E) eigenmotions to (B, 2N, U) log posteriors.

        `present` is (B, N). `keep_mask`, (B, N, 2), scales the eigenmotions and the embeddings.
        """
        images = appearance.flatten(0, 1).contiguous(memory_format=torch.channels_last)
        embeddings = self.appearance(images).unflatten(0, present.shape)
        if keep_mask is not None:
            eigenmotions = eigenmotions * keep_mask[..., :1]
            embeddings = embeddings * keep_mask[..., 1:]
        flags = present[..., None].float()
        rows = torch.cat([flags, eigenmotions, embeddings], -1) * flags
        log_posteriors: Tensor = self.temporal(rows)
        return log_posteriors
