"""Synthetic facial gestures, made by warping video frames around landmarks."""

import cv2
import numpy as np

from lipread.face.alignment import get_landmark_indices, make_pixel_grid
from lipread.face.tracking import FaceTracker

# Each warp is (landmark, displacement, Gaussian radius), in face units.
GESTURE_WARPS = {
    "brows": [(f"{side} brow", -0.08j, 0.16) for side in ("left", "right")],
    "blink": [(f"{side} upper lid", 0.07j, 0.07) for side in ("left", "right")],
    "smile": [
        ("left mouth corner", -0.07 - 0.05j, 0.16),
        ("right mouth corner", 0.07 - 0.05j, 0.16),
    ],
}


def synthesize_gesture(frames, gesture, face_sessions, *, start=10, rise=5, hold=12, strength=1.0):
    """Warp RGB `frames` with a trapezoidal envelope. `start`, `rise` and `hold` count frames."""
    knots = np.cumsum([start, rise, hold, rise])
    envelope = np.sin(np.interp(np.arange(len(frames)), knots, [0, 1, 1, 0]) * np.pi / 2) ** 2
    tracker, grid = FaceTracker(face_sessions), make_pixel_grid(frames[0].shape[1::-1])
    warped_frames = []
    for index, (frame, amplitude) in enumerate(zip(frames, envelope * strength, strict=True)):
        tracks = tracker.update(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), index / 25)
        if not tracks or not amplitude:
            warped_frames.append(frame)
            continue
        detection, source_points = tracks[0].detection, grid.copy()
        axis = detection.transform.axis
        for name, displacement, radius in GESTURE_WARPS[gesture]:
            shift = complex(displacement * axis * amplitude)
            target = detection.landmarks[get_landmark_indices(name)[0]] + shift
            distances = np.abs(grid - target) / abs(axis)
            source_points -= shift * np.exp(-np.square(distances / radius) / 2)
        x, y = source_points.real.copy(), source_points.imag.copy()
        warped_frames.append(cv2.remap(frame, x, y, cv2.INTER_LINEAR))
    return warped_frames
