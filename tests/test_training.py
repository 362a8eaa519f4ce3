"""The training core: features, sampling, losses, the optimization loop and ONNX export."""

import itertools
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest
import torch

from lipread.core.errors import ModelError
from lipread.core.onnx_session import OnnxSession
from lipread.datasets.utterance import Utterance
from lipread.features.log_mel import AUDIO_FEATURE_DIM, SpectrumNormalizer, StreamingMelSpectrogram
from lipread.features.visual import VisualFeatureExtractor, crop_mouth_roi
from lipread.models.model_file import DEFAULT_MODEL_PATH, ModelFile
from lipread.models.tdnn import TDNN
from lipread.tasks.demo import DEMO_CLIP_PATH
from lipread.text.lexicon import DIGITS
from lipread.text.units import SILENCE_UNIT, build_unit_inventory
from lipread.training import losses, trainer
from lipread.training.augmentation.audio import AudioAugmenter
from lipread.training.augmentation.noise import NoiseBank
from lipread.training.augmentation.video import augment_video
from lipread.training.config import (
    AudioAugmentationConfig,
    OptimizationConfig,
    SamplerConfig,
    TDNNConfig,
    VideoAugmentationConfig,
)
from lipread.training.data.dataset import UNLABELED, pack_clips
from lipread.training.data.preprocessing import prepare_clips
from lipread.training.data.sampler import SequenceSampler
from lipread.training.features import (
    compute_power_spectra,
    compute_visual_features,
    normalize_spectra,
)
from lipread.training.networks.audio import AudioNetwork
from lipread.training.networks.fusion import FUSION_TDNN, FusionNetwork
from lipread.training.onnx_export import export_streaming_onnx
from lipread.training.optimizer import orthogonalize_matrices

UNITS = build_unit_inventory()
MEL_FILTERS = ModelFile.load(DEFAULT_MODEL_PATH).mel_filters
CPU = torch.device("cpu")


class RegressionBatch(NamedTuple):
    inputs: torch.Tensor


def sample_regression_batch(rng):
    return RegressionBatch(torch.tensor(rng.normal(size=(64, 16)), dtype=torch.float32))


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dataset")
    utterances = [Utterance(DEMO_CLIP_PATH, "4715")]
    clips = prepare_clips(utterances, DEFAULT_MODEL_PATH, directory, detect_voice=False)
    return pack_clips(clips, UNITS, directory, video_variants=2, audio=True)


def test_batched_visual_features_equal_the_streaming_ones(dataset):
    rois = np.array([crop_mouth_roi(crop) for crop in dataset.mouth_rois[0].numpy()])
    rois[60:] = 255 - rois[60:]  # a scene cut
    present = np.ones(len(rois), bool)
    present[[0, 20, 21]] = False
    expected = VisualFeatureExtractor().push(rois[present], present)
    actual = compute_visual_features(torch.tensor(rois[None]).float(), torch.tensor(present[None]))
    for batched, streamed in zip(actual, expected, strict=True):
        np.testing.assert_allclose(batched[0, present], streamed, atol=1e-3)


@pytest.mark.parametrize("peak_decay", [6.0, None])
def test_batched_audio_features_equal_the_streaming_ones(dataset, peak_decay):
    samples = dataset.samples.float().flatten() + 1e-3 * torch.rand(dataset.samples.numel())
    samples[20_000:25_000] = 0
    power = StreamingMelSpectrogram(MEL_FILTERS).push(np.pad(samples, (0, 200))[:, None])
    mel_power = compute_power_spectra(samples[None]) @ torch.tensor(MEL_FILTERS)
    expected = SpectrumNormalizer(peak_decay).push(power)
    np.testing.assert_allclose(normalize_spectra(mel_power, peak_decay)[0], expected, atol=1e-2)


def test_sampled_sequences_have_the_labels_of_their_words(dataset):
    sampler = SequenceSampler(dataset, SamplerConfig(spliced_fraction=0.7))
    batch, transcripts = sampler.sample_transcribed_batch(np.random.default_rng(0), 60)
    for labels, frame_mask, words in zip(batch.labels, batch.frame_mask, transcripts, strict=True):
        assert torch.equal(labels != UNLABELED, frame_mask.repeat_interleave(2))
        step_counts = Counter(UNITS.owners[unit] for unit in labels[labels != UNLABELED])
        # A cut is rounded to a frame, so it can include a few steps of the adjacent word.
        assert {word for word in DIGITS if step_counts[word] > 5} == set(words)
    assert max(map(len, transcripts)) > 4


def test_some_sequences_start_inside_their_first_word(dataset):
    config = SamplerConfig(spliced_fraction=1, single_word_fraction=0, silence_fraction=0)
    batch = SequenceSampler(dataset, config).sample_batch(np.random.default_rng(0), 200)
    state_indices = [
        unit - UNITS.owners.index(UNITS.owners[unit]) for unit in batch.labels[:, 0].tolist()
    ]
    assert 3 <= sum(index >= 2 for index in state_indices) <= 40


def test_augmented_audio_is_loud_where_the_labels_have_speech(dataset):
    probabilities = [name for name in AudioAugmentationConfig.model_fields if "probability" in name]
    config = AudioAugmentationConfig(**dict.fromkeys(probabilities, 0))
    batch = SequenceSampler(dataset, SamplerConfig()).sample_batch(np.random.default_rng(0), 8)
    torch.manual_seed(0)
    augmenter = AudioAugmenter(dataset, NoiseBank([], [], CPU), MEL_FILTERS, config, CPU)
    levels = augmenter.augment(batch).mel_power.reshape(*batch.labels.shape, -1).sum(2)
    assert not levels[batch.labels == UNLABELED].any()
    assert levels[batch.labels > 0].mean() > 30 * levels[batch.labels == SILENCE_UNIT].mean()


def test_video_augmentation_differs_by_sequence_and_repeats_by_seed(dataset):
    batch = SequenceSampler(dataset, SamplerConfig()).sample_batch(np.random.default_rng(0), 1)
    batch = type(batch)(*(torch.cat([field, field]) for field in batch))
    results = []
    for _ in range(2):
        torch.manual_seed(0)
        results.append(augment_video(dataset, batch, VideoAugmentationConfig()))
    assert torch.equal(*results)
    assert (results[0][0] - results[0][1]).abs().mean() > 2


def test_mmi_has_the_value_and_the_gradient_of_the_forward_algorithm():
    torch.manual_seed(0)
    labels = torch.tensor([[0, 0, *UNITS.get_unit_ids("two", ()), 0]])
    logits = torch.randn(*labels.shape, len(UNITS), requires_grad=True)
    mmi_loss = losses.MMILoss(UNITS, np.zeros(len(UNITS), np.float32), 0, CPU)
    loss = mmi_loss(logits, [losses.weight_labels(labels, torch.ones_like(labels))])
    costs = losses._build_transition_costs(UNITS)

    def compute_log_score(emissions):
        scores = emissions[0]
        for emission in emissions[1:]:
            scores = (scores[:, None] - costs).logsumexp(0) + emission
        return scores.logsumexp(0)

    penalties = (torch.eye(len(UNITS))[labels[0]] - 1) * losses._ILLEGAL_COST
    expected = compute_log_score(logits[0]) - compute_log_score(logits[0] + penalties)
    expected = expected / labels.numel()
    torch.testing.assert_close(loss, expected, atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(value, logits)[0] for value in (loss, expected)]
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("shape", [(3, 20, 60), (3, 60, 20)])
def test_orthogonalization_equalizes_singular_values(shape):
    torch.manual_seed(0)
    matrices = torch.randn(shape) * torch.linspace(1, 10, shape[2])
    singular_values = torch.linalg.svdvals(orthogonalize_matrices(matrices))
    assert 0.6 < singular_values.min() <= singular_values.max() < 1.25


def test_training_minimizes_the_loss_and_logs_validation_metrics(tmp_path):
    network = torch.nn.Linear(16, 16)

    def compute_loss(batch):
        assert batch.inputs.device.type == trainer.get_training_device().type
        return (network(batch.inputs) - batch.inputs).square().mean()

    trainer.train_network(
        network,
        sample_regression_batch,
        compute_loss,
        OptimizationConfig(steps=200, learning_rate=0.05),
        checkpoint_path=tmp_path / "linear.pt",
        validate=lambda: {"is_training": network.training},
    )
    torch.testing.assert_close(network.weight, torch.eye(16), atol=0.05, rtol=0)
    lines = (tmp_path / "linear.jsonl").read_text().splitlines()
    assert len(lines) == 10
    assert all('"is_training": 0' in line for line in lines)


def train_with_interruption(checkpoint_path, last_call=None, loss_scale=1.0):
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.Dropout())
    calls = itertools.count()

    def compute_loss(batch):
        if next(calls) == last_call:
            raise KeyboardInterrupt
        return loss_scale * (network(batch.inputs) - batch.inputs).square().mean()

    config = OptimizationConfig(steps=9, learning_rate=0.01, seed=1)
    trainer.train_network(
        network, sample_regression_batch, compute_loss, config, checkpoint_path=checkpoint_path
    )
    return network[0].weight


def test_a_resumed_run_ends_with_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "CHECKPOINT_INTERVAL_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        train_with_interruption(tmp_path / "resumed.pt", 5)
    # Only four steps remain, so the fifth call never happens.
    resumed = train_with_interruption(tmp_path / "resumed.pt", 4)
    assert torch.equal(resumed, train_with_interruption(tmp_path / "whole.pt"))


def test_a_loss_that_is_not_finite_stops_training_without_a_checkpoint(tmp_path):
    with pytest.raises(ModelError, match="not finite"):
        train_with_interruption(tmp_path / "nan.pt", loss_scale=np.nan)
    assert not list(tmp_path.iterdir())


def test_the_stateful_graph_equals_the_torch_network_for_any_chunking():
    torch.manual_seed(0)
    config = TDNNConfig(width=32, hidden_width=24, offsets=((-1, 0, 1), (-5, -2, 0), (-2, 0, 3)))
    network, features = AudioNetwork(config, UNITS).eval(), torch.randn(40, AUDIO_FEATURE_DIM)
    features[:, 0] = 1
    features[10:13] = 0
    with torch.no_grad():
        log_posteriors, snr = network(features[None])
    flags = features[:, :1]
    expected = torch.cat([flags, log_posteriors[0], snr.T], 1) * flags
    tdnn = TDNN(OnnxSession(export_streaming_onnx(network)), config.context)
    np.testing.assert_allclose(tdnn.run(features.numpy()), expected, atol=1e-2)
    stream = tdnn.create_stream()
    chunks = [stream.push(chunk) for chunk in np.split(features.numpy(), [1, 3, 4, 25])]
    delay = config.context.right
    np.testing.assert_allclose(np.concatenate(chunks)[delay:], expected[:-delay], atol=1e-2)


def test_the_fusion_graph_equals_the_torch_network_for_any_chunking():
    torch.manual_seed(0)
    log_prior = np.full(len(UNITS), -np.log(len(UNITS)), np.float32)
    network = FusionNetwork(UNITS, log_prior, log_prior).eval()
    audio, visual = torch.randn(2, 40, len(UNITS)).log_softmax(2)
    flags = torch.ones(40, 1)
    rows = torch.cat([flags, audio, torch.rand(40, 1), flags, visual], 1)
    rows[10:14, : len(UNITS) + 2] = 0
    with torch.no_grad():
        expected = network(network.tdnn.pad_context(rows))
    session = OnnxSession(export_streaming_onnx(network, rows.shape[1]))
    stream = TDNN(session, FUSION_TDNN.context).create_stream()
    chunks = [stream.push(chunk) for chunk in np.split(rows.numpy(), [1, 3, 4, 25])]
    np.testing.assert_allclose(np.concatenate(chunks), expected, atol=2e-2)
