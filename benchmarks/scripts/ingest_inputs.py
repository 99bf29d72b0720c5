"""Writes a corpus's documents in another shape or format: python ingest_inputs.py KIND CORPUS FOLDER [ROWS]"""

import csv
import itertools
import json
import os
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import xlsxwriter
from isal import igzip

CORES = len(os.sched_getaffinity(0))


def documents():
    for path in sorted(corpus.iterdir()):
        with path.open("rb") as lines:
            yield from map(json.loads, lines)


def write_lines(name, records, opener=open):
    with opener(folder / name, "wb") as file:
        for some in batched(records, 100):
            file.write("".join(json.dumps(record) + "\n" for record in some).encode())


def batched(items, size):
    items = iter(items)
    while some := list(itertools.islice(items, size)):
        yield some


def one_file():
    write_lines("all.jsonl", documents())


def gzip():
    write_lines("all.jsonl.gz", documents(), igzip.open)


def small_files():
    for at, some in enumerate(batched(documents(), 4)):
        write_lines(f"{at:06}.jsonl", some)


def array():
    (folder / "all.json").write_text(json.dumps(list(documents()), indent=2))


def chats(tools=False):
    def chat(document):
        turns = document["text"].split("\n")[:12]
        messages = [{"role": ("user", "assistant")[at % 2], "content": turn} for at, turn in enumerate(turns)]
        if tools:
            arguments = {word: len(word) for word in turns[0].split()[:3]}
            messages[-1]["tool_calls"] = [{"function": {"name": "search", "arguments": arguments}}]
        return {"id": document["id"], "messages": messages, "meta": {"url": document["url"], "turns": len(turns)}}

    write_lines("all.jsonl", map(chat, documents()))


def tool_calls():
    chats(tools=True)


def short_rows():
    words = " ".join(document["text"] for document in itertools.islice(documents(), 1000)).split()
    phrases = [json.dumps(" ".join(some)) for some in batched(words, 6)]
    with (folder / "all.jsonl").open("w") as file:
        for n, phrase in zip(range(rows), itertools.cycle(phrases)):
            file.write(f'{{"id": {n}, "text": {phrase}, "score": {n % 997 / 1000}}}\n')


def long_rows():
    text = " ".join(document["text"] for document in itertools.islice(documents(), 3000))
    starts = (n * 7919 % (len(text) - 10**6) for n in range(rows))
    write_lines("all.jsonl", ({"id": n, "text": text[start : start + 10**6]} for n, start in enumerate(starts)))


def parquet():
    pq.write_table(pa.Table.from_pylist(list(documents())), folder / "all.parquet", row_group_size=2000)


def arrow():
    table = pa.Table.from_pylist(list(documents()))
    for at, share in enumerate(batched(table.to_batches(1000), len(table) // 1000 // CORES + 1)):
        with pa.ipc.new_file(folder / f"{at}.arrow", table.schema) as writer:
            writer.write_table(pa.Table.from_batches(share))


def delimited():
    with (folder / "all.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, ["id", "url", "source", "text"])
        writer.writeheader()
        writer.writerows(documents())


def workbook():
    with xlsxwriter.Workbook(folder / "all.xlsx", {"strings_to_urls": False, "strings_to_formulas": False}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["id", "url", "source", "text"])
        for at, document in enumerate(documents(), 1):
            sheet.write_row(at, 0, [document[key] for key in ("id", "url", "source", "text")])


def warc():
    files = [(folder / f"{at}.warc.gz").open("wb") for at in range(CORES)]
    for file, some in zip(itertools.cycle(files), batched(documents(), 10)):
        page = "<html><p>" + "</p><p>".join(document["text"] for document in some) + "</p></html>"
        content = f"HTTP/1.1 200 OK\r\nContent-Type: text/html; charset=utf-8\r\n\r\n{page}".encode()
        head = (
            f"WARC/1.0\r\nWARC-Type: response\r\nWARC-Target-URI: {some[0]['url']}\r\n"
            f"Content-Type: application/http; msgtype=response\r\nContent-Length: {len(content)}\r\n\r\n"
        )
        file.write(igzip.compress(head.encode() + content + b"\r\n\r\n"))
    for file in files:
        file.close()


def text_files():
    for at, document in enumerate(documents()):
        (folder / f"{at:06}.txt").write_text(document["text"])


if __name__ == "__main__":
    corpus, folder, rows = Path(sys.argv[2]), Path(sys.argv[3]), int(sys.argv[4]) if sys.argv[4:] else 0
    folder.mkdir(exist_ok=True)
    globals()[sys.argv[1]]()
