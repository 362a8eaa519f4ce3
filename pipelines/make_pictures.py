"""Generate the images in docs/pictures from the synthetic demo clip.

    python pipelines/make_pictures.py [--out docs/pictures] [--snr=-5]

It needs the `test` extra, and Chromium for the screenshot of the web page.
"""

import argparse
import io
import subprocess
import sys
import tempfile
from pathlib import Path

import av
from PIL import Image

from lipread.core.filesystem import open_atomic
from lipread.tasks.demo import DEMO_CLIP_PATH, DEMO_SNR_DB

REPOSITORY_ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(REPOSITORY_ROOT / "tests"))
from media_fixtures import LIPREAD_COMMAND, Recording  # noqa: E402
from server_fixtures import find_chromium, launch_browser, run_server  # noqa: E402

SLIDER_SNRS_DB = range(20, -20, -5)  # from the noise slider's position 1


def save_webp(image: Image.Image, path: Path) -> None:
    with open_atomic(path) as file:
        image.convert("RGB").save(file, "webp", quality=88, method=6)


def save_animation(video_path: Path, output_path: Path) -> None:
    with av.open(video_path) as container:
        frames = [frame.to_image() for frame in container.decode(video=0)]
    first, *others = (
        frame.resize((frame.width * 2 // 3, frame.height * 2 // 3)) for frame in frames
    )
    with open_atomic(output_path) as file:
        first.save(file, "webp", save_all=True, append_images=others, duration=40, quality=60)


def capture_page(temporary_directory: Path, snr_db: int) -> Image.Image:
    recording = Recording.read(DEMO_CLIP_PATH)
    with run_server() as server, launch_browser(recording, temporary_directory) as browser:
        page = browser.new_page(viewport={"width": 960, "height": 700})
        page.goto(server.url)
        page.click("#tab-clip")
        page.click("#clip-demo")
        page.locator("#clip-noise").fill(str(1 + SLIDER_SNRS_DB.index(snr_db)))
        page.wait_for_selector("#clip-noisy[src]", state="attached")
        page.locator("#track-lips button").first.click()
        page.wait_for_timeout(1500)  # until the player's controls stop animating
        return Image.open(io.BytesIO(page.screenshot(full_page=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=REPOSITORY_ROOT / "docs" / "pictures")
    parser.add_argument("--snr", type=int, default=int(DEMO_SNR_DB), choices=SLIDER_SNRS_DB)
    arguments = parser.parse_args()
    output_directory = arguments.out
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        plot_path, overlay_path = directory / "plot.png", directory / "overlay.mp4"
        for command in (
            ["transcribe", DEMO_CLIP_PATH, "--plot", plot_path, "--overlay", overlay_path],
            ["eigenmotions", "--out", directory / "eigenmotions.png"],
        ):
            subprocess.run([*LIPREAD_COMMAND, *command], check=True)
        for stem in ("plot", "eigenmotions"):
            save_webp(Image.open(directory / f"{stem}.png"), output_directory / f"{stem}.webp")
        save_animation(overlay_path, output_directory / "overlay.webp")
        if not find_chromium():
            sys.exit("the screenshot needs Chromium on PATH or in LIPREAD_CHROMIUM")
        save_webp(capture_page(directory, arguments.snr), output_directory / "page.webp")


if __name__ == "__main__":
    main()
