import os
from pathlib import Path

import pytest

import lipread
from lipread.core.parallel import limit_library_threads

limit_library_threads()  # before NumPy is imported, so the fixtures import their modules lazily


@pytest.fixture(scope="session")
def data_directory():
    default = Path(__file__).parents[2] / "shared" / "data"
    directory = Path(os.environ.get("LIPREAD_DATA", default))
    if not (directory / "grid" / "manifest.jsonl").exists():
        pytest.skip("needs the real recordings: set LIPREAD_DATA to their directory")
    return directory


@pytest.fixture(scope="session")
def model():
    return lipread.load_model()


@pytest.fixture(scope="session")
def pinned_model_path():
    """A model that never changes, and reads the synthetic demo's lips with a wide margin.

    Tests of decoding and tracking use it, so that they do not depend on the default model.
    """
    return Path(__file__).parent / "fixtures" / "a247db4" / "digits.lipread"


@pytest.fixture(scope="session")
def stub_model_path(tmp_path_factory):
    """A model file with hand-built encoders. See stub_encoder.py."""
    from stub_encoder import build_stub_model_file

    path = tmp_path_factory.mktemp("stub") / "stub.lipread"
    build_stub_model_file().save(path)
    return path


@pytest.fixture(scope="session")
def stub_model(stub_model_path):
    return lipread.load_model(stub_model_path)


@pytest.fixture(scope="session")
def demo_recording():
    from media_fixtures import Recording

    from lipread.tasks.demo import DEMO_CLIP_PATH

    return Recording.read(DEMO_CLIP_PATH)


@pytest.fixture
def run_cli(capsys, monkeypatch):
    """Run the command in this process, and return (exit code, stdout, stderr)."""
    from lipread.cli.app import main
    from lipread.core.progress import logger

    def run_main(*arguments):
        monkeypatch.setattr("sys.argv", ["lipread", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capsys.readouterr()

    yield run_main
    logger.handlers, logger.propagate = [], True
