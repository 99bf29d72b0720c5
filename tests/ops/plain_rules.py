"""The rules in plain Python: the definition that the kernels are held to."""

import re
import unicodedata
from collections import Counter
from itertools import groupby

from omnitable.ops.kernels import english
from omnitable.ops.kernels.characters import CURRENCIES, MARKS, NOT_WORDY, QUOTES, TERMINALS, is_unspaced, is_wide
from omnitable.ops.kernels.tokens import NARROW_CUTS, PAIR_SCATTER, WIDE_CUTS

SPECIAL = english.special_words()
UNITS = set(english.UNITS.split())
POLICIES = ["terms of use", "privacy policy", "cookie policy", "uses cookies", "use of cookies", "use cookies"]
DIGITS = "0123456789"


def is_lower(c):
    return unicodedata.category(c) in ("Ll", "Lm", "Lo", "Mn", "Mc", "Me")


def is_upper(c):
    return unicodedata.category(c) in ("Lu", "Lt", "Lm", "Lo", "Mn", "Mc", "Me")


def is_alpha(c):
    return is_lower(c) or is_upper(c)


def is_symbol(c):
    return unicodedata.category(c) == "So" or c == "…"


def prefix(word):
    if word[0] in QUOTES + MARKS + CURRENCIES + "§%=–—" or is_symbol(word[0]):
        return word[0]
    return re.match(r"\.\.+|\+(?![0-9])|(US|A|C)\$|", word)[0]


def suffix(word):
    if word and (word[-1] in QUOTES + MARKS + "–—" or is_symbol(word[-1])):
        return word[-1]
    if len(word) < 2:
        return ""
    if found := re.search(r"(\.\.+|['’][sS])$", word):
        return found[0]
    if word[-1] == ".":
        capitals = len(word) > 2 and is_upper(word[-2]) and is_upper(word[-3])
        return "." if capitals or is_lower(word[-2]) or word[-2] in QUOTES + MARKS + DIGITS + "%²+-|" else ""
    found = re.search(r"[0-9]([^0-9]+)$", word)
    return found[1] if found and found[1] in {*UNITS, *CURRENCIES, "+"} else ""


def infix(word, at):
    rest = word[at:]
    if is_symbol(rest[0]):
        return rest[0]
    if found := re.match(r"\.\.+", rest):
        return found[0]
    if at == 0 or len(rest) == 1:
        return ""
    before, mark, after = word[at - 1 : at + 2]
    if mark == "." and (is_lower(before) or before in QUOTES) and (is_upper(after) or after in QUOTES):
        return mark
    if mark == "," and is_alpha(before) and is_alpha(after):
        return mark
    if before in DIGITS and mark in "+-*^" and after in DIGITS + "-":
        return mark
    found = re.match(r"(-{1,3}|——|[–—~:<>=/])(.)", rest)
    return found[1] if found and (is_alpha(before) or before in DIGITS) and is_alpha(found[2]) else ""


def is_address(word):
    label = r"[A-Za-z0-9_\-\xa1-\U0010ffff]+"
    hosts = re.finditer(rf"(?:^|(?<=@)|(?<=...://)|(?<=..://))(?:{label}\.)+({label})(?=$|[/?#]|:[0-9])", word)
    return any(len(host[1]) > 1 and all(map(is_lower, host[1])) for host in hosts)


def split_inside(word):
    pieces, start, at = [], 0, 0
    while at < len(word):
        if mark := infix(word, at):
            pieces += [word[start:at], mark]
            start = at + len(mark)
        at += len(mark) or 1
    return [word] if is_address(word) else [*pieces, word[start:]]


def split_word(word):
    if word in SPECIAL or not word:
        return list(SPECIAL.get(word, ()))
    left = prefix(word)
    rest = word[len(left) :]
    right = "" if rest in SPECIAL else suffix(rest)
    if right and word.removesuffix(right) in SPECIAL:
        left = ""
    if not left and not right:
        return split_inside(word)
    return [left, *split_word(word[len(left) : len(word) - len(right)]), right]


def ends_word(one, other):
    if not (is_unspaced(one) and is_unspaced(other)):
        return is_unspaced(one) or is_unspaced(other)
    draw = (ord(one) * 31 + ord(other)) * PAIR_SCATTER // 2**24 % 256
    cut = one == other or draw < (WIDE_CUTS if is_wide(other) else NARROW_CUTS)
    return cut and unicodedata.category(other)[0] != "M"


def words_of(text):
    return "".join(" " * ends_word(one, other) + other for one, other in zip(" " + text, text, strict=False)).split()


def tokens(text):
    split = ([word] if is_unspaced(word[0]) else split_word(word) for word in words_of(text))
    return [token for pieces in split for token in pieces if token]


def share(part, whole):
    return part / whole if whole else 0.0


def repeats(items):
    return [item for at, item in enumerate(items) if item in items[:at]]


def gopher_repetition(text):
    words = tokens(text)
    signals = {"tokens": len(words)}
    for name, pieces in ("line", re.split("\n+", text)), ("paragraph", re.split("\n\n+", text.strip())):
        signals[f"{name}s"] = share(len(repeats(pieces)), len(pieces))
        signals[f"{name}_chars"] = share(sum(map(len, repeats(pieces))), len(text))
    for n in range(2, 11):
        grams = [tuple(words[at : at + n]) for at in range(len(words) - n + 1)]
        if n <= 4:
            top = sum(len(" ".join(gram)) * count for gram, count in Counter(grams).most_common(1))
            signals[f"top_{n}gram"] = share(top, len(text))
            continue
        met, repeated, at = set(), 0, 0
        while at < len(grams):
            if grams[at] in met:
                repeated += len("".join(grams[at]))
                at += n
            else:
                met.add(grams[at])
                at += 1
        signals[f"{n}grams"] = share(repeated, len(text))
    return signals


def gopher_quality(text):
    every, lines = tokens(text), [line.strip() for line in text.splitlines()]
    words = [token for token in every if any(c not in NOT_WORDY and unicodedata.category(c) != "Cc" for c in token)]
    return {
        "words": len(words),
        "mean_word_length": share(sum(map(len, words)), len(words)),
        "hashes": share(text.count("#"), len(every)),
        "ellipses": share(text.count("...") + text.count("…"), len(every)),
        "bullet_lines": share(sum(line.startswith(("•", "-")) for line in lines), len(lines)),
        "ellipsis_lines": share(sum(line.endswith(("...", "…")) for line in lines), len(lines)),
        "letter_tokens": share(sum(any(map(str.isalpha, token)) for token in every), len(every)),
        "stop_words": len({"the", "be", "to", "of", "and", "that", "have", "with"}.intersection(every)),
    }


def sentences(line):
    count, ended = 0, True
    for token in tokens(line):
        punctuation = all(unicodedata.category(c)[0] == "P" or c in TERMINALS for c in token)
        if ended and (not punctuation or not count):
            count, ended = count + 1, False
        ended |= len(token) == 1 and token in TERMINALS
    return count


def line_words(line):
    runs = (list(run) for word in line.split() for _, run in groupby(words_of(word), lambda w: is_unspaced(w[0])))
    return sum((len(run) + 1) // 2 for run in runs)


def c4(text, min_line_words=3, max_word_length=1000, terminal=False):
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    kept, lorem_ipsum, curly_bracket = [], False, False
    for line in lines:
        if line_words(line) < min_line_words or max(map(len, words_of(line))) > max_word_length:
            continue
        line = re.sub(r"\[(\d*|edit|citation needed)\]", "", line)
        if terminal and not re.search(rf"[{TERMINALS}\"'」』](?<!\.\.\.)$", line):
            continue
        lowered = line.encode().lower().decode()
        lorem_ipsum |= "lorem ipsum" in lowered
        if "javascript" not in lowered:
            curly_bracket |= "{" in line
            if not any(phrase in lowered for phrase in POLICIES):
                kept.append(line)
    return {
        "clean_text": "\n".join(kept).strip(),
        "sentences": sum(map(sentences, kept)),
        "removed_lines": len(lines) - len(kept),
        "lorem_ipsum": lorem_ipsum,
        "curly_bracket": curly_bracket,
    }


def fineweb(text, short_line_length=30):
    lines = [line for line in text.split("\n") if line.strip()]
    return {
        "lines": len(lines),
        "punctuated_lines": share(sum(line[-1] in TERMINALS for line in lines), len(lines)),
        "short_lines": share(
            sum(len(line) + sum(map(is_wide, line)) <= short_line_length for line in lines), len(lines)
        ),
        "duplicate_chars": share(sum(map(len, repeats(lines))), len(text.replace("\n", ""))),
        "newlines": share(text.count("\n"), len(tokens(text))),
    }
