"""Generate the demo clip: an average of GRID's speakers who says digits in a synthetic voice.

    pip install '.[train]' piper-tts
    python pipelines/make_demo.py DATA/grid en_US-ljspeech-medium.onnx lipread/assets/demo.mp4

The voice is Piper's, trained on the public-domain LJ Speech. Each speaker's face is warped to the
mean face, and each of their digits is time-warped to the voice's. No frame shows any one person.
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import av
import cv2
import numpy as np
from piper import PiperVoice, SynthesisConfig

from lipread.core.constants import (
    FRAME_RATE,
    SAMPLE_RATE,
    SAMPLES_PER_FRAME,
    SAMPLES_PER_STEP,
    STEPS_PER_FRAME,
)
from lipread.datasets.utterance import Utterance
from lipread.face.alignment import SimilarityTransform, extract_aligned_patch
from lipread.face.tracking import FaceSessions, FaceTracker
from lipread.media.audio import resample_to_mono
from lipread.media.reader import MediaReader
from lipread.media.stream_decoder import AudioChunk
from lipread.models.model_file import DEFAULT_MODEL_PATH, ModelFile
from lipread.tasks.demo import DEMO_DIGITS
from lipread.text.lexicon import PRONUNCIATIONS
from lipread.text.normalization import tokenize_text
from lipread.text.units import build_unit_inventory
from lipread.training.data.alignment import align_utterance, compute_unit_labels
from lipread.training.data.preprocessing import PreparedClip, prepare_clips
from lipread.training.data.splits import read_trainable_utterances

FRAME_SIZE = (288, 320)  # width, height
PIXELS_PER_UNIT = 100.0
MAX_TOKENS = 3  # per digit and speaker
DIGIT_INDEX = 4  # in a GRID sentence
MOTION_GAIN = 1.4  # compensates for the damping by averaging
TRANSITION_FRAMES = 4  # between the resting face and a word
PAUSE = np.zeros(SAMPLE_RATE * 2 // 5, np.float32)
NOISE_FLOOR = 3e-4
UNITS = build_unit_inventory()


def synthesize_word(voice: PiperVoice, word: str) -> np.ndarray:
    """Return deterministic speech at SAMPLE_RATE."""
    config = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0, length_scale=0.85)
    (audio,) = voice.synthesize(f"{word}.", config)
    chunk = AudioChunk(0.0, audio.audio_float_array[:, None], audio.sample_rate)
    return resample_to_mono([chunk]) * 0.6


def extract_face_video(path: Path, sessions: FaceSessions) -> np.ndarray:
    """Return the aligned RGB face in each frame, with the scale and roll of the first frame."""
    tracker, faces, axis = FaceTracker(sessions), [], None
    with MediaReader(path, audio=False) as reader:
        for time, image in reader.read_frames(color=True):
            track = tracker.update(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), time)[0]
            axis = axis or track.detection.transform.axis
            transform = SimilarityTransform(track.mouth_transform.center - 0.55j * axis, axis)
            channels = [
                extract_aligned_patch(channel, transform, FRAME_SIZE, PIXELS_PER_UNIT)
                for channel in cv2.split(image)
            ]
            faces.append(cv2.merge(channels))
    return np.array(faces)


def warp_frames(target: np.ndarray, resting_face: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """Warp `frames` by the smoothed flow that registers `resting_face` to `target`."""
    gray_images = (
        cv2.cvtColor(image.astype(np.uint8), cv2.COLOR_RGB2GRAY) for image in (target, resting_face)
    )
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM).calc(*gray_images, None)
    source_points = cv2.GaussianBlur(flow, (0, 0), 6) + np.indices(FRAME_SIZE, np.float32).T
    warped = [
        cv2.remap(frame, source_points, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        for frame in frames
    ]
    return np.array(warped, np.float32)


def interpolate_frames(frames: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Sample (N, height, width, 3) `frames` at fractional `positions`."""
    lower = positions.astype(int)
    weights = (positions - lower).astype(np.float32)[:, None, None, None]
    return frames[lower] * (1 - weights) + frames[np.minimum(lower + 1, len(frames) - 1)] * weights


def compute_word_progress(labels: np.ndarray, word: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the frame position of each step of `word`, and its smoothed, increasing unit ID."""
    steps = np.flatnonzero(np.isin(labels, UNITS.get_unit_ids(word, PRONUNCIATIONS[word][0])))
    smoothed = np.convolve(np.pad(labels[steps], 1, "edge"), np.ones(3) / 3, "valid")
    return (steps - 0.5) / STEPS_PER_FRAME, smoothed + 1e-3 * np.arange(len(steps))


def select_clips(grid_directory: Path, words: list[str], model_path: Path) -> list[PreparedClip]:
    """Return each speaker's clips of `words`, and one other clip for the resting face."""
    groups = defaultdict(list)
    for utterance in read_trainable_utterances(grid_directory):
        digit = utterance.text.split()[DIGIT_INDEX]
        groups[utterance.speaker, digit if digit in words else ""].append(utterance)
    utterances = [
        utterance
        for (_, digit), group in groups.items()
        for utterance in group[: MAX_TOKENS if digit else 1]
    ]
    with tempfile.TemporaryDirectory() as cache_directory:
        clips = prepare_clips(utterances, model_path, Path(cache_directory))
    return [clip for clip in clips if clip.visibility_mask[:70].all()]


def render_average_speaker(
    clips: list[PreparedClip], words: list[str], labels: np.ndarray, sessions: FaceSessions
) -> np.ndarray:
    """Return the mean resting face plus the speakers' mean motion, timed by the unit `labels`."""
    videos = {clip: extract_face_video(clip.utterance.path, sessions) for clip in clips}
    resting_faces = {clip: np.median(videos[clip][np.r_[:5, -8:0]], 0) for clip in clips}
    speaker_faces = list({clip.utterance.speaker: resting_faces[clip] for clip in clips}.values())
    mean_face = np.mean(speaker_faces, 0)
    for _ in range(4):
        registered = [warp_frames(mean_face, face, face[None])[0] for face in speaker_faces]
        mean_face = np.mean(registered, 0)

    video = np.repeat(mean_face[None], len(labels) // STEPS_PER_FRAME, 0)
    for word in words:
        positions, progress = compute_word_progress(labels, word)
        first, last = (
            round(positions[0]) - TRANSITION_FRAMES,
            round(positions[-1]) + TRANSITION_FRAMES,
        )
        frame_indices = np.arange(first, last + 1)
        frame_progress = np.interp(frame_indices, positions, progress)
        motions = []
        for clip in (clip for clip in clips if clip.words[DIGIT_INDEX].word == word):
            clip_labels = compute_unit_labels(clip.words, clip.step_count, UNITS)
            clip_positions, clip_progress = compute_word_progress(clip_labels, word)
            source_positions = np.interp(frame_progress, clip_progress, clip_positions)
            motion = interpolate_frames(videos[clip], source_positions) - resting_faces[clip]
            motions.append(warp_frames(mean_face, resting_faces[clip], motion))
        envelope = (
            np.minimum(frame_indices - first, last - frame_indices) / TRANSITION_FRAMES
        ).clip(0, 1)
        video[frame_indices] += MOTION_GAIN * np.mean(motions, 0) * envelope[:, None, None, None]
    return video.clip(0, 255).astype(np.uint8)


def write_clip(path: Path, video: np.ndarray, samples: np.ndarray) -> None:
    with av.open(path, "w", container_options={"movflags": "faststart"}) as container:
        container.metadata["comment"] = "Synthetic: an average of GRID speakers, with a Piper voice"
        video_stream = container.add_stream("libx264", FRAME_RATE, {"crf": "17"})
        video_stream.cctx.width, video_stream.cctx.height = FRAME_SIZE
        audio_stream = container.add_stream("aac", SAMPLE_RATE, layout="mono")
        for image in video:
            container.mux(video_stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
        frame.sample_rate, frame.pts = SAMPLE_RATE, 0
        container.mux([*video_stream.encode(), *audio_stream.encode(frame), *audio_stream.encode()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("grid_directory", "voice_path", "output_path"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--model", type=Path, default=DEFAULT_MODEL_PATH, help="for face tracking")
    arguments = parser.parse_args()
    words, voice = tokenize_text(DEMO_DIGITS), PiperVoice.load(arguments.voice_path)
    parts = [part for word in words for part in (synthesize_word(voice, word), PAUSE)]
    samples = np.concatenate([PAUSE, *parts])
    samples = samples[: len(samples) - len(samples) % SAMPLES_PER_FRAME]
    samples += np.random.default_rng(0).normal(0, NOISE_FLOOR, len(samples)).astype(np.float32)
    aligned_words = align_utterance(Utterance(arguments.output_path, DEMO_DIGITS), samples)
    labels = compute_unit_labels(aligned_words, len(samples) // SAMPLES_PER_STEP, UNITS)
    clips = select_clips(arguments.grid_directory, words, arguments.model)
    sessions = ModelFile.load(arguments.model).face_front_end.create_sessions()
    sessions = sessions._replace(keyframe_interval=0)
    write_clip(
        arguments.output_path, render_average_speaker(clips, words, labels, sessions), samples
    )
    print(*aligned_words, sep="\n")


if __name__ == "__main__":
    main()
