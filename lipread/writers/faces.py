"""Output formats for face analysis results."""

from lipread.face_analysis.results import FaceMotion, FoundFaces, Identity
from lipread.writers.escaping import escape_control_characters, escape_csv_formula
from lipread.writers.formats import JSON_FORMAT, OutputFormat, format_table_rows

_TRACK_COLUMNS = ("path", "track", "time", "left", "top", "width", "height", "yaw", "pitch", "roll")


def _format_tracks_text(path: str, result: FoundFaces) -> str:
    lines = []
    for track in result.faces:
        first = track.sightings[0]
        left, top, width, height = first.box
        lines.append(
            f"{escape_control_characters(path)}\tface {track.track}\t"
            f"{track.start:.2f}-{track.end:.2f} s\t{width}x{height}+{left}+{top}\t"
            f"yaw {first.yaw:+.0f} pitch {first.pitch:+.0f} roll {first.roll:+.0f}\n"
        )
    return "".join(lines)


def _format_tracks_csv(path: str, result: FoundFaces) -> str:
    path_cell = escape_csv_formula(path, "./")
    return format_table_rows(
        (path_cell, track.track, face.time, *face.box, face.yaw, face.pitch, face.roll)
        for track in result.faces
        for face in track.sightings
    )


def _format_identity_text(path: str, identity: Identity) -> str:
    lines = []
    for face in identity.faces:
        matches = ", ".join(f"{match.label} {match.score:.2f}" for match in face.matches)
        cells = map(escape_control_characters, (path, face.label or "unknown", matches))
        lines.append("\t".join(cells) + "\n")
    return "".join(lines)


def _format_movements_text(_path: str, motion: FaceMotion) -> str:
    return "".join(
        f"{movement.time:.2f}\t{movement.region}\t{movement.kind}\t{movement.direction}\n"
        for movement in motion.movements
    )


def _format_flow_csv(_path: str, motion: FaceMotion) -> str:
    columns = {
        f"{region}_{component}": values
        for region, flow in motion.regions.items()
        for component, values in vars(flow).items()
    }
    times = [round(frame_index / motion.rate, 2) for frame_index in range(len(motion.seen))]
    rows = zip(times, map(int, motion.seen), *columns.values(), strict=True)
    return format_table_rows([("time", "seen", *columns), *rows])


FACE_TRACK_FORMATS: dict[str, OutputFormat[FoundFaces]] = {
    "text": OutputFormat(".txt", _format_tracks_text),
    "json": JSON_FORMAT,
    "csv": OutputFormat(".csv", _format_tracks_csv, header=format_table_rows([_TRACK_COLUMNS])),
}
IDENTITY_FORMATS: dict[str, OutputFormat[Identity]] = {
    "text": OutputFormat(".txt", _format_identity_text),
    "json": JSON_FORMAT,
}
MOTION_FORMATS: dict[str, OutputFormat[FaceMotion]] = {
    "text": OutputFormat(".txt", _format_movements_text, supports_multiple_inputs=False),
    "json": JSON_FORMAT,
    "csv": OutputFormat(".csv", _format_flow_csv, supports_multiple_inputs=False),
}
