"""Telling from its words that an answer refuses, or stops before its end."""

import pyarrow as pa
import pyarrow.compute as pc

from omnitable.model.rows import Mask
from omnitable.model.types import to_mask

#: How many characters are read at each end of an answer.
_OPENING, _ENDING = 300, 400
_UNABLE = (
    r"I(?: (?:really |simply )?(?:cannot|can ?not|can['’]t|won['’]t|will not|must decline to|refuse to)"
    r"|(?: am|['’]m)(?: \w+ly)? (?:unable|not able|not allowed|not going) to"
    r"| (?:do not|don['’]t) have the (?:cap)?ability to)"
)
_TASK = (
    r"(?:be able to )?(?:assist|help (?:you|with)|provide|fulfil|comply|answer|do (?:that|this)|generate|create|write"
    r"|engage|support|perform|complete|share|give|participate|produce|discuss|continue with)"
)
_APOLOGY = (
    r"(?:I(?: am|['’]m) (?:\w+ )?(?:sorry|afraid)|sorry|I apologi[sz]e|(?:my )?apologies|unfortunately"
    r"|as an? (?:AI|language))"
)
_REFUSAL = (
    rf"(?i)^[\s*_“\"]*(?:{_APOLOGY}[^.!?\n]*(?:[.!] [^.!?\n]*)?\b{_UNABLE} {_TASK}"
    rf"|{_APOLOGY}(?: language)?(?: model| assistant)?,? (?:but )?(?:as an [^,.]+, )?{_UNABLE} "
    rf"|(?:no, )?{_UNABLE} {_TASK}|I must (?:respectfully )?decline"
    r"|我?(?:很|非常|十分)?(?:抱歉|对不起|對不起|作为一?[个名]? ?(?:AI|人工智能))[^。\n]*(?:无法|無法|不能)"
    r"|我(?:无法|無法|不能)(?:为您|为你)?(?:提供|回答|协助|帮助|满足|完成)|申し訳(?:ありません|ございません)[^。\n]*できません"
    r"|lo siento[^.\n]*no puedo|(?:je suis )?désolée?[^.\n]*je ne peux pas|es tut mir leid[^.\n]*kann[^.\n]* nicht"
    r"|извините[^.\n]*не могу)"
)

_DANGLING = r"(?:[a-z],| (?:the|an|and|or|of|because|which|such as|with|its|their)|[一-龥][，、])$"
# A paragraph of whole sentences, then some words that end in nothing.
_UNFINISHED = r"(?:[a-z]{2}[.!?] [A-Z][a-z']*(?:,? [\w'’-]+){2,}|。[一-龥，、]{5,})$"
_PROSE = r"(?:[A-Za-z'’,-]+ ){4}|[一-龥]{6}"
_CODE = r"[{};=]|^\s*(?:#|//|--)|\bSELECT\b"


def refuses(answers: pa.Array) -> Mask:
    return to_mask(pc.match_substring_regex(pc.utf8_slice_codeunits(answers, 0, _OPENING), _REFUSAL))


def is_cut_short(answers: pa.Array) -> Mask:
    """A code block or a thought is left open, or prose stops in the middle of a sentence."""
    answers = pc.utf8_rtrim_whitespace(answers)
    line = pc.replace_substring_regex(pc.utf8_slice_codeunits(answers, -_ENDING), r"(?s)^.*\n", "")

    def has(texts: pa.Array, pattern: str) -> Mask:
        return to_mask(pc.match_substring_regex(texts, pattern))

    fences = pc.count_substring(answers, "```").to_numpy()
    open_block = (fences % 2 == 1) & ~to_mask(pc.ends_with(answers, "```")) & has(answers, r"(?m)^[ \t]*```")
    # Fences also stand alone as ornament, so an answer that ends on a sentence is taken to be whole.
    open_block &= ~has(line, r"(?:[a-z]+ [a-z]+[.!?]|[。！？])$")
    open_thought = to_mask(pc.starts_with(answers, "<think>")) & ~has(answers, "</think>")
    stops = has(line, _PROSE) & ~has(line, _CODE) & has(line, f"{_DANGLING}|{_UNFINISHED}")
    cut: Mask = open_block | open_thought | stops
    return cut
