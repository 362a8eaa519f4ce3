"""Preparing training clips: the cache, alignment, and mouthed or unlabeled clips."""

import dataclasses
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from lipread.core.constants import SAMPLE_RATE, SAMPLES_PER_FRAME
from lipread.datasets.utterance import TimedPhone, TimedWord, Utterance
from lipread.media.reader import read_audio
from lipread.models.model_file import DEFAULT_MODEL_PATH
from lipread.tasks.demo import DEMO_CLIP_PATH
from lipread.text.units import SILENCE_UNIT, build_unit_inventory
from lipread.training.data import cache
from lipread.training.data.alignment import AlignedWord, align_utterance, compute_unit_labels
from lipread.training.data.preprocessing import prepare_clips

DEMO_UTTERANCE = Utterance(DEMO_CLIP_PATH, "4715")
NO_AUDIO = np.zeros(0, np.float32)


@pytest.fixture(scope="module")
def prepare_clip(tmp_path_factory):
    directory = tmp_path_factory.mktemp("clips")
    return lambda utterance: prepare_clips([utterance], DEFAULT_MODEL_PATH, directory)[0]


@pytest.fixture(scope="module")
def demo_clip(prepare_clip):
    return prepare_clip(DEMO_UTTERANCE)


def write_unvoiced_demo(demo_recording, path, audio="aac"):
    rng = np.random.default_rng(0)
    room_noise = demo_recording.map_audio(lambda samples: rng.normal(0, 0.003, samples.shape))
    return room_noise.write(path, audio=audio)


def test_prepared_clip_has_aligned_arrays_and_phones(demo_clip):
    assert demo_clip.mouth_rois.shape == (demo_clip.frame_count, 96, 96)
    assert demo_clip.samples.shape == (demo_clip.frame_count * SAMPLES_PER_FRAME,)
    assert (demo_clip.is_labeled, demo_clip.has_audio, demo_clip.has_video) == (True, True, True)
    assert [word.word for word in demo_clip.words] == ["four", "seven", "one", "five"]
    assert demo_clip.words[0].phones == ("F", "AO", "R")
    assert all(np.diff([time for word in demo_clip.words for time in word.boundaries]) >= 0)


def test_audio_file_has_no_rois(demo_recording, prepare_clip, tmp_path):
    path = demo_recording.write(tmp_path / "a.wav", video=None, audio="pcm_s16le")
    clip = prepare_clip(Utterance(path, "4715"))
    assert (clip.has_video, clip.mouth_rois.shape, len(clip.words)) == (False, (0, 96, 96), 4)


@pytest.mark.parametrize("audio", [None, "aac"])
def test_mouthed_clip_is_aligned_from_lips_and_has_no_audio(
    audio, demo_recording, demo_clip, prepare_clip, tmp_path
):
    path = write_unvoiced_demo(demo_recording, tmp_path / "a.mp4", audio)
    clip = prepare_clip(Utterance(path, "4715"))
    assert not clip.has_audio
    assert not clip.samples.any()
    for actual, expected in zip(clip.words, demo_clip.words, strict=True):
        assert actual.word == expected.word
        assert expected.start < (actual.start + actual.end) / 2 < expected.end


def test_empty_text_means_silence_only_without_a_voice(demo_recording, prepare_clip, tmp_path):
    unvoiced_path = write_unvoiced_demo(demo_recording.freeze(), tmp_path / "a.mp4")
    assert prepare_clip(Utterance(unvoiced_path, "")).is_labeled
    assert not prepare_clip(Utterance(unvoiced_path, "", has_transcript=False)).is_labeled
    assert not prepare_clip(Utterance(DEMO_CLIP_PATH, "")).is_labeled


def test_span_with_a_separate_audio_file(demo_recording, demo_clip, prepare_clip, tmp_path):
    recording = demo_recording.freeze().concatenate(demo_recording)
    video_path = recording.write(tmp_path / "a.mp4", audio=None)
    audio_path = recording.write(
        tmp_path / "a.wav", video=None, audio="pcm_s16le", sample_rate=SAMPLE_RATE
    )
    span = demo_recording.duration, recording.duration
    clip = prepare_clip(Utterance(video_path, "4715", span=span, audio_path=audio_path))
    assert abs(clip.frame_count - len(demo_recording.frames)) <= 1
    assert clip.visibility_mask.mean() > 0.95
    expected_starts = [word.start for word in demo_clip.words]
    assert [word.start for word in clip.words] == pytest.approx(expected_starts, abs=0.05)


def test_media_stay_on_disk(demo_clip, prepare_clip):
    tracemalloc.start()
    clips = [prepare_clip(DEMO_UTTERANCE) for _ in range(20)]
    allocated_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert allocated_bytes < demo_clip.mouth_rois.nbytes
    assert np.array_equal(clips[-1].mouth_rois, demo_clip.mouth_rois)


def test_changed_text_reuses_the_media_but_not_the_labels(demo_clip, prepare_clip):
    clip = prepare_clip(dataclasses.replace(DEMO_UTTERANCE, text="for seven won five"))
    assert clip.media_directory == demo_clip.media_directory
    assert clip.cache_key != demo_clip.cache_key
    assert clip.words[0].word == "for"


def test_interrupted_cache_entry_is_computed_again(tmp_path):
    with pytest.raises(ValueError, match="allow_pickle"):
        cache.ensure_cached(tmp_path, lambda: {"a": np.zeros(2), "b": np.array([None])})
    cache.ensure_cached(tmp_path, lambda: {"a": np.ones(2)})
    cache.ensure_cached(tmp_path, lambda: pytest.fail("a complete entry was computed again"))
    assert cache.load_array(tmp_path, "a").tolist() == [1, 1]


def test_source_hash_follows_imports_and_ignores_comments(tmp_path, monkeypatch):
    def compute_hash(name, **sources):
        sources = {
            "task": "def run():\n    from lipread.package import loss",
            "loss": "WEIGHT = 1",
            "unused": "",
        } | sources
        (directory := tmp_path / name / "lipread" / "package").mkdir(parents=True)
        for module, source in sources.items():
            (directory / f"{module}.py").write_text(source)
        monkeypatch.setattr(cache, "_PACKAGE_PARENT", tmp_path / name)
        return cache.compute_source_hash.__wrapped__("lipread.package.task")

    original = compute_hash("original")
    assert compute_hash("commented", loss='"""Docstring."""\nWEIGHT = 1  # comment') == original
    assert compute_hash("unrelated", unused="WEIGHT = 2") == original
    assert compute_hash("edited", loss="WEIGHT = 2") != original


def test_manifest_phones_are_used_without_a_voice():
    words = TimedWord("again", 0.2, 0.6), TimedWord("now", 0.7, 1.0), TimedWord("bin", 1.0, 1.3)
    rows = [("sil", 0, 0.2), ("ax", 0.2, 0.25), ("g", 0.25, 0.3), ("EH1", 0.3, 0.5)]
    rows += [("n", 0.5, 0.6), ("n", 0.7, 0.75), ("??", 0.75, 1.0)]
    phones = tuple(TimedPhone(*row) for row in rows)
    utterance = Utterance(Path("a.mp4"), "again now bin", words=words, phones=phones)
    again, now, bin_ = align_utterance(utterance, NO_AUDIO)
    assert again == AlignedWord("again", ("AH", "G", "EH", "N"), (0.2, 0.25, 0.3, 0.5, 0.6))
    # A word with an unknown phone, or with none, is divided evenly.
    assert now.boundaries == pytest.approx((0.7, 0.85, 1.0))
    assert bin_.boundaries == pytest.approx((1.0, 1.1, 1.2, 1.3))


@pytest.mark.parametrize(("shift", "uses_manifest"), [(0.05, False), (0.3, True)])
def test_manifest_phones_are_used_if_pocketsphinx_disagrees(shift, uses_manifest, demo_clip):
    words = tuple(TimedWord(w.word, w.start + shift, w.end + shift) for w in demo_clip.words)
    phones = tuple(TimedPhone("zh", word.start, word.end) for word in words)
    utterance = dataclasses.replace(DEMO_UTTERANCE, words=words, phones=phones)
    alignment = align_utterance(utterance, read_audio(DEMO_CLIP_PATH))
    assert (alignment[0].phones == ("ZH",)) == uses_manifest


def test_unit_labels_follow_the_phone_boundaries():
    units = build_unit_inventory()
    labels = compute_unit_labels([AlignedWord("by", ("B", "AY"), (0.04, 0.08, 0.2))], 12, units)
    assert [units.phones[unit] for unit in labels] == ["sil"] * 2 + ["B"] * 2 + ["AY"] * 6 + [
        "sil"
    ] * 2
    assert list(dict.fromkeys(labels)) == [SILENCE_UNIT, *units.get_unit_ids("by", ("B", "AY"))]
