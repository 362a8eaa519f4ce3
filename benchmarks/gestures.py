"""Measure gesture detection on synthetic gestures, and its false alarms on real speech.

PYTHONPATH=tests python benchmarks/gestures.py DATA

A gesture is a warp, with random timing and amplitude, of a GRID speaker's most static frames,
played forward and backward. Each speaker enrolls three of each gesture; other clips of the speaker
provide the trials and the speech. The CREMA-D actor is enrolled likewise, for false alarms only.
"""

from lipread.core.parallel import limit_library_threads

limit_library_threads()

# ruff: noqa: E402
import argparse
import itertools
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from gesture_fixtures import GESTURE_WARPS, synthesize_gesture
from media_fixtures import Recording

import lipread
from lipread.core.constants import FRAME_RATE
from lipread.datasets.loading import load_dataset
from lipread.media.reader import MediaReader

SPEAKERS = ("s2", "s3", "s4", "s30", "s31", "s33")
ENROLLMENT_COUNT = 3  # per gesture and speaker
TRIAL_COUNT = 3
SPEECH_CLIP_COUNT = 5  # per speaker
GESTURE_CLIP_FRAMES = 50


def read_static_frames(path, model, frame_count=6):
    """Return the consecutive RGB frames with the least facial motion."""
    motion = lipread.face_motion(path, model=model)
    speeds = np.max([flow.speed for flow in motion.regions.values()], 0)
    totals = np.convolve(np.where(motion.seen, speeds, 1e3), np.ones(frame_count), "valid")
    start_time = totals.argmin() / motion.rate
    with MediaReader(path, audio=False) as reader:
        frames = reader.read_frames(color=True)
        images = (frame.image for frame in frames if frame.time >= start_time - 0.01)
        return list(itertools.islice(images, frame_count))


def record_gesture(static_frames, gesture, model, rng):
    cycle = itertools.cycle(static_frames + static_frames[-2:0:-1])
    frames = synthesize_gesture(
        list(itertools.islice(cycle, GESTURE_CLIP_FRAMES)),
        gesture,
        model.sessions.faces,
        rise=rng.integers(3, 8),
        hold=rng.integers(8, 18),
        strength=rng.uniform(0.7, 1.3),
    )
    return Recording(frames, np.arange(len(frames)) / FRAME_RATE, np.zeros((0, 1)))


def enroll_gestures(static_clips, directory, model, rng):
    """Enroll each gesture once per list of frames in `static_clips`. Return the profile's path."""
    for gesture in GESTURE_WARPS:
        (directory / gesture).mkdir(parents=True)
        for index, static_frames in enumerate(static_clips):
            recording = record_gesture(static_frames, gesture, model, rng)
            recording.write(directory / gesture / f"{index}.mp4", audio=None)
    lipread.enroll(directory, directory / "profile", gestures=True)
    return directory / "profile"


def detect_gestures(timed_images, profile_path, model):
    stream = model.stream("lips", profile=profile_path)
    events = [event for time, image in timed_images for event in stream.push_video(image, time)]
    return [event.text for event in events + stream.flush() if event.event == "gesture"]


def count_false_alarms(paths, profile_path, model):
    counts = Counter(clips=len(paths))
    for path in paths:
        with MediaReader(path, audio=False) as reader:
            counts.update(detect_gestures(reader.read_frames(), profile_path, model))
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", type=Path, metavar="DATA")
    data_directory = parser.parse_args().data_directory
    model, rng = lipread.load_model(), np.random.default_rng(0)
    utterances = [
        utterance for utterance in load_dataset(data_directory / "grid") if utterance.words
    ]
    outcomes, false_alarms = Counter(), Counter()
    with tempfile.TemporaryDirectory() as directory:
        for speaker in SPEAKERS:
            paths = [utterance.path for utterance in utterances if utterance.speaker == speaker]
            static_clips = [
                read_static_frames(path, model) for path in paths[: ENROLLMENT_COUNT + TRIAL_COUNT]
            ]
            profile_path = enroll_gestures(
                static_clips[:ENROLLMENT_COUNT], Path(directory, speaker), model, rng
            )
            for gesture, frames in itertools.product(
                GESTURE_WARPS, static_clips[ENROLLMENT_COUNT:]
            ):
                recording = record_gesture(frames, gesture, model, rng)
                timed_images = zip(recording.times, recording.frames, strict=True)
                labels = detect_gestures(timed_images, profile_path, model)
                outcome = "correct" if labels == [gesture] else "wrong" if labels else "missed"
                outcomes[gesture, outcome] += 1
            false_alarms += count_false_alarms(paths[-SPEECH_CLIP_COUNT:], profile_path, model)
        print("synthetic gestures:", dict(sorted(outcomes.items())))
        print("false alarms on GRID speech:", dict(false_alarms))
        paths = sorted((data_directory / "crema").glob("*.flv"))
        static_clips = [read_static_frames(path, model) for path in paths[-ENROLLMENT_COUNT:]]
        profile_path = enroll_gestures(static_clips, Path(directory, "crema"), model, rng)
        false_alarms = count_false_alarms(paths, profile_path, model)
        print("false alarms on CREMA-D speech:", dict(false_alarms))


if __name__ == "__main__":
    main()
