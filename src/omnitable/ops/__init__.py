"""Built-in operators, written with the public feature API alone. Each returns features to register."""

from omnitable.ops.c4 import c4
from omnitable.ops.exact_duplicate import exact_duplicate
from omnitable.ops.fineweb import fineweb
from omnitable.ops.gopher_quality import gopher_quality
from omnitable.ops.gopher_repetition import gopher_repetition
from omnitable.ops.near_duplicate import near_duplicate
from omnitable.ops.repeated_lines import repeated_lines

__all__ = [
    "c4",
    "exact_duplicate",
    "fineweb",
    "gopher_quality",
    "gopher_repetition",
    "near_duplicate",
    "repeated_lines",
]
