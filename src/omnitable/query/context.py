"""What the scans of one query share."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from omnitable.model.errors import UsageError
from omnitable.query.explain import ScanReport
from omnitable.query.readiness import Findings, Missing
from omnitable.storage.store import Store


@dataclass
class Context:
    store: Store
    missing: Missing = "error"
    #: In an export, `*` names every column, and rows whose filter reads a failed cell are left out.
    exporting: bool = False
    parameters: Mapping[str, Any] = field(default_factory=dict)
    findings: Findings = field(default_factory=Findings)
    #: DuckDB reports a scan's error as text. The error itself waits here.
    error: BaseException | None = None
    #: Told of rows as they are passed: (more rows in all, more rows done).
    on_progress: Callable[[int, int], None] = lambda total, done: None
    #: If set, scans describe themselves here and read no cell.
    explained: list[ScanReport] | None = None
    #: The scans of the run that is open.
    streams: list[Generator[Any, None, None]] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.missing not in ("error", "skip", "null"):
            raise UsageError(f"missing is 'error', 'skip' or 'null', not {self.missing!r}.")


def numbered(parameters: Sequence[Any] | Mapping[str, Any] | None) -> dict[str, Any]:
    """Parameters by the names that DuckDB gives them: `?` is 1, 2 and so on."""
    if isinstance(parameters, Mapping):
        return {str(name): value for name, value in parameters.items()}
    if isinstance(parameters, str | bytes) or not isinstance(parameters, Sequence | None):
        raise UsageError(f"Give parameters as a list or a dict, such as [{parameters!r}].")
    return {str(number): value for number, value in enumerate(parameters or (), 1)}
