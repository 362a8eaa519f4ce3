"""Clips for the accuracy benchmarks: tracked once and cached, and spliced into digit strings."""

import dataclasses
import pickle
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import av
import numpy as np

from lipread.core.constants import FRAME_RATE, SAMPLE_RATE, SAMPLES_PER_FRAME
from lipread.core.filesystem import compute_cache_key, compute_file_hash
from lipread.core.types import FloatArray, Seconds
from lipread.datasets.noise import NoiseCondition
from lipread.datasets.utterance import TimedWord, Utterance
from lipread.face.mouth_roi import TrackedFrame
from lipread.face.tracked_clip import TrackedClip
from lipread.face.tracking import FaceFrontEnd
from lipread.inference.options import InputOptions
from lipread.text.lexicon import DIGITS
from lipread.training.data.cache import compute_source_hash, ensure_cached, load_array

MIN_CLIPS_FOR_SPLICING = 9  # per speaker
EDGE_PAUSE_SECONDS = 0.4  # before and after a spliced string
_SPEECH_MARGIN_SECONDS = 0.2  # the mouth moves for this long before and after the audible speech
_MIN_REST_FRAMES = 3
_MAX_REST_FRAMES = FRAME_RATE


class Sample(NamedTuple):
    utterance: Utterance
    clip: TrackedClip

    @property
    def digit(self) -> TimedWord:
        """The first digit word. The utterance must have word times."""
        return next(word for word in self.utterance.words if word.word in DIGITS)

    def with_audio(self, samples: FloatArray) -> Self:
        return self._replace(clip=self.clip.with_audio(samples.astype(np.float32)))

    def with_frames(self, frames: Iterable[TrackedFrame]) -> Self:
        frames = list(frames)
        return self._replace(clip=dataclasses.replace(self.clip, read_frames=lambda: frames))

    def with_noise(self, noise: NoiseCondition) -> Self:
        return self._replace(clip=self.clip.with_noise(noise, self.utterance))


class TrackedClipCache:
    """Stores tracked frames and 16 kHz samples, keyed on the media, the front end and the code."""

    def __init__(self, directory: Path, front_end: FaceFrontEnd) -> None:
        self._directory = directory
        self._sessions = front_end.create_sessions()
        self._key = compute_cache_key(compute_source_hash(TrackedClip.__module__), front_end)

    def load_clip(
        self, path: Path, transcode: Callable[[], bytes] | None = None, variant_key: str = ""
    ) -> TrackedClip:
        """Return the clip at `path`, or the file from `transcode`, which `variant_key` names."""
        key = compute_cache_key(self._key, compute_file_hash(path), variant_key)
        entry = ensure_cached(
            self._directory / key, lambda: self._track(transcode() if transcode else path)
        )
        clip = TrackedClip(
            read_frames=lambda: pickle.loads(load_array(entry, "frames")),
            read_audio_chunks=tuple,
            duration=float(load_array(entry, "duration")[0]),
            has_video=True,
            has_audio=False,
        )
        return clip.with_audio(np.array(load_array(entry, "samples")))

    def _track(self, source: Path | bytes) -> dict[str, FloatArray]:
        clip = TrackedClip.from_file(source, self._sessions, InputOptions())
        return {
            "frames": np.frombuffer(pickle.dumps(list(clip.read_frames())), np.uint8),
            "samples": clip.read_mono_samples(),
            "duration": np.array([clip.duration]),
        }


def select_timed(samples: Iterable[Sample]) -> list[Sample]:
    """Keep the samples that have word times."""
    return [sample for sample in samples if sample.utterance.words]


def group_by_speaker(samples: Iterable[Sample]) -> dict[str, list[Sample]]:
    """Group the timed samples of the speakers who have at least MIN_CLIPS_FOR_SPLICING.

    If no speaker has that many, as in a run with --max-clips, those with the most are kept.
    """
    groups = defaultdict(list)
    for sample in select_timed(samples):
        groups[sample.utterance.speaker].append(sample)
    min_count = min(MIN_CLIPS_FOR_SPLICING, max(map(len, groups.values())))
    return {name: group for name, group in groups.items() if len(group) >= min_count}


def splice_strings(
    samples: Iterable[Sample], count: int, lengths: Sequence[int], seed: int
) -> Iterator[Sample]:
    """Yield `count` digit strings, from each speaker in turn, at 0.6 to 1.3 times the speed.

    Every second round of speakers has pauses of 0.1 to 0.4 s between the digits.
    """
    rng, groups = np.random.default_rng(seed), list(group_by_speaker(samples).values())
    for string_index in range(count):
        round_index, speaker_index = divmod(string_index, len(groups))
        group = groups[speaker_index]
        sources = [group[index] for index in rng.integers(len(group), size=rng.choice(lengths))]
        pauses = rng.uniform(0.1, 0.4, len(sources)) * (round_index % 2)
        yield splice_digits(sources, pauses, rng.uniform(0.6, 1.3))


def splice_digits(samples: Sequence[Sample], pauses: Sequence[Seconds], speed: float) -> Sample:
    """Join the digit of each sample with hard cuts, and change the tempo by the factor `speed`.

    `pauses[i]` seconds of the resting face follow digit i, except that the string begins and ends
    with EDGE_PAUSE_SECONDS.
    """
    segments = [_extract_rest(samples[0], EDGE_PAUSE_SECONDS)]
    for sample, pause in zip(samples, [*pauses[:-1], EDGE_PAUSE_SECONDS], strict=True):
        segments += [_extract_word(sample, sample.digit), _extract_rest(sample, pause)]
    return _join_segments(samples[0].utterance, segments, speed)


def build_resting_face(sample: Sample, duration: Seconds) -> Sample:
    """Return `duration` seconds of the speaker at rest, with the audio of the same frames."""
    return _join_segments(sample.utterance, [_extract_rest(sample, duration)], 1.0)


def change_tempo(samples: FloatArray, speed: float) -> FloatArray:
    """Change the tempo of 16 kHz `samples` by a factor of at least 0.5, keeping the pitch."""
    if speed == 1:
        return samples
    graph = av.filter.Graph()
    source = graph.add_abuffer(sample_rate=SAMPLE_RATE, format="flt", layout="mono")
    graph.link_nodes(source, graph.add("atempo", str(speed)), graph.add("abuffersink")).configure()
    frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
    frame.sample_rate, chunks = SAMPLE_RATE, []
    graph.push(frame)
    graph.push(None)
    try:
        while True:
            chunks.append(graph.pull().to_ndarray()[0])
    except EOFError:
        return np.concatenate(chunks)


class _Segment(NamedTuple):
    frames: list[TrackedFrame]  # timed from the start of the segment
    samples: FloatArray
    word: str = ""


def _extract_word(sample: Sample, word: TimedWord) -> _Segment:
    first, last = (round(time * FRAME_RATE) for time in (word.start, word.end))
    frames = sample.clip.slice_time(first / FRAME_RATE, last / FRAME_RATE).read_frames()
    return _Segment(list(frames), _read_frame_audio(sample)[first:last].ravel(), word.word)


def _extract_rest(sample: Sample, duration: Seconds) -> _Segment:
    """Play the longer of the silences around the sentence forward and backward for `duration`."""
    frames, words = list(sample.clip.read_frames()), sample.utterance.words
    before = [frame for frame in frames if frame.time < words[0].start - _SPEECH_MARGIN_SECONDS]
    after = [frame for frame in frames if frame.time > words[-1].end + _SPEECH_MARGIN_SECONDS]
    if frames[-1].time - words[-1].end > words[0].start:
        rest = frames[-np.clip(len(after), _MIN_REST_FRAMES, _MAX_REST_FRAMES) :]
    else:
        rest = frames[: np.clip(len(before), _MIN_REST_FRAMES, _MAX_REST_FRAMES)]
    cycle = rest + rest[-2:0:-1]
    played = [cycle[index % len(cycle)] for index in range(round(duration * FRAME_RATE))]
    audio = _read_frame_audio(sample)[[round(frame.time * FRAME_RATE) for frame in played]]
    retimed = [frame._replace(time=index / FRAME_RATE) for index, frame in enumerate(played)]
    return _Segment(retimed, audio.ravel())


def _read_frame_audio(sample: Sample) -> FloatArray:
    """Return the audio as (frames, SAMPLES_PER_FRAME), padded with a second of silence."""
    samples = sample.clip.read_mono_samples()
    padding = SAMPLE_RATE + -len(samples) % SAMPLES_PER_FRAME
    return np.pad(samples, (0, padding)).reshape(-1, SAMPLES_PER_FRAME)


def _join_segments(source: Utterance, segments: Sequence[_Segment], speed: float) -> Sample:
    frames, words, start = [], [], 0.0
    for segment in segments:
        end = start + len(segment.samples) / SAMPLE_RATE
        for frame in segment.frames:
            # The segments come from different clips, but must form one track.
            mouths = dict(enumerate(frame.mouths.values(), 1))
            frames.append(frame._replace(time=(start + frame.time) / speed, mouths=mouths))
        if segment.word:
            words.append(TimedWord(segment.word, start / speed, end / speed))
        start = end
    text = " ".join(word.word for word in words)
    path = Path(f"{source.path.stem} {text}")  # the name seeds the choice of a noise segment
    utterance = dataclasses.replace(source, path=path, text=text, words=tuple(words), phones=())
    clip = TrackedClip(lambda: frames, tuple, start / speed, has_video=True, has_audio=True)
    samples = np.concatenate([segment.samples for segment in segments])
    return Sample(utterance, clip.with_audio(change_tempo(samples, speed)))
