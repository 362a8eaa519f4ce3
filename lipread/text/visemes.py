"""Viseme sets: the viseme of each phone, and the blend weights that display each viseme."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from lipread.core.errors import UsageError
from lipread.core.types import FloatArray
from lipread.text.units import UnitInventory

# Entries are "viseme: phones". The rest viseme is first.
_OCULUS_PHONES = """
    sil: sil; PP: P B M; FF: F V; TH: TH DH; DD: T D; kk: K G NG HH; CH: CH JH SH ZH;
    SS: S Z; nn: N L; RR: R ER; aa: AA AE AH AW AY; E: EH EY; ih: IH IY Y; oh: AO OW OY;
    ou: UH UW W
"""
_RHUBARB_PHONES = """
    X: sil; A: P B M; B: CH D DH G IH IY JH K N NG R S SH T TH Y Z ZH; C: AE AH EH EY HH;
    D: AA AW AY; E: AO ER OY; F: OW UH UW W; G: F V; H: L
"""
# Rhubarb's shapes in the same order, under the names of its DAT exporter.
_PRESTON_BLAIR_NAMES = ("rest", "MBP", "etc", "E", "AI", "O", "U", "FV", "L")

# ARKit's jaw, mouth and tongue blend shapes.
_ARKIT_SHAPES = """
    jawForward jawLeft jawRight jawOpen mouthClose mouthFunnel mouthPucker mouthLeft mouthRight
    mouthSmileLeft mouthSmileRight mouthFrownLeft mouthFrownRight mouthDimpleLeft mouthDimpleRight
    mouthStretchLeft mouthStretchRight mouthRollLower mouthRollUpper mouthShrugLower mouthShrugUpper
    mouthPressLeft mouthPressRight mouthLowerDownLeft mouthLowerDownRight mouthUpperUpLeft
    mouthUpperUpRight tongueOut
"""
# The pose of each Oculus viseme. A name without Left or Right sets both sides.
# mouthClose cancels jawOpen at the lips, and pushes them through each other if it is larger.
_ARKIT_POSES = {
    "PP": {"jawOpen": 0.1, "mouthClose": 0.1, "mouthPress": 0.5, "mouthRollLower": 0.2},
    "FF": {"jawOpen": 0.1, "mouthRollLower": 0.6, "mouthUpperUp": 0.3},
    "TH": {"jawOpen": 0.2, "mouthUpperUp": 0.2, "mouthLowerDown": 0.2, "tongueOut": 0.3},
    "DD": {"jawOpen": 0.15, "mouthLowerDown": 0.25, "mouthStretch": 0.15},
    "kk": {"jawOpen": 0.25, "mouthLowerDown": 0.25, "mouthStretch": 0.15},
    "CH": {"jawOpen": 0.1, "mouthFunnel": 0.55, "mouthPucker": 0.2, "mouthUpperUp": 0.2},
    "SS": {"jawOpen": 0.05, "mouthLowerDown": 0.35, "mouthUpperUp": 0.15, "mouthStretch": 0.3},
    "nn": {"jawOpen": 0.2, "mouthLowerDown": 0.2, "mouthStretch": 0.1},
    "RR": {"jawOpen": 0.15, "mouthFunnel": 0.3, "mouthPucker": 0.35},
    "aa": {"jawOpen": 0.6, "mouthLowerDown": 0.3, "mouthUpperUp": 0.1},
    "E": {"jawOpen": 0.35, "mouthLowerDown": 0.35, "mouthStretch": 0.3, "mouthSmile": 0.15},
    "ih": {"jawOpen": 0.15, "mouthLowerDown": 0.35, "mouthStretch": 0.35, "mouthSmile": 0.3},
    "oh": {"jawOpen": 0.4, "mouthFunnel": 0.55, "mouthPucker": 0.3},
    "ou": {"jawOpen": 0.15, "mouthFunnel": 0.3, "mouthPucker": 0.8},
}
# VRM 1.0's lip-sync expressions. It has only vowels, so consonants use reduced vowel poses.
_VRM_SHAPES = "aa ih ou ee oh"
_VRM_POSES = {
    "FF": {"ih": 0.15},
    "TH": {"ee": 0.3},
    "DD": {"ih": 0.4},
    "kk": {"ee": 0.3, "aa": 0.15},
    "CH": {"ih": 0.3, "ou": 0.4},
    "SS": {"ih": 0.5},
    "nn": {"ee": 0.3},
    "RR": {"ou": 0.5},
    "aa": {"aa": 1.0},
    "E": {"ee": 1.0},
    "ih": {"ih": 1.0},
    "oh": {"oh": 1.0},
    "ou": {"ou": 1.0},
}


@dataclass(frozen=True, eq=False)
class VisemeSet:
    """In a rig's set, `shapes` are blend shapes. In the others, they are the visemes themselves."""

    name: str
    visemes: tuple[str, ...]  # the values of cues; the rest viseme is first
    viseme_by_phone: dict[str, str]
    shapes: tuple[str, ...]  # the names of a frame's weights
    poses: FloatArray  # (visemes, shapes)

    @property
    def is_rig(self) -> bool:
        return self.shapes != self.visemes

    def get_unit_matrix(self, units: UnitInventory) -> FloatArray:
        """Return a one-hot (units, visemes) matrix of each unit's viseme."""
        unit_visemes = [self.viseme_by_phone[phone] for phone in units.phones]
        matrix: FloatArray = np.equal.outer(unit_visemes, self.visemes).astype(np.float32)
        return matrix


def _parse_viseme_set(name: str, table: str, visemes: tuple[str, ...] = ()) -> VisemeSet:
    """Parse a table of phones. `visemes` replace its viseme names."""
    entries = [entry.replace(":", "").split() for entry in table.split(";")]
    visemes = visemes or tuple(entry[0] for entry in entries)
    viseme_by_phone = {
        phone: viseme for viseme, entry in zip(visemes, entries, strict=True) for phone in entry[1:]
    }
    return VisemeSet(name, visemes, viseme_by_phone, visemes, np.eye(len(visemes)))


def _build_rig(name: str, shape_names: str, poses: Mapping[str, Mapping[str, float]]) -> VisemeSet:
    oculus, shapes = _parse_viseme_set(name, _OCULUS_PHONES), tuple(shape_names.split())
    pose_rows = [
        [poses.get(viseme, {}).get(re.sub("(Left|Right)$", "", shape), 0.0) for shape in shapes]
        for viseme in oculus.visemes
    ]
    return VisemeSet(name, oculus.visemes, oculus.viseme_by_phone, shapes, np.array(pose_rows))


_VISEME_SETS = {
    viseme_set.name: viseme_set
    for viseme_set in (
        _parse_viseme_set("oculus", _OCULUS_PHONES),
        _parse_viseme_set("rhubarb", _RHUBARB_PHONES),
        _parse_viseme_set("preston-blair", _RHUBARB_PHONES, _PRESTON_BLAIR_NAMES),
        _build_rig("arkit", _ARKIT_SHAPES, _ARKIT_POSES),
        _build_rig("vrm", _VRM_SHAPES, _VRM_POSES),
    )
}
VISEME_SET_NAMES = tuple(_VISEME_SETS)


def get_viseme_set(name: str) -> VisemeSet:
    if name not in VISEME_SET_NAMES:
        raise UsageError(f"set must be one of {', '.join(VISEME_SET_NAMES)}, got {name!r}")
    return _VISEME_SETS[name]
