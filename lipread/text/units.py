"""The inventory of HMM units that a model's encoders score.

A unit is one HMM state, named "owner/phone". Each digit owns its units, so that the encoders can
distinguish "six" from the start of "sixty". Number words ("fifteen", "double") use the units of
the owner "number", if the inventory has them. All other words use shared units, whose owner is
empty.
"""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from lipread.text.lexicon import (
    DIGITS,
    NUMBER_WORDS,
    PHONES,
    PRONUNCIATIONS,
    REPEAT_COUNTS,
    Phones,
)

SILENCE_UNIT = 0
SILENCE_PHONE = "sil"
PHONE_CLASSES = (SILENCE_PHONE, *PHONES)
STATES_PER_PHONE = 2
# Every inventory starts with silence and the shared units.
SHARED_UNITS = slice(1, 1 + STATES_PER_PHONE * len(PHONES))
NUMBER_OWNER = "number"
_NUMBER_VOCABULARY = frozenset((*NUMBER_WORDS, *REPEAT_COUNTS))
_MIN_DIGIT_STATES = 5  # prevents a transient from matching a short digit


@dataclass(frozen=True)
class UnitInventory:
    """Unit names in the order of the encoders' outputs. The states of one phone share a name."""

    names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def owners(self) -> tuple[str, ...]:
        return tuple(name.partition("/")[0] for name in self.names)

    @cached_property
    def phones(self) -> tuple[str, ...]:
        return tuple(name.partition("/")[2] for name in self.names)

    @cached_property
    def phone_ids(self) -> list[int]:
        """The index in PHONE_CLASSES of each unit's phone."""
        return [PHONE_CLASSES.index(phone) for phone in self.phones]

    @cached_property
    def state_ids(self) -> dict[tuple[str, int], int]:
        """Unit IDs by (name, occurrence), a key that is comparable between inventories."""
        occurrences: Counter[str] = Counter()
        state_ids = {}
        for unit_id, name in enumerate(self.names):
            state_ids[name, occurrences[name]] = unit_id
            occurrences[name] += 1
        return state_ids

    def get_unit_ids(self, word: str, phones: Phones) -> list[int]:
        """Return the unit sequence of `word` with the pronunciation `phones`."""
        word = "oh" if word == "o" else word  # the letter and the digit are homophones
        if word in DIGITS:
            return [unit_id for unit_id, owner in enumerate(self.owners) if owner == word]
        owner = NUMBER_OWNER if word in _NUMBER_VOCABULARY else ""
        return [
            self.state_ids.get((f"{owner}/{phone}", state), self.state_ids[f"/{phone}", state])
            for phone in phones
            for state in range(STATES_PER_PHONE)
        ]


def build_unit_inventory(*, number_units: bool = True) -> UnitInventory:
    """Return the inventory for a newly trained model. Version 2 models have no `number_units`."""
    names = [f"/{SILENCE_PHONE}"]
    names += [f"/{phone}" for phone in PHONES for _ in range(STATES_PER_PHONE)]
    for word in DIGITS:
        phones = PRONUNCIATIONS[word][0]
        state_count = max(STATES_PER_PHONE, math.ceil(_MIN_DIGIT_STATES / len(phones)))
        names += [f"{word}/{phone}" for phone in phones for _ in range(state_count)]
    if number_units:
        number_phones = {phone for word in _NUMBER_VOCABULARY for phone in PRONUNCIATIONS[word][0]}
        for phone in sorted(number_phones):
            names += [f"{NUMBER_OWNER}/{phone}"] * STATES_PER_PHONE
    return UnitInventory(tuple(names))
