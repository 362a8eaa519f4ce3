"""Label faces with MediaPipe Face Mesh, the teacher of the landmark network.

MediaPipe's version pins conflict with lipread's, so run this in a separate environment:

    pip install mediapipe==0.10.21
    python pipelines/label_faces.py DATA work/faces.npz

It reads only `train` rows. No speaker of a GRID fold is among them, so one front end serves every
fold. With --test it writes the yaw of each FairFace test photo, for benchmarks/face_detection.py.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

import cv2
import mediapipe as mp
import numpy as np

IMAGE_SIDE = 160  # pixels, as stored
# GRID's `train` split has one speaker, so it is subsampled.
CLIP_STRIDE = 4
FRAME_INDICES = (23, 35, 47, 59)
LEFT_OUTER_EYE = 33  # Face Mesh indices
RIGHT_OUTER_EYE = 263


def list_paths(corpus_directory: Path, split: str = "train") -> list[Path]:
    rows = map(json.loads, (corpus_directory / "manifest.jsonl").read_text("utf-8").splitlines())
    return [corpus_directory / row["path"] for row in rows if row["split"] == split]


def iter_training_images(data_directory: Path) -> Iterator[np.ndarray]:
    """Yield square BGR images."""
    for path in list_paths(data_directory / "fairface"):
        yield cv2.imread(str(path))
    for path in list_paths(data_directory / "grid")[::CLIP_STRIDE]:
        capture = cv2.VideoCapture(str(path))
        for frame_index in range(FRAME_INDICES[-1] + 1):
            is_decoded, frame = capture.read()
            if is_decoded and frame_index in FRAME_INDICES:
                height, width = frame.shape[:2]
                yield frame[:, (width - height) // 2 :][:, :height]


def predict_mesh(teacher, image: np.ndarray) -> np.ndarray | None:
    """Return each point's (x, y, depth), relative to the side of the square `image`."""
    # The teacher's detector misses a face that fills the image.
    side, margin = len(image), len(image) // 4
    padded = cv2.copyMakeBorder(image, margin, margin, margin, margin, cv2.BORDER_CONSTANT)
    faces = teacher.process(cv2.cvtColor(padded, cv2.COLOR_BGR2RGB)).multi_face_landmarks
    if not faces:
        return None
    mesh = np.array([(point.x, point.y, point.z) for point in faces[0].landmark])
    return (mesh * len(padded) - margin) / side


def label_training_images(teacher, data_directory: Path, output_path: Path) -> None:
    images, meshes = [], []
    for image in iter_training_images(data_directory):
        if (mesh := predict_mesh(teacher, image)) is not None:
            meshes.append(mesh[:, :2] * IMAGE_SIDE - 0.5)
            gray = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
            images.append(cv2.resize(gray, (IMAGE_SIDE, IMAGE_SIDE), interpolation=cv2.INTER_AREA))
    np.savez(output_path, pictures=np.stack(images), meshes=np.stack(meshes).astype(np.float32))
    print(f"wrote {len(images)} model-labelled faces to {output_path}")


def label_test_yaws(teacher, data_directory: Path, output_path: Path) -> None:
    """Write each test photo's yaw in degrees, from the depths of the outer eye corners."""
    yaws = {}
    for path in list_paths(data_directory / "fairface", "test"):
        if (mesh := predict_mesh(teacher, cv2.imread(str(path)))) is not None:
            eye_axis = mesh[RIGHT_OUTER_EYE] - mesh[LEFT_OUTER_EYE]
            yaws[path.name] = np.degrees(np.arcsin(eye_axis[2] / np.linalg.norm(eye_axis)))
    output_path.write_text(json.dumps(yaws))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", type=Path, help="contains fairface/ and grid/")
    parser.add_argument("output_path", type=Path)
    parser.add_argument("--test", action="store_true")
    arguments = parser.parse_args()
    arguments.output_path.parent.mkdir(parents=True, exist_ok=True)
    label_images = label_test_yaws if arguments.test else label_training_images
    with mp.solutions.face_mesh.FaceMesh(static_image_mode=True, refine_landmarks=True) as teacher:
        label_images(teacher, arguments.data_directory, arguments.output_path)


if __name__ == "__main__":
    main()
