"""English spellings that the general rules of word splitting would get wrong."""

import string
from collections.abc import Iterator

#: Split from a number that they follow.
UNITS = """
% K M G T KB MB GB TB kb mb gb tb nm µm mm cm dm m km mm² cm² dm² m² km² mm³ cm³ dm³ m³ km³ in ft yd ha
µg mg g kg t oz lb m/s km/h kmh mph Pa hPa mbar US$ C$ A$ нм мм см дм м км мг г кг
"""

_ABBREVIATIONS = """
Mr Mrs Ms Messrs Dr Prof Rev Gen Adm Gov Sen Rep Jr St Mt Ph.D Bros Co co Corp Inc Ltd vs v.s a.m p.m e.g E.g E.G
i.e I.e I.E Jan Feb Mar Apr Jun Jul Aug Sep Sept Oct Nov Dec Ak Ala Ariz Ark Calif Colo Conn D.C Del Fla Ga Ia Id
Ill Ind Kan Kans Ky La Mass Md Mich Minn Miss Mo Mont N.C N.D N.H N.J N.M N.Y Neb Nebr Nev Okla Ore Pa S.C Tenn Va
Wash Wis
"""
_WHOLE = r"""
and/or w/o C++ '' 's 'S ‘s ‘S 'd 're 'll 'em 'cause 'Cause 'cos 'bout doin' goin' havin' lovin' nothin' somethin' ol'
:) :)) :))) :-) :-)) :( :(( :-( :'( :') ;) ;-) ;D :D :-D :P :-P :p :-p :o :O :/ :-/ :| :* :] :> :0 :1 :3 :x :X
=) =( =D =/ (: (; ): <3 <33 </3 ^_^ -_- >.< ._.
"""
_NEGATED = "ai are ca could dare did do does had has have is may might must need ought sha should was were wo would"
_SUBJECTS = {
    "i": "'m 'd 'll 've",
    "you we they these those": "'d 'll 're 've",
    "he she it that this": "'d 'll 's",
    "who what when where why how there": "'d 'll 're 's 've",
    "could might must should would not": "'ve",
    _NEGATED: "n't",
}
#: Ordinary words, which only look like a contraction without its apostrophe.
_LOOKALIKES = {"ill", "its", "hell", "shell", "shed", "well", "were", "whore"}


def special_words() -> dict[str, tuple[str, ...]]:
    """Each spelling and its one or two tokens."""
    return {
        "".join(tokens).replace("'", mark): tuple(token.replace("'", mark) for token in tokens)
        for tokens in _spellings()
        for mark in "'’"
    }


def _spellings() -> Iterator[tuple[str, ...]]:
    yield from ((f"{word}.",) for word in [*_ABBREVIATIONS.split(), *string.ascii_lowercase, *"äöü"])
    yield from ((word,) for word in _WHOLE.split())
    yield from ((str(hour), half) for hour in range(1, 13) for half in ("am", "pm", "a.m.", "p.m."))
    pairs = [("can", "not"), ("gon", "na"), ("got", "ta"), ("let", "'s"), ("y'", "all"), ("c'm", "on")]
    for stems, endings in _SUBJECTS.items():
        for stem in stems.split():
            pairs += [(stem, form) for ending in endings.split() for form in (ending, ending.replace("'", ""))]
    for stem, ending in pairs:
        if stem + ending not in _LOOKALIKES:
            yield from ((stem, ending), (stem.capitalize(), ending))
