"""Running a live capture through a stream."""

from collections.abc import Iterator
from typing import Any

from lipread.core.errors import MediaError
from lipread.core.progress import logger
from lipread.inference.frame_decoder import EventT
from lipread.inference.stream import Stream
from lipread.media.capture import LiveCapture


def run_online(capture: LiveCapture, stream: Stream[EventT, Any]) -> Iterator[EventT]:
    """Yield events until the capture ends or is stopped, and log the warnings.

    If the capture fails, the events for the input so far are yielded before the error is raised.
    """
    has_input = has_reported_drops = False
    try:
        for item in capture:
            has_input = True
            yield from stream.push(item)
            if capture.dropped_frame_count and not has_reported_drops:
                has_reported_drops = True
                logger.warning(
                    "warning: this machine is not keeping up, so video frames are dropped"
                )
    except MediaError:
        yield from stream.flush()
        raise
    yield from stream.flush()
    if capture.dropped_frame_count:
        logger.warning("warning: %d video frames were dropped", capture.dropped_frame_count)
    if has_input:
        stream.check_input_present()
    for warning in stream.finish().warnings:
        logger.warning("warning: %s", warning)
    if capture.decode_error:
        raise MediaError(capture.decode_error)
