"""Built-in operators, written with the public feature API alone. Each returns features to register."""

from omnitable.ops.c4 import c4
from omnitable.ops.exact_duplicate import exact_duplicate
from omnitable.ops.fasttext_language import fasttext_language
from omnitable.ops.fineweb import fineweb
from omnitable.ops.fix_unicode import fix_unicode
from omnitable.ops.gopher_quality import gopher_quality
from omnitable.ops.gopher_repetition import gopher_repetition
from omnitable.ops.html_text import html_text
from omnitable.ops.language import language, language_in
from omnitable.ops.near_duplicate import near_duplicate
from omnitable.ops.pdf_text import pdf_text
from omnitable.ops.repeated_lines import repeated_lines

__all__ = [
    "c4",
    "exact_duplicate",
    "fasttext_language",
    "fineweb",
    "fix_unicode",
    "gopher_quality",
    "gopher_repetition",
    "html_text",
    "language",
    "language_in",
    "near_duplicate",
    "pdf_text",
    "repeated_lines",
]
