"""Errors for a broken OpenCV installation."""

import os
import sys

import pytest
from media_fixtures import run_command

import lipread
from lipread.tasks.demo import DEMO_CLIP_PATH

BROKEN_OPENCV_SOURCES = {
    "outdated": "__version__ = '4.12.0'",
    "needs_display": "raise ImportError('libGL.so.1: cannot open shared object file')",
    "uninstalled": "",
}


@pytest.mark.parametrize("name", BROKEN_OPENCV_SOURCES)
def test_overwritten_opencv_is_reported_with_the_remedy(name, tmp_path):
    (tmp_path / "cv2.py").write_text(BROKEN_OPENCV_SOURCES[name])
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    process = run_command("transcribe", DEMO_CLIP_PATH, env=environment, text=True)
    assert (process.returncode, process.stderr.count("\n")) == (1, 1)
    assert "pip install 'opencv-python-headless" in process.stderr


def test_python_api_reports_a_missing_opencv(monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    monkeypatch.delitem(vars(lipread), "find_faces", raising=False)
    with pytest.raises(lipread.LipreadError, match="opencv-python-headless"):
        lipread.find_faces(DEMO_CLIP_PATH)
