"""A check of the installed OpenCV.

The four OpenCV distributions on PyPI all install the `cv2` directory. pip does not notice when one
of them overwrites or removes the files of another.
"""

from lipread.core.errors import LipreadError

_MIN_VERSION = (5, 1)
_REMEDY = (
    "another OpenCV package has probably overwritten opencv-python-headless; run `pip uninstall -y "
    "opencv-python opencv-contrib-python opencv-contrib-python-headless opencv-python-headless`, "
    "then `pip install 'opencv-python-headless>=5.1,<6'`"
)


def check_opencv() -> None:
    """Raise a `LipreadError` with the remedy if `cv2` is missing, broken or too old."""
    try:
        import cv2

        version = cv2.__version__
    except (ImportError, AttributeError) as error:
        raise LipreadError(f"OpenCV cannot be imported ({error}): {_REMEDY}") from error
    if tuple(map(int, version.split(".")[:2])) < _MIN_VERSION:
        raise LipreadError(f"OpenCV {version} is too old: {_REMEDY}")
