"""HTML, PDF, Unicode repair and language id, beside their peers, in CPU time on one core.

Under --documents, pages are `pages/ID.html.gz` beside a `ground-truth.json` of {ID: {"articleBody": text}}. A text is
labelled by a field `lang` or `language`, or by a file name such as `ja_news.jsonl`.
"""

import gzip
import json
import pickle
import re
import statistics
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

import pyarrow as pa

from benchmarks.harness import MB, Context, print_table
from benchmarks.harness.documents import data_files, labelled_texts_of, texts_of
from omnitable.ops.fix_unicode import FixUnicode
from omnitable.ops.html_text import HtmlText
from omnitable.ops.language import Language
from omnitable.ops.pdf_text import PdfText, UnreadablePdf

#: About what a worker hands an operator at a time.
BATCH_ROWS = 400

Operator = Callable[[Sequence], list]


def run(context: Context) -> None:
    for name, part in {"html": html, "pdf": pdf, "unicode": unicode, "language": language}.items():
        if context.wants(name):
            part(context)


def html(context: Context) -> None:
    for file in context.documents.rglob("ground-truth.json"):
        truth = json.loads(file.read_text())
        pages = [gzip.decompress((file.parent / "pages" / f"{key}.html.gz").read_bytes()).decode() for key in truth]
        articles = [entry["articleBody"] for entry in truth.values()]
        extractors = ["trafilatura", "trafilatura_precise", "resiliparse"]
        ours = {f"html_text, {name}": by_row(HtmlText(name)) for name in extractors}
        results = race(context, pages, ours, ["Trafilatura", "Resiliparse"])
        rows = [[name, rate, *overlap(texts, articles)] for name, (rate, texts) in results.items()]
        print_table(f"{len(pages)} pages, by word 4-grams.", ["case", "MB/s", "precision", "recall", "F1"], rows)


def pdf(context: Context) -> None:
    operator, files, pages = PdfText("text", "pdf"), [], 0
    for path in sorted(context.documents.rglob("*.pdf")):
        with suppress(UnreadablePdf):
            pages += operator(content := path.read_bytes())["pdf_pages"]
            files.append(content)
    if files:
        results = race(context, files, {"pdf_text": by_row(operator)}, ["pypdfium2", "PyMuPDF"])
        rows = [[name, rate * MB / sum(map(len, files)) * pages] for name, (rate, _) in results.items()]
        print_table(f"{len(files)} PDFs of {pages} pages.", ["case", "pages/s"], rows)


def unicode(context: Context) -> None:
    texts = [text for path in data_files(context.documents) for text in texts_of(path)][::4]
    results = race(context, texts, {"fix_unicode": by_batch(FixUnicode("NFC"))}, ["ftfy"])
    assert results["fix_unicode"][1] == results["ftfy"][1]
    changed = sum(text != fixed for text, fixed in zip(texts, results["ftfy"][1], strict=True))
    rows = [[name, rate] for name, (rate, _) in results.items()]
    print_table(f"{len(texts):,} texts, of which both change the same {changed:,}.", ["case", "MB/s"], rows)


def language(context: Context) -> None:
    labelled = [(path.name, *pair) for path in data_files(context.documents) for pair in labelled_texts_of(path)]
    if not labelled:
        return
    files, labels, texts = zip(*labelled, strict=True)
    operator, sizes = Language(), Counter(files)
    ours = {"language": by_batch(lambda batch: pa.array(operator(batch)[""]))}
    peers = ["Resiliparse's detector", "CLD2, whole text", "fastText lid.176.ftz", "py3langid"]
    english, rows = race(context, context.english[::2], ours, peers), []
    for name, (_, found) in race(context, texts, ours, peers).items():
        right = Counter(file for file, label, code in zip(files, labels, found, strict=True) if code == label)
        rows.append([name, english[name][0], *(f"{right[file] / size:.1%}" for file, size in sizes.items())])
    header = ["case", "MB/s on English", *(f"{file} ({size})" for file, size in sizes.items())]
    print_table(f"Agreement with the labels, in {len(set(labels))} languages.", header, rows)


def by_row(operator: Callable) -> Operator:
    return lambda inputs: list(map(operator, inputs))


def by_batch(operator: Callable) -> Operator:
    """The conversions to and from Arrow, which a backfill does without, count against the operator."""
    return lambda inputs: [
        value
        for start in range(0, len(inputs), BATCH_ROWS)
        for value in operator(pa.array(inputs[start : start + BATCH_ROWS])).to_pylist()
    ]


def race(context: Context, inputs: Sequence, ours: dict[str, Operator], peers: list[str]) -> dict[str, tuple]:
    """Each case's median MB/s, and its outputs."""
    file = context.scratch / "inputs.pickle"
    file.write_bytes(pickle.dumps(inputs))
    size = sum(len(value.encode() if isinstance(value, str) else value) for value in inputs)
    rates, outputs = {name: [] for name in [*ours, *peers]}, {}
    for _ in range(context.repeats):
        for name in rates:
            if name in ours:
                ours[name](inputs[:1])
                started = time.process_time()
                outputs[name] = ours[name](inputs)
                seconds = time.process_time() - started
            else:
                seconds, outputs[name] = context.peer("text", "text_peers.py", name, file).json()
            rates[name].append(size / MB / seconds)
    return {name: (statistics.median(rates[name]), outputs[name]) for name in rates}


def overlap(found: Sequence[str | None], wanted: Sequence[str]) -> tuple[float, float, float]:
    """Mean precision and recall over the pages, and their F1. A page with nothing extracted scores 0 in both."""
    pairs = [(four_grams(one or ""), four_grams(other)) for one, other in zip(found, wanted, strict=True)]
    precision, recall = (
        statistics.mean((pair[0] & pair[1]).total() / max(pair[side].total(), 1) for pair in pairs) for side in (0, 1)
    )
    return precision, recall, 2 * precision * recall / (precision + recall)


def four_grams(text: str) -> Counter:
    words = re.findall(r"\w+", text)
    return Counter(tuple(words[at : at + 4]) for at in range(len(words) - 3))
