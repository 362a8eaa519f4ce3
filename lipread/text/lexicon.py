"""The built-in vocabulary and its pronunciations."""

import re
from typing import TypeAlias

Phones: TypeAlias = tuple[str, ...]

DIGIT_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
DIGITS = {word: str(value) for value, word in enumerate(DIGIT_WORDS)} | {"oh": "0"}
HOMOPHONES = {"o": "0", "owe": "0", "won": "1", "to": "2", "too": "2", "for": "4", "ate": "8"}
REPEAT_COUNTS = {"double": 2, "triple": 3}  # applied to the following digit
NUMBER_WORDS = (  # not digits, although most start with the phones of one
    "ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen "
    "twenty thirty forty fifty sixty seventy eighty ninety hundred thousand"
).split()

PHONES = (
    "AA AE AH AO AW AY B CH D DH EH ER EY F G HH IH IY JH K L M N NG OW OY P R S SH T TH UH UW "
    "V W Y Z ZH"
).split()

# ARPAbet, with variants separated by "|".
_LEXICON = """
    zero: Z IH R OW; one: W AH N; two: T UW; three: TH R IY; four: F AO R; five: F AY V;
    six: S IH K S; seven: S EH V AH N; eight: EY T; nine: N AY N; oh: OW;
    double: D AH B AH L; triple: T R IH P AH L;
    ten: T EH N; eleven: IH L EH V AH N; twelve: T W EH L V; thirteen: TH ER T IY N;
    fourteen: F AO R T IY N; fifteen: F IH F T IY N; sixteen: S IH K S T IY N;
    seventeen: S EH V AH N T IY N; eighteen: EY T IY N; nineteen: N AY N T IY N;
    twenty: T W EH N T IY; thirty: TH ER D IY; forty: F AO R T IY; fifty: F IH F T IY;
    sixty: S IH K S T IY; seventy: S EH V AH N T IY; eighty: EY T IY; ninety: N AY N T IY;
    hundred: HH AH N D R AH D; thousand: TH AW Z AH N D;
    bin: B IH N; lay: L EY; place: P L EY S; set: S EH T;
    blue: B L UW; green: G R IY N; red: R EH D; white: W AY T;
    at: AE T | AH T; by: B AY; in: IH N; with: W IH DH | W IH TH;
    again: AH G EH N | AH G EY N; now: N AW; please: P L IY Z; soon: S UW N;
    a: EY | AH; b: B IY; c: S IY; d: D IY; e: IY; f: EH F; g: JH IY; h: EY CH; i: AY; j: JH EY;
    k: K EY; l: EH L; m: EH M; n: EH N; o: OW; p: P IY; q: K Y UW; r: AA R; s: EH S; t: T IY;
    u: Y UW; v: V IY; x: EH K S; y: W AY; z: Z EH D | Z IY
"""
PRONUNCIATIONS = {
    word: [tuple(variant.split()) for variant in variants.split("|")]
    for word, variants in re.findall(r"(\w+):([^;]+)", _LEXICON)
}
