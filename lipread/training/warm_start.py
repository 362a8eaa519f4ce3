"""Initializing a new audio network from a trained one with fewer layers or units."""

import torch

from lipread.core.errors import ModelError
from lipread.text.units import UnitInventory
from lipread.training.networks.audio import AudioNetwork
from lipread.training.tasks.audio import AudioModel

_NEW_LAYER_SCALE = 0.1  # an added residual layer starts near the identity
_NEW_UNIT_BIAS = -3.0  # relative to the shared unit of the same phone


@torch.no_grad()
def warm_start_audio_network(
    network: AudioNetwork, units: UnitInventory, source: AudioModel
) -> None:
    """Copy the weights of `source` into `network`, whose first layers must have their shapes."""
    source_ids = source.units.state_ids
    is_new = torch.tensor([key not in source_ids for key in units.state_ids])
    unit_ids = [
        source_ids[key] if key in source_ids else source_ids[f"/{phone}", key[1]]
        for key, phone in zip(units.state_ids, units.phones, strict=True)
    ]
    weights = source.network.state_dict()
    weights["head.units.weight"] = weights["head.units.weight"][unit_ids]
    weights["head.units.bias"] = weights["head.units.bias"][unit_ids] + _NEW_UNIT_BIAS * is_new
    try:
        new_names = network.load_state_dict(weights, strict=False).missing_keys
    except RuntimeError as error:
        raise ModelError("audio_network must have the layer sizes of audio_start") from error
    for name in new_names:
        if ".norm." not in name:
            network.get_parameter(name).mul_(_NEW_LAYER_SCALE)
