"""Telling a bug from bad data."""

from typing import NamedTuple

DEFAULT_ERROR_RATE = 0.05
#: The rate is judged once this many rows have run.
LEAST_ROWS = 1000
#: A batch with at least this many calls, all of which failed, is a bug as well.
LEAST_BATCH_ROWS = 20


class Tally(NamedTuple):
    """Calls that count towards the error limit."""

    ran: int = 0
    failed: int = 0
    #: Failures that cost a worker its life.
    fatal: int = 0

    def plus(self, ran: int, failed: int, fatal: int) -> "Tally":
        return Tally(self.ran + ran, self.failed + failed, self.fatal + fatal)


def over_limit(tally: Tally, max_rate: float) -> bool:
    # Crashes and timeouts are slow, so once they alone would put the first thousand over the limit, that settles it.
    judged = tally.ran >= LEAST_ROWS or tally.fatal > max_rate * LEAST_ROWS
    return judged and tally.failed > max_rate * tally.ran
