"""Optical flow, visual features and log-mel features."""

import cv2
import numpy as np
import pytest

from lipread.features.log_mel import MEL_BANDS, SpectrumNormalizer
from lipread.features.optical_flow import compute_cell_flow
from lipread.features.visual import MEMORY_FRAMES, VisualFeatureExtractor, mirror_features


def create_texture(seed, shift=(0, 0)):
    noise = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=(60, 68)), (0, 0), 2.5)
    shifted = cv2.warpAffine(noise / noise.std(), np.c_[np.eye(2), shift], (68, 60))
    return shifted[10:50, 10:58].astype(np.float32)


def create_rois(*textures):
    return (128 + 30 * np.array(textures)).astype(np.uint8)


@pytest.mark.parametrize("shift", [(0, 0), (1, 0), (0, -1), (-0.5, 1.5)])
def test_flow_recovers_a_shift_independently_of_the_batch(shift):
    previous = np.array([create_texture(0), create_texture(1)])
    current = np.array([create_texture(0, shift), create_texture(2)])
    flow = compute_cell_flow(previous, current)[0]
    assert np.median(flow, (0, 1)) == pytest.approx(shift, abs=0.2)
    assert flow == pytest.approx(compute_cell_flow(previous[:1], current[:1])[0], abs=1e-4)


@pytest.mark.parametrize(("second_seed", "gap_frames"), [(1, 0), (0, MEMORY_FRAMES)])
def test_a_scene_cut_or_a_long_gap_resets_the_state(second_seed, gap_frames):
    first = create_rois(create_texture(0), create_texture(0, (0, 1)))
    second = create_rois(create_texture(second_seed), create_texture(second_seed, (1, 0)))
    visibility_mask = np.array([True] * 2 + [False] * gap_frames + [True] * 2)
    joined = VisualFeatureExtractor().push(np.concatenate([first, second]), visibility_mask)
    separate = VisualFeatureExtractor().push(second, visibility_mask[:2])
    for actual, expected in zip(joined, separate, strict=True):
        assert actual[2:] == pytest.approx(expected, abs=1e-4)


def test_mirrored_features_are_those_of_the_flipped_rois():
    rois, mask = create_rois(create_texture(0), create_texture(0, (1, 0.5))), np.ones(2, bool)
    appearance, flow = mirror_features(*VisualFeatureExtractor().push(rois, mask))
    flipped_appearance, flipped_flow = VisualFeatureExtractor().push(rois[..., ::-1], mask)
    assert appearance == pytest.approx(flipped_appearance, abs=1e-3)
    assert np.corrcoef(flow[1], flipped_flow[1])[0, 1] > 0.95  # the cells are not centered


@pytest.mark.parametrize(("decay", "expected_drop_db"), [(6.0, 14.0), (None, 0.0)])
def test_the_reference_level_decays_at_the_configured_rate(decay, expected_drop_db):
    power = np.full((51, 2 * MEL_BANDS), 0.01, np.float32)
    power[0] = 1.0  # 20 dB louder, one second before the last step
    peak_relative = SpectrumNormalizer(decay).push(power)[:, 1]
    drop_db = 4 * (peak_relative[0] - peak_relative[-1]) * 10 / np.log(10)
    assert drop_db == pytest.approx(expected_drop_db, abs=0.02)
