"""Batched optical flow on a grid of cells (Lucas and Kanade 1981)."""

import cv2
import numpy as np

from lipread.core.types import FloatArray

CELL_SIZE = 4  # pixels
SMOOTHING_KERNEL = np.array([1, 4, 6, 4, 1], np.float32) / 16
DERIVATIVE_KERNEL = np.array([-1, -2, 0, 2, 1], np.float32) / 8
REGULARIZATION = 2e-3  # the squared gradient below which a cell's flow tends to zero


def compute_cell_flow(previous: FloatArray, current: FloatArray) -> FloatArray:
    """Return the (N, height / CELL_SIZE, width / CELL_SIZE, 2) flow, in pixels right and down.

    `previous` and `current` are (N, height, width) images with a standard deviation of about 1.
    """
    image_count, height, width = previous.shape
    # The batch is filtered as one tall image, so each image needs its own vertical padding.
    padded_rows = np.arange(-2 * CELL_SIZE, height + CELL_SIZE).clip(0, height - 1)
    mean = ((previous + current) / 2)[:, padded_rows].reshape(-1, width)
    difference = (previous - current)[:, padded_rows].reshape(-1, width)
    dx = cv2.sepFilter2D(mean, -1, DERIVATIVE_KERNEL, SMOOTHING_KERNEL)
    dy = cv2.sepFilter2D(mean, -1, SMOOTHING_KERNEL, DERIVATIVE_KERNEL)
    dt = cv2.sepFilter2D(difference, -1, SMOOTHING_KERNEL, SMOOTHING_KERNEL)
    xx, xy, yy, xt, yt = (
        cv2.pyrDown(cv2.resize(a * b, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
        for a, b in ((dx, dx), (dx, dy), (dy, dy), (dx, dt), (dy, dt))
    )
    xx, yy = xx + REGULARIZATION, yy + REGULARIZATION
    flow: FloatArray = np.stack([yy * xt - xy * yt, xx * yt - xy * xt], -1)
    flow /= (xx * yy - xy * xy)[..., None]
    return flow.reshape(image_count, -1, width // CELL_SIZE, 2)[:, 2:-1]
