"""The networks of the face front end."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from lipread.face.alignment import LANDMARK_MESH_INDICES
from lipread.training.networks.layers import build_convolution_stack


def build_detector_network() -> nn.Sequential:
    """Map (B, 1, H, W) images to a face's (logit, x, y, log size, roll) at each output cell."""
    network = build_convolution_stack(1, [(16, 2), (16, 2), (32, 2), (32, 1), (32, 1)])
    network.append(nn.Conv2d(32, 5, 1))
    network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network


class LandmarkNetwork(nn.Module):
    """Maps patches to (face logit, mouth logit, then x and y of each landmark in face units)."""

    def __init__(self) -> None:
        super().__init__()
        layers = [(16, 2), (32, 2), (32, 1), (48, 2), (64, 1), (80, 2)]
        self.convolutions = build_convolution_stack(1, layers)
        self.hidden = nn.Linear(80 * 4 * 4, 128)
        self.logits = nn.Linear(128, 2)
        self.coordinates = nn.Linear(128, 2 * len(LANDMARK_MESH_INDICES))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, patches: Tensor) -> Tensor:
        hidden = functional.silu(self.hidden(self.convolutions(patches).flatten(1))).float()
        # bfloat16 is too coarse for coordinates.
        with torch.autocast(hidden.device.type, enabled=False):
            return torch.cat([self.logits(hidden), 0.2 * self.coordinates(hidden)], 1)
