"""Moving the encoders between a model file and their trainable form.

Each TDNN graph is annotated with its network configuration, except in format version 2.
"""

import dataclasses
import re

from torch import nn

from lipread.core.errors import ModelError
from lipread.models.audio_encoder import AudioEncoderConfig
from lipread.models.model_file import ModelFile
from lipread.models.visual_encoder import VisualEncoderConfig
from lipread.training.config import TDNNConfig, VisualNetworkConfig
from lipread.training.networks.audio import AudioNetwork
from lipread.training.networks.visual import VisualNetwork
from lipread.training.onnx_export import (
    annotate_graph,
    export_onnx,
    export_streaming_onnx,
    read_annotation,
    read_onnx_weights,
)
from lipread.training.tasks.audio import AudioModel
from lipread.training.tasks.visual import VisualModel

_VERSION_2_VISUAL_NETWORK = VisualNetworkConfig(
    convolutions=((16, 2), (32, 2), (48, 1), (64, 2), (64, 1)),
    embedding_width=96,
    tdnn=TDNNConfig(
        width=192,
        dropout=0.2,
        offsets=((-1, 0, 1), (-1, 0, 1), (-2, 0, 2), (-2, 0, 2), (-3, 0, 1), (-5, 0)),
    ),
)
_VERSION_2_AUDIO_NETWORK = TDNNConfig(
    width=256,
    dropout=0.1,
    offsets=((-1, 0, 1), (-1, 0, 1), (-2, 0, 2), (-2, 0, 2), (-3, 0, 3), (-5, 0, 3), (-6, 0, 2)),
)
_VERSION_2_WEIGHT_NAMES = {
    r"^trunk(?=\.\d)": "convolutions",
    r"^trunk\b": "tdnn",
    r"\benter\b": "input",
    r"\bjoin\b": "linear",
    r"^steps\b": "upsampling",
    r"^clarity\b": "snr",
}


def load_visual_model(model_file: ModelFile) -> VisualModel:
    config = _VERSION_2_VISUAL_NETWORK
    if annotation := read_annotation(model_file.graphs["lips"]):
        config = VisualNetworkConfig.model_validate_json(annotation)
    network = VisualNetwork(config, model_file.units)
    _load_weights(network.appearance, model_file.graphs["appearance"])
    _load_weights(network.temporal, model_file.graphs["lips"])
    return VisualModel(network.eval(), model_file.eigenmotions, model_file.units)


def load_audio_model(model_file: ModelFile) -> AudioModel:
    config = _VERSION_2_AUDIO_NETWORK
    if annotation := read_annotation(model_file.graphs["audio"]):
        config = TDNNConfig.model_validate_json(annotation)
    network = AudioNetwork(config, model_file.units)
    _load_weights(network, model_file.graphs["audio"])
    peak_decay = model_file.manifest.audio.peak_decay_db_per_second
    return AudioModel(network.eval(), model_file.mel_filters, peak_decay, model_file.units)


def replace_visual_encoder(
    model_file: ModelFile, model: VisualModel, *, mirror_average: bool = False
) -> ModelFile:
    network = model.network
    graphs = {
        "appearance": export_onnx(network.appearance, network.appearance.create_example()),
        "lips": annotate_graph(
            export_streaming_onnx(network.temporal), network.config.model_dump_json()
        ),
    }
    config = VisualEncoderConfig(context=network.config.tdnn.context, mirror_average=mirror_average)
    return dataclasses.replace(
        model_file.with_manifest(visual=config),
        graphs=model_file.graphs | graphs,
        eigenmotions=model.eigenmotion_basis,
    )


def replace_audio_encoder(model_file: ModelFile, model: AudioModel) -> ModelFile:
    network = model.network
    graph = annotate_graph(export_streaming_onnx(network), network.config.model_dump_json())
    config = AudioEncoderConfig(
        context=network.config.context, peak_decay_db_per_second=model.peak_decay_db_per_second
    )
    return dataclasses.replace(
        model_file.with_manifest(audio=config),
        graphs=model_file.graphs | {"audio": graph},
        mel_filters=model.mel_filters,
    )


def _load_weights(network: nn.Module, graph: bytes) -> None:
    expected = network.state_dict()
    weights = {
        name: value for name, value in expected.items() if name.endswith("num_batches_tracked")
    }
    for name, value in read_onnx_weights(graph).items():
        for pattern, replacement in _VERSION_2_WEIGHT_NAMES.items():
            name = re.sub(pattern, replacement, name)
        if name in expected:
            weights[name] = value
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise ModelError(
            "a network in the model has an architecture that cannot be trained"
        ) from error
