"""The `eigenmotions` command."""

from pathlib import Path
from typing import Annotated

from lipread.cli.options import ModelPath, Overwrite, create_option


def eigenmotions(
    out: Annotated[Path, create_option("The figure to write: .png, .svg or .pdf.", "FILE")],
    overwrite: Overwrite = False,
    count: Annotated[
        int, create_option("The number of components, largest first.", "N", minimum=1)
    ] = 8,
    clip: Annotated[
        Path | None, create_option("Average the mouth of this clip, not the demo's.", "FILE")
    ] = None,
    model: ModelPath = None,
) -> None:
    """Plot the model's eigenmotions as arrows on a mean mouth."""
    from lipread.visualization.eigenmotions import save_eigenmotions

    save_eigenmotions(out, clip, model, count, overwrite=overwrite)
