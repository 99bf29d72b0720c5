"""Times lookups of whole rows in a new process: lookups.py omnitable|lance|lance-take FOLDER IDS.json"""

import json
import sys
import time
from pathlib import Path

system, folder, listing = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
wanted = json.loads(listing.read_text())

started = time.perf_counter()
if system == "omnitable":
    import omnitable as ot

    table = ot.connect(folder / "ws").table("web")

    def look_up(key, place):
        return table.get(key)
else:
    import lance

    dataset = lance.dataset(folder / "lance")

    def look_up(key, place):
        # Taking a row by its position skips Lance's index, which only helps it.
        found = (
            dataset.take([place]) if system == "lance-take" else dataset.to_table(filter=f"_ai_unique_id_ = '{key}'")
        )
        return found.to_pylist()[0]


opened = time.perf_counter() - started
seconds = []
for key, place in wanted:
    started = time.perf_counter()
    row = look_up(key, place)
    seconds.append(time.perf_counter() - started)
    assert row["_ai_unique_id_"] == key
print(json.dumps({"opened": opened, "seconds": seconds}))
