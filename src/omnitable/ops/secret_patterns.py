"""What counts as a secret: a vendor's key format, a private key, or a random value given a telling name."""

import re
from itertools import pairwise

from omnitable.ops.matches import Finder, Match

_FORMATS = {
    "aws": r"A[KS]IA[A-Z0-9]{16}\b",
    "github": r"gh[pousr]_[A-Za-z0-9]{36,}|github_pat_\w{50,}",
    "gitlab": r"glpat-[\w-]{20,}",
    "slack": r"xox[abeprs]-\d+-[A-Za-z0-9-]{10,}|hooks\.slack\.com/services/T\w+/B\w+/\w{20,}",
    "stripe": r"[rs]k_(?:live|test)_[A-Za-z0-9]{20,}",
    "google": r"AIza[\w-]{35}|GOCSPX-[\w-]{28}",
    "anthropic": r"sk-ant-[\w-]{40,}",
    "openai": r"sk-(?:proj|svcacct|admin)-[\w-]{40,}|sk-[A-Za-z0-9]{32,}",
    "huggingface": r"hf_[A-Za-z0-9]{34}\b",
    "npm": r"npm_[A-Za-z0-9]{36}\b",
    "pypi": r"pypi-AgE[\w-]{50,}",
    "sendgrid": r"SG\.[\w-]{22}\.[\w-]{43}",
    "azure": r"AccountKey=[A-Za-z0-9+/]{86}==",
    "jwt": r"eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{20,}",
}
_VENDOR = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _FORMATS.items()), re.ASCII)

# In source code, a key's lines are parted by quotes, escapes and comment marks as well as by white space.
_GAP = r"""(?:[\s"',+#*]|\\[rn]?)*"""
_ARMOUR = r"[A-Z0-9 ]{0,12}PRIVATE KEY(?: BLOCK)?-----"
_PRIVATE_KEY = (
    rf"-----BEGIN {_ARMOUR}(?:{_GAP}(?:Proc-Type|DEK-Info|Version|Comment): [\w ,.()-]+)*"
    rf"(?:{_GAP}[A-Za-z0-9+/=]{{20,}})+(?:(?:{_GAP}[A-Za-z0-9+/=]{{1,19}}){{0,2}}{_GAP}-----END {_ARMOUR})?"
)

_NAME = r"(?i:secret|token|passw(?:or)?d|(?:api|access|auth|secret|private|client)[_-]?key)"
_ASSIGNMENT = (
    rf"""{_NAME}["']?\]? {{0,3}}(?::=|=>|[:=]) {{0,3}}["'`]?[\w+/=.!@#$%^&*~-]{{12,}}|Bearer [\w+/=.~-]{{20,}}"""
)
_VALUE = re.compile(r"""Bearer |[\w-]+["']?\]? *(?::=|=>|[:=]) *["'`]?""")
# After `name = value`, these make the value a variable. A settings file has nothing there, or no spaces before.
_OPERATOR = re.compile(r"[;,)]| [-+*/|&?]+ ")
_URL_PASSWORD = r"://[\w.%+-]*:[\w.%+!$^&*~=-]{6,}@"
_PLACEHOLDER = re.compile(r"(?i)example|sample|your|dummy|placeholder|change_?me|redacted|xxxx|\*\*\*|12345678|abcdefg")
_LONGEST_VALUE = 4096


def _vendor(match: Match) -> tuple[str, int] | None:
    found = _VENDOR.match(match.text[:_LONGEST_VALUE])
    if _PLACEHOLDER.search(match.text) or len(set(match.text)) < 10:
        return None
    return str(found.lastgroup) if found else "jwt", 0  # Only a web token can be cut short above.


def _named(match: Match) -> tuple[str, int] | None:
    lead = _VALUE.match(match.text)
    assert lead
    value, quoted = match.text[lead.end() :][:_LONGEST_VALUE], lead[0][-1] in "\"'`"
    is_operand = lead[0].endswith("= ") and value.replace(".", "_").isidentifier() and _OPERATOR.match(match.after)
    is_code = not quoted and (is_operand or match.after.startswith(("(", "[")) or value.startswith("$"))
    if match.before.lower().endswith(("publickey", "page", "page_", "csrf", "csrf_")):
        return None
    return ("assigned_secret", lead.end()) if not is_code and _looks_random(value) else None


def _in_url(match: Match) -> tuple[str, int] | None:
    start = match.text.index(":", 3) + 1
    password = match.text[start:-1][:_LONGEST_VALUE]
    is_made_up = re.search(r"(?i)pass|pwd|secret|token|^[$%]|^\D*$", password) or _PLACEHOLDER.search(password)
    return None if is_made_up else ("url_password", start)


def _looks_random(value: str) -> bool:
    """Names and phrases stay in one class of character for several letters. Keys keep changing."""
    if _PLACEHOLDER.search(value) or len(set(value)) < 8:
        return False
    classes = [0 if c.isdigit() else 1 if c.islower() else 2 for c in value if c.isalnum()]
    # A capital before a small letter only starts a word.
    changes = sum(one != other and (one, other) != (2, 1) for one, other in pairwise(classes))
    return changes >= len(value) * (0.22 if 0 in classes else 0.28) and (0 in classes or len(value) >= 20)


FINDERS = [
    Finder(rf"\b(?:{'|'.join(_FORMATS.values())})", _vendor),
    Finder(_PRIVATE_KEY, lambda match: ("private_key", 0)),
    Finder(_ASSIGNMENT, _named),
    Finder(_URL_PASSWORD, _in_url),
]
