"""Training the enhancer and the networks of the face front end."""

import functools

import cv2
import numpy as np
import pytest
import torch

import lipread
from lipread.core.onnx_session import OnnxSession
from lipread.face.alignment import LANDMARK_MESH_INDICES
from lipread.face.tracking import FaceTracker
from lipread.features.stft import BIN_COUNT
from lipread.media.reader import read_audio
from lipread.models.mask_estimator import INPUT_DIM, Enhancer
from lipread.tasks.demo import DEMO_DIGITS
from lipread.training.config import OptimizationConfig
from lipread.training.networks.mask_estimator import MaskEstimatorNetwork
from lipread.training.tasks.enhancer import EnhancerBatch, compute_enhancer_loss
from lipread.training.trainer import train_network


@pytest.mark.parametrize(
    ("network", "output_shape"),
    [("detector", (1, 5, 8, 8)), ("landmarks", (1, 2 + 2 * len(LANDMARK_MESH_INDICES)))],
)
def test_face_network_step_writes_a_graph_and_can_be_rerun(
    network, output_shape, model, demo_recording, tmp_path
):
    image = cv2.cvtColor(demo_recording.frames[0], cv2.COLOR_RGB2GRAY)
    (track,) = FaceTracker(model.sessions.faces).update(image, 0)
    mesh, landmarks = np.zeros((478, 2)), track.detection.landmarks
    mesh[list(LANDMARK_MESH_INDICES.values())] = np.c_[landmarks.real, landmarks.imag]
    np.savez(tmp_path / "faces.npz", pictures=[image], meshes=[mesh])
    pipeline_path, output_path = tmp_path / "a.toml", tmp_path / "net.onnx"
    pipeline_path.write_text(
        f'[[steps]]\ndo = "train-{network}"\nfaces = "faces.npz"\nout = "net.onnx"\nsteps = 2'
    )
    assert lipread.run_pipeline(pipeline_path)
    graph = output_path.read_bytes()
    assert OnnxSession(graph).run(np.zeros((1, 1, 64, 64), np.float32)).shape == output_shape
    assert lipread.run_pipeline(pipeline_path)
    assert output_path.read_bytes() == graph
    output_path.write_text("notes")
    with pytest.raises(lipread.UsageError, match="will not be overwritten"):
        lipread.run_pipeline(pipeline_path)


def test_pipeline_trains_an_enhancer_for_each_fold(demo_recording, tmp_path):
    demo_recording.write(tmp_path / "a.mp4")
    rows = "".join(f"a.mp4,{DEMO_DIGITS},{split},{split}\n" for split in ("train", "one", "two"))
    (tmp_path / "manifest.csv").write_text("path,text,speaker,split\n" + rows)
    (tmp_path / "p.toml").write_text(
        '[[steps]]\ndo = "train-enhancer"\nout = "e"\nfold_models = "folds"\n'
        "scenes = 2\nsteps = 1\nfold_steps = 1\n"
        'recipe = { folds = ["one", "two"], corpora = [{ path = "manifest.csv" }] }'
    )
    assert lipread.run_pipeline(tmp_path / "p.toml")
    paths = [tmp_path / "e", *sorted((tmp_path / "folds").iterdir())]
    assert len({Enhancer.load(path).onnx for path in paths}) == 3
    lipread.enhance(tmp_path / "a.mp4", tmp_path / "b.wav", enhancer=paths[0])
    assert read_audio(tmp_path / "b.wav").any()
    demo_recording.write(tmp_path / "a.mp4", audio=None)
    with pytest.raises(lipread.CorpusError, match="video with a voice"):
        lipread.run_pipeline(tmp_path / "p.toml")


def test_silent_window_gives_finite_enhancer_gradients(tmp_path):
    network, spectra = MaskEstimatorNetwork(), torch.zeros(2, 9, BIN_COUNT, dtype=torch.complex64)
    batch = EnhancerBatch(torch.zeros(2, 9, INPUT_DIM), spectra, spectra, torch.zeros(2, 9).long())
    train_network(
        network,
        lambda _: batch,
        functools.partial(compute_enhancer_loss, network),
        OptimizationConfig(steps=2, learning_rate=1e-3),
        checkpoint_path=tmp_path / "a.pt",
    )
    assert all(parameter.isfinite().all() for parameter in network.parameters())
