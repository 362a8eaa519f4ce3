"""Layers that several networks share."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from lipread.text.units import PHONE_CLASSES, UnitInventory
from lipread.training.config import TDNNConfig


def build_convolution_stack(channels: int, layers: Sequence[tuple[int, int]]) -> nn.Sequential:
    """Stack 3x3 convolutions with batch normalization, each given as (channels, stride)."""
    stack = nn.Sequential()
    for output_channels, stride in layers:
        stack.append(nn.Conv2d(channels, output_channels, 3, stride, 1, bias=False))
        stack.append(nn.BatchNorm2d(output_channels))
        stack.append(nn.ReLU(inplace=True))
        channels = output_channels
    return stack


class TDNNLayer(nn.Module):
    """A residual time-delay layer (Waibel and others 1989): (..., T + span, W) to (..., T, W)."""

    def __init__(self, config: TDNNConfig, offsets: tuple[int, ...]) -> None:
        super().__init__()
        self.offsets = offsets
        self.span = offsets[-1] - offsets[0]
        width, hidden_width = config.width, config.hidden_width
        self.norm = nn.LayerNorm(width)
        self.linear = nn.Linear(width * len(offsets), hidden_width or width)
        self.dropout = nn.Dropout(config.dropout)
        self.projection = nn.Linear(hidden_width, width) if hidden_width else nn.Identity()

    def forward(self, rows: Tensor) -> Tensor:
        normalized = self.norm(rows)
        spliced = torch.cat([self._shift_rows(normalized, offset) for offset in self.offsets], -1)
        update: Tensor = self.projection(self.dropout(torch.relu(self.linear(spliced))))
        return self._shift_rows(rows, 0) + update

    def _shift_rows(self, rows: Tensor, offset: int) -> Tensor:
        return rows[..., offset - self.offsets[0] : offset - self.offsets[-1] or None, :]


class TDNN(nn.Module):
    """A stack of time-delay layers."""

    def __init__(self, input_width: int, config: TDNNConfig) -> None:
        super().__init__()
        self.context = config.context
        self.input = nn.Linear(input_width, config.width)
        self.layers = nn.Sequential(*(TDNNLayer(config, offsets) for offsets in config.offsets))
        self.norm = nn.LayerNorm(config.width)
        self._spans = [offsets[-1] - offsets[0] for offsets in config.offsets]
        self.state_shape = (sum(self._spans) + self.context.right, config.width)

    def forward(self, rows: Tensor) -> Tensor:
        """Map (..., left + T + right, input_width) to (..., T, width)."""
        hidden: Tensor = self.norm(self.layers(self.input(rows).float()))
        return hidden

    def pad_context(self, rows: Tensor) -> Tensor:
        """Surround (..., T, input_width) with zero rows, which stand for missing input."""
        return functional.pad(rows, (0, 0, *self.context))

    def trim_context(self, rows: Tensor) -> Tensor:
        """Select the input rows that have an output."""
        return rows[..., self.context.left : -self.context.right or None, :]

    def stream_rows(self, rows: Tensor, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Process (T, input_width) rows, whose first column is a presence flag.

        `state` holds the latest inputs of each layer, and the latest flags. Return the outputs and
        the (T, 1) flags, both `context.right` rows late, and the next state.
        """
        delay = self.context.right
        *caches, flag_cache = state.split_with_sizes([*self._spans, delay])
        hidden, next_caches = self.input(rows), []
        for layer, cache, span in zip(self.layers, caches, self._spans, strict=True):
            hidden = torch.cat([cache, hidden])
            next_caches.append(hidden[-span:])
            hidden = layer(hidden)
        flags = torch.cat([flag_cache[:, :1], rows[:, :1]])
        if delay:
            next_caches.append(flags[-delay:].expand(-1, self.state_shape[1]))
        return self.norm(hidden), flags[: -delay or None], torch.cat(next_caches)


class UnitHead(nn.Module):
    """Maps (..., width) to log posteriors of units.

    A unit's logit includes its phone's, so that a digit learns from all words with its phones.
    """

    def __init__(self, width: int, units: UnitInventory) -> None:
        super().__init__()
        self.units = nn.Linear(width, len(units))
        self.phones = nn.Linear(width, len(PHONE_CLASSES))
        self.phone_ids: Tensor
        self.register_buffer("phone_ids", torch.tensor(units.phone_ids), persistent=False)

    def forward(self, hidden: Tensor) -> Tensor:
        weight = self.units.weight + self.phones.weight.index_select(0, self.phone_ids)
        bias = self.units.bias + self.phones.bias.index_select(0, self.phone_ids)
        return functional.linear(hidden, weight, bias).float().log_softmax(-1)
