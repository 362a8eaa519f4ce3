"""The fusion network, which weights the lips against the audio at each step."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from lipread.core.types import FloatArray
from lipread.text.units import NUMBER_OWNER, SILENCE_UNIT, UnitInventory
from lipread.training.config import TDNNConfig
from lipread.training.networks.layers import TDNN

# The encoders have used up the look-ahead, so this TDNN is causal.
FUSION_TDNN = TDNNConfig(width=32, offsets=((-2, -1, 0), (-6, -3, 0), (-18, -9, 0)))
_CUE_COUNT = 10
_INITIAL_FLOOR = -4.0  # log likelihood ratio
# Subtracted from the visual score of number units; more without audio, which alone identifies them.
_NUMBER_PENALTY, _SILENT_NUMBER_PENALTY = 0.3, 4.0


class FusionNetwork(nn.Module):
    """Maps rows of `pack_fusion_input` to each unit's score and the two streams' weights.

    It cannot favor a word. From the streams' entropies, their agreement and the SNR estimate, it
    sets each stream's weight, a floor on that stream's log likelihood ratios, and a silence bias.
    """

    def __init__(
        self, units: UnitInventory, audio_prior: FloatArray, visual_prior: FloatArray
    ) -> None:
        super().__init__()
        self.priors: Tensor
        self.register_buffer("priors", torch.tensor(np.stack([audio_prior, visual_prior])))
        self.is_silence: Tensor
        self.register_buffer("is_silence", torch.eye(len(units))[SILENCE_UNIT])
        # No training video has number words. The lips give each number unit, which are the last
        # units, the best score among the other units of its phone.
        self._visual_unit_count = units.owners.index(NUMBER_OWNER)
        phones = np.array(units.phones)
        groups = [
            np.flatnonzero(phones[: self._visual_unit_count] == phone)
            for phone in phones[self._visual_unit_count :]
        ]
        width = max(map(len, groups))
        self.phone_groups: Tensor
        self.register_buffer(
            "phone_groups", torch.tensor(np.array([np.resize(g, width) for g in groups]))
        )
        self.tdnn = TDNN(_CUE_COUNT, FUSION_TDNN)
        self.output = nn.Linear(FUSION_TDNN.width, 5)

    def forward(self, rows: Tensor) -> Tensor:
        """Map (..., left + T, 2U + 3) to (..., T, U + 2)."""
        return self._weight_streams(
            self.tdnn.trim_context(rows), self.tdnn(self._compute_cues(rows))
        )

    def stream_rows(self, rows: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (T, U + 2) rows of the ONNX graph, and the next state."""
        hidden, _, state = self.tdnn.stream_rows(self._compute_cues(rows), state)
        return self._weight_streams(rows, hidden), state

    def _split_rows(self, rows: Tensor) -> Sequence[Tensor]:
        """Return the audio's (presence, log posteriors), the SNR, and the same for the lips."""
        stream_width = 1 + len(self.is_silence)
        return rows.split_with_sizes([stream_width, 1, stream_width], -1)

    def _compute_cues(self, rows: Tensor) -> Tensor:
        audio, snr, visual = self._split_rows(rows)
        streams = torch.stack([audio, visual], -2)
        present, log_posteriors = streams[..., :1], streams[..., 1:]
        posteriors = log_posteriors.exp() * present
        overlaps = (posteriors[..., 0, :] * posteriors[..., 1, :]).clamp(min=1e-20).sqrt()
        cues = [
            present[..., 0],
            -(posteriors * log_posteriors).sum(-1) / 2,
            posteriors[..., SILENCE_UNIT],
            overlaps.sum(-1, keepdim=True),
            overlaps[..., SILENCE_UNIT + 1 :].sum(-1, keepdim=True),
            snr,
            audio[..., :1] * visual[..., :1],
        ]
        return torch.cat(cues, -1)

    def _weight_streams(self, rows: Tensor, hidden: Tensor) -> Tensor:
        weights, floors, silence_bias = self.output(hidden).split(2, -1)
        audio, _, visual = self._split_rows(rows)
        flags = torch.cat([audio[..., :1], visual[..., :1]], -1)
        visual_ratios = self._score_number_units(visual[..., 1:] - self.priors[1], flags[..., :1])
        ratios = torch.stack([audio[..., 1:] - self.priors[0], visual_ratios], -2)
        weights, floors = functional.softplus(weights) * flags, floors[..., None] + _INITIAL_FLOOR
        scores = ((floors + functional.softplus(ratios - floors)) * weights[..., None]).sum(-2)
        scores = scores + silence_bias * self.is_silence * flags.amax(-1, keepdim=True)
        return torch.cat([scores, weights], -1)

    def _score_number_units(self, ratios: Tensor, has_audio: Tensor) -> Tensor:
        candidates = ratios.index_select(-1, self.phone_groups.flatten())
        best = candidates.reshape(*ratios.shape[:-1], *self.phone_groups.shape).amax(-1)
        penalty = _NUMBER_PENALTY + _SILENT_NUMBER_PENALTY * (1 - has_audio)
        return torch.cat([ratios[..., : self._visual_unit_count], best - penalty], -1)
