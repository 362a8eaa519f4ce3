"""Measure the front end's recall on FairFace's test photos, and how often it sees the mouth.

python benchmarks/face_detection.py DATA [--yaws work/yaws.json]

Each photo is shown for three frames: off center on a wider canvas, rotated by quarter turns, and
cropped so that the face fills the frame. With --yaws, from pipelines/label_faces.py --test, the
near-frontal photos are also reported by FairFace's groups. The yaws are model-labelled.
"""

from lipread.core.parallel import limit_library_threads

limit_library_threads()

# ruff: noqa: E402
import argparse
import json
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

from lipread.face.alignment import SimilarityTransform, extract_aligned_patch
from lipread.face.tracking import FaceTracker
from lipread.models.model_file import DEFAULT_MODEL_PATH, ModelFile

MAX_FRONTAL_YAW_DEGREES = 30
CANVAS_MARGINS = (40, 96, 300, 116)  # top, bottom, left, right
CLOSE_UP_SIZE = (240, 426)  # a 9:16 frame that is 1.2 face units wide
CLOSE_UP_PIXELS_PER_UNIT = 200


def detect_faces(sessions, image):
    tracker = FaceTracker(sessions)
    tracks_by_frame = [tracker.update(image, frame_index / 25) for frame_index in range(3)]
    return [track.detection for track in tracks_by_frame[-1]]


def match_transform(detections, expected):
    """Keep the detections with about the `expected` center, size and roll."""
    return [
        detection
        for detection in detections
        if abs((detection.transform.center - expected.center) / expected.axis) < 0.25
        and abs(detection.transform.axis / expected.axis - 1) < 0.25
    ]


def iter_variants(photo, canvas, transform):
    """Yield (name, image, expected transform), given the face's `transform` on the canvas."""
    center, axis = transform
    top, _, left, _ = CANVAS_MARGINS
    crop_transform = SimilarityTransform(center - complex(left, top), abs(axis))
    close_up = extract_aligned_patch(photo, crop_transform, CLOSE_UP_SIZE, CLOSE_UP_PIXELS_PER_UNIT)
    close_up_axis = CLOSE_UP_PIXELS_PER_UNIT * axis / abs(axis)
    yield "close-up", close_up, SimilarityTransform(complex(*CLOSE_UP_SIZE) / 2, close_up_axis)
    for degrees in (90, 180, 270):
        center, axis = 1j * center + len(canvas) - 1, 1j * axis
        canvas = cv2.rotate(canvas, cv2.ROTATE_90_CLOCKWISE)
        yield f"rotated by {degrees} degrees", canvas, SimilarityTransform(center, axis)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", type=Path, metavar="DATA")
    parser.add_argument("--yaws", type=Path)
    arguments = parser.parse_args()
    directory = arguments.data_directory / "fairface"
    yaws = json.loads(arguments.yaws.read_text()) if arguments.yaws else {}
    sessions = ModelFile.load(DEFAULT_MODEL_PATH).face_front_end.create_sessions()
    detections_by_group, extra_face_count = defaultdict(list), 0
    for row in map(json.loads, (directory / "manifest.jsonl").read_text("utf-8").splitlines()):
        if row["split"] != "test":
            continue
        photo = cv2.imread(str(directory / row["path"]), cv2.IMREAD_GRAYSCALE)
        canvas = cv2.copyMakeBorder(photo, *CANVAS_MARGINS, cv2.BORDER_CONSTANT, value=110)
        detections = detect_faces(sessions, canvas)
        extra_face_count += len(detections) > 1
        top, _, left, _ = CANVAS_MARGINS
        center = complex(left + photo.shape[1] / 2, top + len(photo) / 2)
        detections = [
            detection
            for detection in detections
            if abs(detection.transform.center - center) < len(photo) / 3
        ]
        detections_by_group["any pose"].append(detections)
        if abs(yaws.get(row["path"], 90)) < MAX_FRONTAL_YAW_DEGREES:
            for group in ("frontal", f"frontal, {row['group']}"):
                detections_by_group[group].append(detections)
        if detections:
            for name, image, expected in iter_variants(photo, canvas, detections[0].transform):
                matches = match_transform(detect_faces(sessions, image), expected)
                detections_by_group[name].append(matches)
    print(f"{'group':<28}{'photos':>7}{'tracked':>9}{'mouth visible':>15}")
    for group, results in sorted(detections_by_group.items()):
        recall = np.mean([bool(faces) for faces in results])
        mouth_recall = np.mean([any(face.mouth_logit > 0 for face in faces) for faces in results])
        print(f"{group:<28}{len(results):>7}{recall:>9.1%}{mouth_recall:>15.1%}")
    print(f"{extra_face_count} photos gave a second face, real or false")


if __name__ == "__main__":
    main()
