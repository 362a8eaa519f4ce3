"""The `serve` command."""

import contextlib
import threading
from typing import Annotated

import typer

from lipread.cli.options import ModelPath, ProfilePath, create_flag, create_option
from lipread.core.errors import require_extra
from lipread.core.progress import logger


def serve(
    port: Annotated[
        int, create_option("0 selects any free port.", "N", minimum=0, maximum=65535)
    ] = 8000,
    host: Annotated[
        str, create_option("The address to bind. Beyond loopback, it needs a token.", "ADDRESS")
    ] = "127.0.0.1",
    token: Annotated[
        str | None,
        typer.Option(
            help="A secret that clients must send.", envvar="LIPREAD_TOKEN", metavar="TEXT"
        ),
    ] = None,
    allow_host: Annotated[
        list[str] | None, create_option("An accepted Host header. Can be repeated.", "NAME")
    ] = None,
    max_upload: Annotated[int, create_option("The maximum upload size.", "MB", minimum=1)] = 100,
    max_duration: Annotated[
        int, create_option("The maximum duration of an upload.", "SECONDS", minimum=1)
    ] = 120,
    max_streams: Annotated[
        int, create_option("The maximum number of concurrent live streams.", "N", minimum=1)
    ] = 8,
    open_page: Annotated[bool, create_flag("--open", "Open the page in a browser.")] = False,
    profile: ProfilePath = None,
    model: ModelPath = None,
) -> None:
    """Serve the web page and the HTTP API. Ctrl-C ends it."""
    with require_extra("web"):
        from lipread.server.auth import AccessPolicy
        from lipread.server.limits import Limits
        from lipread.server.runner import Server

    server = Server(
        model_path=model,
        profile_path=profile,
        access_policy=AccessPolicy(host, token, tuple(allow_host or ())),
        limits=Limits(
            upload_bytes=max_upload * 1_000_000, clip_seconds=max_duration, streams=max_streams
        ),
        port=port,
    )
    logger.info("lipread is at %s  (Ctrl-C ends it)", server.url)
    if open_page:
        import webbrowser

        # Some browsers block until the page has loaded.
        threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
    with contextlib.suppress(KeyboardInterrupt):
        server.run()
