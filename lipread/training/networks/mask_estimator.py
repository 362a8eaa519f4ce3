"""The enhancer's network, which estimates a real gain for each step and band.

It has two paths, which exchange features after each block. The spectral path convolves over time
and frequency, and follows a voice's harmonics at any pitch. The temporal path has time-delay layers
over whole steps, which take in the lip features, and self-attention across the window.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from lipread.features.stft import BAND_COUNT
from lipread.features.visual import MOTION_DIM
from lipread.text.units import PHONE_CLASSES
from lipread.training.config import TDNNConfig
from lipread.training.networks.layers import TDNNLayer, build_convolution_stack

_BANDS_PER_GROUP = 4  # the spectral path has one position for each group of bands
_GROUP_COUNT = BAND_COUNT // _BANDS_PER_GROUP
_SPECTRAL_CHANNELS = 48
_CHANNELS_TO_TEMPORAL = 12  # per group
_CHANNELS_FROM_TEMPORAL = 16
_TEMPORAL_WIDTH = 192
_LIP_WIDTH = 96
_MOTION_WIDTH = 48
_HEAD_COUNT = 4
_HEAD_WIDTH = 32


class MaskEstimatorNetwork(nn.Module):
    """Maps (B, T, INPUT_DIM) windows to (B, T, BAND_COUNT) gains from 0 to 1."""

    def __init__(self) -> None:
        super().__init__()
        self.motion_projection = nn.Linear(MOTION_DIM, _MOTION_WIDTH, bias=False)
        self.lip_encoder = nn.Sequential(
            nn.Linear(1 + 2 * _MOTION_WIDTH, _LIP_WIDTH),
            _build_padded_tdnn(_LIP_WIDTH, 2, 4, 2),
            nn.LayerNorm(_LIP_WIDTH),
        )
        self.temporal_input = nn.Linear(2 * BAND_COUNT + _LIP_WIDTH, _TEMPORAL_WIDTH)
        self.spectral_input = nn.Conv2d(2 * _BANDS_PER_GROUP, _SPECTRAL_CHANNELS, 3, 1, 1)
        self.frequency_embedding = nn.Parameter(torch.zeros(_GROUP_COUNT * _SPECTRAL_CHANNELS))
        self.blocks = nn.ModuleList(
            [
                _DualPathBlock(1, _build_padded_tdnn(_TEMPORAL_WIDTH, 1, 2)),
                _DualPathBlock(2, _build_padded_tdnn(_TEMPORAL_WIDTH, 4, 8), _SelfAttention()),
                _DualPathBlock(1, _build_padded_tdnn(_TEMPORAL_WIDTH, 1, 3)),
            ]
        )
        self.spectral_output = build_convolution_stack(
            _SPECTRAL_CHANNELS, [(_SPECTRAL_CHANNELS, 1)]
        )
        self.gain_head = nn.Linear(_SPECTRAL_CHANNELS, _BANDS_PER_GROUP)
        self.lip_phone_head = nn.Linear(_LIP_WIDTH, len(PHONE_CLASSES))
        self.phone_head = nn.Sequential(
            nn.LayerNorm(_TEMPORAL_WIDTH), nn.Linear(_TEMPORAL_WIDTH, len(PHONE_CLASSES))
        )
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, inputs: Tensor) -> Tensor:
        return self._encode(inputs)[0]

    def predict_with_phones(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the gains, and the target speaker's phone logits from the lips and from both.

        Predicting the phones is an auxiliary task, which teaches the network whose voice to keep.
        """
        gains, lips, temporal = self._encode(inputs)
        return gains, self.lip_phone_head(lips).float(), self.phone_head(temporal).float()

    def _encode(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        power, visibility, motion = torch.split(inputs, [BAND_COUNT, 1, MOTION_DIM], 2)
        log_power = (power / (power.mean((1, 2), keepdim=True) + 1e-20) + 1e-6).log()
        band_normalized = (log_power - log_power.mean(1, keepdim=True)) / 2
        motion = self.motion_projection(motion)
        lips = self.lip_encoder(torch.cat([visibility, motion, motion.abs()], 2)) * visibility
        temporal = torch.cat([(0.3 * log_power).exp(), band_normalized, lips], 2)
        temporal = self.temporal_input(temporal)
        spectral = torch.stack([log_power / 3 + 1, band_normalized], 3).flatten(2)
        spectral = _split_columns(spectral, _GROUP_COUNT, 2 * _BANDS_PER_GROUP)
        spectral = _apply_convolution(self.spectral_input, spectral)
        spectral = spectral + self.frequency_embedding.view(_GROUP_COUNT, -1).to(spectral.dtype)
        for block in self.blocks:
            spectral, temporal = block(spectral, temporal)
        logits = self.gain_head(_apply_convolution(self.spectral_output, spectral))
        return logits.flatten(2).float().sigmoid(), lips, temporal


class _DualPathBlock(nn.Module):
    def __init__(self, time_dilation: int, *temporal_layers: nn.Module) -> None:
        super().__init__()
        channels, dilation = _SPECTRAL_CHANNELS, (time_dilation, 1)
        self.spectral_layers = nn.Sequential(
            nn.Conv2d(channels, channels, 3, padding=dilation, dilation=dilation, bias=False),
            nn.BatchNorm2d(channels),
            nn.ReLU(inplace=True),
        )
        self.to_temporal = nn.Sequential(
            nn.Linear(channels, _CHANNELS_TO_TEMPORAL),
            nn.Flatten(2),
            nn.Linear(_GROUP_COUNT * _CHANNELS_TO_TEMPORAL, _TEMPORAL_WIDTH),
        )
        self.temporal_layers = nn.Sequential(*temporal_layers)
        self.from_temporal = nn.Sequential(
            nn.LayerNorm(_TEMPORAL_WIDTH),
            nn.Linear(_TEMPORAL_WIDTH, _GROUP_COUNT * _CHANNELS_FROM_TEMPORAL),
        )
        self.to_spectral = nn.Linear(_CHANNELS_FROM_TEMPORAL, channels)

    def forward(self, spectral: Tensor, temporal: Tensor) -> tuple[Tensor, Tensor]:
        """Update (B, T, groups, channels) and (B, T, width) features."""
        spectral = spectral + _apply_convolution(self.spectral_layers, spectral)
        temporal = self.temporal_layers(temporal + self.to_temporal(spectral))
        update = _split_columns(self.from_temporal(temporal), _GROUP_COUNT, _CHANNELS_FROM_TEMPORAL)
        return spectral + self.to_spectral(update), temporal


class _SelfAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.input = nn.Sequential(
            nn.LayerNorm(_TEMPORAL_WIDTH), nn.Linear(_TEMPORAL_WIDTH, 3 * _HEAD_COUNT * _HEAD_WIDTH)
        )
        self.output = nn.Linear(_HEAD_COUNT * _HEAD_WIDTH, _TEMPORAL_WIDTH)

    def forward(self, steps: Tensor) -> Tensor:
        heads = _split_columns(self.input(steps), 3 * _HEAD_COUNT, _HEAD_WIDTH).transpose(1, 2)
        queries, keys, values = torch.split(heads, _HEAD_COUNT, 1)
        attended = functional.scaled_dot_product_attention(queries, keys, values)
        update: Tensor = self.output(attended.transpose(1, 2).flatten(2))
        return steps + update


def _build_padded_tdnn(width: int, *dilations: int) -> nn.Sequential:
    """Stack time-delay layers, zero-padded to preserve the length."""
    config = TDNNConfig(width=width, offsets=tuple((-d, 0, d) for d in dilations))
    layers = nn.Sequential()
    for offsets in config.offsets:
        layers.append(nn.ZeroPad2d((0, 0, -offsets[0], offsets[-1])))
        layers.append(TDNNLayer(config, offsets))
    return layers


def _split_columns(steps: Tensor, group_count: int, width: int) -> Tensor:
    return steps.reshape(steps.shape[0], -1, group_count, width)


def _apply_convolution(layers: nn.Module, spectral: Tensor) -> Tensor:
    """Apply 2-D `layers` to (B, T, groups, channels)."""
    output: Tensor = layers(spectral.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
    return output
