"""The audio encoder's network."""

import torch
from torch import Tensor, nn

from lipread.features.log_mel import AUDIO_FEATURE_DIM
from lipread.text.units import UnitInventory
from lipread.training.config import TDNNConfig
from lipread.training.networks.layers import TDNN, UnitHead


class AudioNetwork(nn.Module):
    """Maps normalized log-mel rows to log posteriors and an estimate of the normalized SNR."""

    def __init__(self, config: TDNNConfig, units: UnitInventory) -> None:
        super().__init__()
        self.config = config
        self.tdnn = TDNN(AUDIO_FEATURE_DIM, config)
        self.head = UnitHead(config.width, units)
        self.snr = nn.Linear(config.width, 1)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Map (B, T, AUDIO_FEATURE_DIM) to (B, T, U) and (B, T)."""
        hidden = self.tdnn(self.tdnn.pad_context(features))
        return self.head(hidden), self.snr(hidden)[..., 0].float()

    def stream_rows(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (T, 1 + U + 1) rows of the ONNX graph, and the next state."""
        hidden, present, state = self.tdnn.stream_rows(features, state)
        return torch.cat([present, self.head(hidden), self.snr(hidden)], 1) * present, state
