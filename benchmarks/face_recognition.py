"""Measure the face recognition methods on ORL and the London set, against OpenCV's.

python benchmarks/face_recognition.py DATA [--methods gabor,network] [--speed|--calibrate|--kinds]

A photo in which no face is found counts as an error. OpenCV's recognizers are included if
opencv-contrib-python-headless is installed in place of opencv-python-headless. --calibrate reads
only GRID, and prints the constants in lipread/face_analysis/subspace_methods.py. --speed and
--kinds read FairFace's training photos; the labels in kinds.toml are model-labelled.
"""

from lipread.core.parallel import limit_library_threads

limit_library_threads()

# ruff: noqa: E402
import argparse
import math
import time
import tomllib
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

import lipread
from lipread.datasets.loading import load_dataset
from lipread.face_analysis.aligned_face import AlignedFace, extract_primary_faces, sample_tracks
from lipread.face_analysis.gallery import DEFAULT_THRESHOLD, Gallery
from lipread.face_analysis.subspace_methods import METHODS
from lipread.face_analysis.track_reader import FaceTrackReader
from lipread.inference.options import InputOptions

SPLIT_COUNT = 10
TRAINING_PHOTOS_PER_CLASS = 68  # as in a training fold of the London set
OPENCV_RECOGNIZERS = {
    "cv2 Eigen": "EigenFaceRecognizer",
    "cv2 Fisher": "FisherFaceRecognizer",
    "cv2 LBPH": "LBPHFaceRecognizer",
}
OPENCV_FACE_REGION = np.s_[:, 14:82]  # the columns of the pixel descriptor


def extract_faces(sources):
    """Return each source's AlignedFace, or None."""
    named_sources = {str(index): source for index, source in enumerate(sources)}
    sessions = lipread.load_model().sessions.faces
    faces, _ = extract_primary_faces(named_sources, sessions, InputOptions())
    return [faces.get(name, [None])[0] for name in named_sources]


def apply_side_light(paths):
    """Yield each photo as PNG, with one side darkened to a fifth. There are no cast shadows."""
    for index, path in enumerate(paths):
        photo = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
        ramp = np.linspace(-1, 1, photo.shape[1]) * (-1) ** index
        lit_photo = photo * (0.6 + 0.4 * np.tanh(6 * ramp))
        yield cv2.imencode(".png", lit_photo.astype(np.uint8))[1].tobytes()


def fit_classifier(method, examples, is_closed_set=None):
    """Return a function from a face to (nearest label, whether it passes the threshold)."""
    examples = [(str(label), face) for label, face in examples if face]
    if method in OPENCV_RECOGNIZERS:
        labels, label_ids = np.unique([label for label, _ in examples], return_inverse=True)
        recognizer = getattr(cv2.face, OPENCV_RECOGNIZERS[method]).create()
        recognizer.train([face.image[OPENCV_FACE_REGION].copy() for _, face in examples], label_ids)
        return lambda face: (
            labels[recognizer.predict(face.image[OPENCV_FACE_REGION].copy())[0]],
            True,
        )
    gallery = Gallery.fit(examples, method, is_closed_set=is_closed_set)

    def classify_face(face):
        scores, _ = gallery.score_faces([face])
        is_accepted = gallery.is_closed_set or scores.max() >= DEFAULT_THRESHOLD
        return gallery.labels[scores.argmax()], is_accepted

    return classify_face


def score_probes(classify_face, probes, *, use_threshold=False):
    """Return, for each (label, face), whether the prediction is correct."""
    outcomes = []
    for label, face in probes:
        prediction, is_accepted = classify_face(face) if face else (None, False)
        outcomes.append(prediction == str(label) and (is_accepted or not use_threshold))
    return outcomes


def score_open_set(method, known_labels, enrolled, probes):
    """Enroll only `known_labels`. Return the outcomes for their probes and for the impostors."""
    classify_face = fit_classifier(method, [row for row in enrolled if row[0] in known_labels])
    genuine = [row for row in probes if row[0] in known_labels]
    impostors = [face for label, face in probes if face and label not in known_labels]
    return {
        "named": score_probes(classify_face, genuine, use_threshold=True),
        "unknown": [not classify_face(face)[1] for face in impostors],
    }


def measure_accuracy(data_directory, methods):
    orl_paths = [
        data_directory / f"orl/s{person}/{photo}.png"
        for person in range(1, 41)
        for photo in range(1, 11)
    ]
    orl, orl_side_lit = (
        [(index // 10, face) for index, face in enumerate(extract_faces(sources))]
        for sources in (orl_paths, apply_side_light(orl_paths))
    )
    london = {
        expression: extract_faces(sorted((data_directory / "london" / expression).glob("*.jpg")))
        for expression in ("neutral", "smiling")
    }
    neutral, smiling = (list(enumerate(faces)) for faces in london.values())
    for method in methods:
        outcomes = defaultdict(list)
        for rng in map(np.random.default_rng, range(SPLIT_COUNT)):
            is_enrolled = np.concatenate([rng.permutation(10) < 5 for _ in range(40)])
            enrolled = [orl[index] for index in np.flatnonzero(is_enrolled)]
            probes, side_lit_probes = (
                [rows[index] for index in np.flatnonzero(~is_enrolled)]
                for rows in (orl, orl_side_lit)
            )
            classify_face = fit_classifier(method, enrolled)
            outcomes["orl"] += score_probes(classify_face, probes)
            outcomes["orl side light"] += score_probes(classify_face, side_lit_probes)
            if method in OPENCV_RECOGNIZERS:
                continue
            for name, known_labels, *rows in (
                ("orl 20", rng.permutation(40)[:20], enrolled, probes),
                ("orl 3", rng.permutation(40)[:3], enrolled, probes),
                ("london 51", rng.permutation(102)[:51], neutral, smiling),
            ):
                for metric, values in score_open_set(method, known_labels, *rows).items():
                    outcomes[f"{name}: {metric}"] += values
        if method != "cv2 Fisher":  # needs two photos per person
            outcomes["london"] = score_probes(fit_classifier(method, neutral), smiling)
        for fold in range(3):
            training, held_out = [], []
            for expression, faces in london.items():
                for person, face in enumerate(faces):
                    (held_out if person % 3 == fold else training).append((expression, face))
            classify_face = fit_classifier(method, training)
            outcomes["smile"] += score_probes(classify_face, held_out, use_threshold=True)
        print(method, flush=True)
        for name, values in outcomes.items():
            print(f"  {name:<20}{np.mean(values):>7.1%} of {len(values)}")


def measure_kinds(data_directory, methods):
    """Train on balanced samples of two classes, and test on the remaining balanced photos."""
    photo_ids = tomllib.loads(Path(__file__).with_name("kinds.toml").read_text("utf-8"))
    faces = {
        label: extract_faces(data_directory / f"fairface/{photo_id}.jpg" for photo_id in ids)
        for label, ids in photo_ids.items()
    }
    tasks = {
        "smile": (faces["slight-smile"] + faces["broad-smile"][:72], faces["neutral"]),
        "glasses": (faces["glasses"], faces["no-glasses"]),
    }
    training_count = 2 * TRAINING_PHOTOS_PER_CLASS
    for method in methods:
        for task, classes in tasks.items():
            outcomes, photo_count = [], min(map(len, classes))
            for rng in map(np.random.default_rng, range(SPLIT_COUNT)):
                orders = [rng.permutation(len(photos))[:photo_count] for photos in classes]
                rows = [
                    (class_id, classes[class_id][index])
                    for indices in np.transpose(orders)
                    for class_id, index in enumerate(indices)
                ]
                classify_face = fit_classifier(method, rows[:training_count], is_closed_set=True)
                outcomes += score_probes(classify_face, rows[training_count:])
            print(f"{method:<15}{task:<10}{np.mean(outcomes):>7.1%} of {len(outcomes)}", flush=True)


def calibrate_thresholds(data_directory, methods):
    """Find the relative distance that 95% of impostors exceed, among GRID's speakers."""
    faces, sessions = defaultdict(list), lipread.load_model().sessions.faces
    for utterance in load_dataset(data_directory / "grid"):
        if utterance.split != "test" and len(faces[utterance.speaker]) < 12:
            reader = FaceTrackReader(utterance.path, sessions, InputOptions())
            faces[utterance.speaker] += sample_tracks(reader, None)[0].faces[::2]
    for name in methods:
        method, relative_distances, squared_distances = METHODS[name], [], []
        for seed in range(30):
            speakers = np.random.default_rng(seed).permutation(list(faces))
            known_speakers, impostor_speakers = np.split(speakers, [3 + seed % 10])
            examples = [
                (speaker, face)
                for speaker in known_speakers
                for face in faces[speaker][::-1][: 1 + seed % 4]
            ]
            gallery = Gallery.fit(examples, name, is_closed_set=False)
            impostors = [face for speaker in impostor_speakers for face in faces[speaker][:4]]
            best_scores = np.array([gallery.score_faces([face])[0].max() for face in impostors])
            ratios = np.sqrt(np.log(best_scores) / math.log(DEFAULT_THRESHOLD))
            relative_distances += list(method.max_relative_distance * ratios)
            descriptors = np.array(list(map(method.compute_descriptor, impostors)))
            distances, _ = gallery.compute_distances(descriptors - gallery.mean_descriptor)
            squared_distances.append(distances.mean())
        print(
            f"{name:<15}max_relative_distance {np.quantile(relative_distances, 0.05):.2f}, "
            f"impostor_distance {np.mean(squared_distances):.3f}, "
            f"from {len(relative_distances)} trials of {len(faces)} speakers"
        )


def measure_speed(data_directory, methods, face_count=3000, query_count=200):
    photos = load_dataset(data_directory / "fairface", splits=["train"], allow_unlabeled=True)
    faces = list(filter(None, extract_faces(photo.path for photo in photos)))
    # Inverted copies make up the count.
    faces += [AlignedFace(face.image[::-1], face.landmarks) for face in faces]
    del faces[face_count:]
    for method in (name for name in methods if METHODS[name].max_labels >= len(faces)):
        start_time = time.process_time()
        classify_face = fit_classifier(method, enumerate(faces))
        fit_end_time = time.process_time()
        for face in faces[:query_count]:
            classify_face(face)
        query_ms = 1e3 * (time.process_time() - fit_end_time) / query_count
        fit_seconds = fit_end_time - start_time
        print(f"{method:<15}{len(faces)} labels: fit {fit_seconds:.0f} s, query {query_ms:.1f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", type=Path, metavar="DATA")
    parser.add_argument("--methods", type=lambda names: names.split(","))
    for option, section in (
        ("--speed", measure_speed),
        ("--calibrate", calibrate_thresholds),
        ("--kinds", measure_kinds),
    ):
        parser.add_argument(option, action="store_const", const=section, dest="section")
    arguments = parser.parse_args()
    has_baselines = not arguments.section and hasattr(cv2, "face")
    methods = arguments.methods or [*METHODS, *(OPENCV_RECOGNIZERS if has_baselines else ())]
    (arguments.section or measure_accuracy)(arguments.data_directory, methods)


if __name__ == "__main__":
    main()
