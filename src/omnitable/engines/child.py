"""The main loop of a worker process."""

import faulthandler
import os
import signal
import sys
import traceback
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from omnitable.engines.marker import Marker
from omnitable.model.errors import OmniTableError, public


@dataclass(frozen=True)
class Link:
    """A job's line to the process that supervises it."""

    marker: Marker
    connection: Connection

    def note(self, message: Any) -> None:
        self.connection.send(("note", message))


def main() -> None:
    channel, marker, crash_log = map(int, sys.argv[1:])
    for descriptor in (channel, marker, crash_log):
        os.set_inheritable(descriptor, False)
    faulthandler.enable(crash_log, all_threads=False)
    faulthandler.register(signal.SIGUSR1, crash_log, all_threads=False)
    link = Link(Marker(marker), Connection(channel))
    while True:
        try:
            function, argument = link.connection.recv()
        except (EOFError, ConnectionError):
            os._exit(0)
        try:
            reply = ("result", public(function)(argument, link))
        except OmniTableError as error:
            reply = ("error", error)
        except Exception:
            reply = ("error", OmniTableError(f"A worker failed:\n{traceback.format_exc()}"))
        link.marker.leave()
        link.connection.send(reply)
        del function, argument, reply
