"""Built-in operators, written with the public feature API alone. Each returns features to register."""

from omnitable.ops.c4 import c4
from omnitable.ops.fineweb import fineweb
from omnitable.ops.gopher_quality import gopher_quality
from omnitable.ops.gopher_repetition import gopher_repetition

__all__ = ["c4", "fineweb", "gopher_quality", "gopher_repetition"]
