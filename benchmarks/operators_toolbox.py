"""Contamination, block lists, PII, code, SFT and tokens, each beside its fastest peer or the bare cost of its work."""

import json
import random
import sysconfig
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.harness import MB, Context, print_table
from omnitable import ops

TOKENIZER = "openai-community/gpt2"
DOMAINS = 4_000_000
BATCH_ROWS = 1000


def run(context: Context) -> None:
    inputs = Inputs(context)
    rows = []
    for name, case in CASES.items():
        if context.wants(name):
            rows += [[name, *row] for row in case(inputs)]
    print_table(
        "CPU time on one core, the best of the repeats. Set-up is counted apart.",
        ["operator", "set-up seconds", "MB/s", "against", "its MB/s", "speed ratio"],
        rows,
    )


class Inputs:
    def __init__(self, context: Context) -> None:
        self.context, self.random = context, random.Random(0)
        self.web = pa.array(context.english)
        self.words = sorted({word for text in context.english[:500] for word in text.lower().split() if word.isalpha()})
        files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
        self.code = pa.array([file.read_text(errors="replace") for file in files] * 4)
        self.paths = pa.array([file.name for file in files] * 4)

    def write(self, name: str, lines: Any) -> Path:
        path = self.context.scratch / name
        path.write_text("\n".join(lines) + "\n")
        return path

    def seconds(self, function: Callable[..., Any], *columns: pa.Array) -> float:
        times = []
        for _ in range(self.context.repeats):
            started = time.process_time()
            for start in range(0, len(columns[0]), BATCH_ROWS):
                function(*(column.slice(start, BATCH_ROWS) for column in columns))
            times.append(time.process_time() - started)
        return min(times)

    def compare(
        self, operator: Sequence[Callable[[], Any]], columns: list[pa.Array], peers: dict[str, Any]
    ) -> Iterator[list[Any]]:
        """A peer is a function of the same batches, or the arguments of the script that times it on some rows."""
        operator[0]()  # Compiles the kernels, if this is their first use.
        started = time.process_time()
        function = operator[0]()
        set_up = time.process_time() - started
        ours = columns[0].nbytes / MB / self.seconds(function, *columns)
        for name, peer in peers.items():
            if callable(peer):
                rate = columns[0].nbytes / MB / self.seconds(peer, *columns)
            else:
                rows, *arguments = peer
                sample = self.write("sample.jsonl", map(json.dumps, columns[0][:rows].to_pylist()))
                measured = self.context.peer("datatrove", "toolbox_peers.py", sample, *arguments).json()
                rate, name = measured["rate"], f"{name} (set-up {measured['set_up']:.1f} s)"
            yield [set_up, ours, name, rate, f"{ours / rate:.2f}x"]


def contamination(inputs: Inputs) -> Iterator[list[Any]]:
    items = [" ".join(inputs.random.choices(inputs.words, k=45)) for _ in range(1300)]
    path = inputs.write("items.jsonl", (json.dumps({"q": item}) for item in items))
    peers = {"datatrove": (200, "ngrams", path), "a Python set of 13-grams": (1000, "ngram_set", path)}
    return inputs.compare(ops.contamination(against=path, field="q"), [inputs.web], peers)


def word_blocklist(inputs: Inputs) -> Iterator[list[Any]]:
    choices = inputs.random.choices
    path = inputs.write(
        "words", (" ".join(choices(inputs.words, k=1 + n % 3)) + "x" * (n % 9 > 0) for n in range(3000))
    )
    peers = {"pyahocorasick, which ignores word boundaries": (len(inputs.web), "words", path)}
    return inputs.compare(ops.word_blocklist(against=path), [inputs.web], peers)


def url_blocklist(inputs: Inputs) -> Iterator[list[Any]]:
    count, choose = int(DOMAINS * inputs.context.scale), inputs.random
    path = inputs.write("domains", (f"site-{n}.com" for n in range(count)))
    urls = [f"https://www.site-{choose.randrange(20 * count)}.com/news/2020/story-{n}.html" for n in range(200_000)]
    return inputs.compare(ops.url_blocklist(against=path), [pa.array(urls)], {"datatrove": (50_000, "urls", path)})


def pii(inputs: Inputs) -> Iterator[list[Any]]:
    return inputs.compare(ops.pii(), [inputs.web], {"datatrove, emails and IPs only": (1000, "pii")})


def one_pass(text: pa.Array, *others: pa.Array) -> Any:
    return pc.match_substring_regex(text, "[xz][0-9]{9}q")


def plain_starcoder(texts: pa.Array) -> None:
    for text in texts.to_pylist():
        lengths = list(map(len, text.splitlines())) or [0]
        _ = max(lengths), sum(lengths) / len(lengths), sum(map(str.isalnum, text)) / (len(text) or 1)


def chats(inputs: Inputs) -> pa.Array:
    texts = inputs.context.english * 4
    return pa.array(
        [[{"role": "user", "content": t[:200]}, {"role": "assistant", "content": t[200:1200]}] for t in texts]
    )


def messages() -> Callable[[pa.Array], Any]:
    function = ops.messages()[0]()
    return lambda column: function(messages=column)


def round_trip(column: pa.Array) -> pa.Array:
    return pa.array(column.to_pylist(), column.type)


def tokens(inputs: Inputs) -> Iterator[list[Any]]:
    from tokenizers import Tokenizer

    pa.set_cpu_count(1)
    operator = ops.tokens(tokenizer=TOKENIZER)
    tokenizer = Tokenizer.from_file(operator[0].files[0]).compile()

    def bare(texts: pa.Array) -> Any:
        return tokenizer.encode_batch(texts.to_pylist(), add_special_tokens=False)

    peers = {"the bare tokenizer": bare, "it, with lists of ids": lambda texts: pa.array([e.ids for e in bare(texts)])}
    return inputs.compare(operator, [inputs.web], peers)


SCAN, PYTHON = {"one RE2 pass": one_pass}, {"to Python and back": round_trip}
CASES: dict[str, Callable[[Inputs], Iterator[list[Any]]]] = {
    "contamination": contamination,
    "word_blocklist": word_blocklist,
    "url_blocklist": url_blocklist,
    "pii": pii,
    "secrets": lambda i: i.compare(ops.secrets(), [i.code], SCAN),
    "starcoder": lambda i: i.compare(ops.starcoder(), [i.code], {"plain Python": plain_starcoder}),
    "code_language": lambda i: i.compare(ops.code_language(), [i.code, i.paths], SCAN),
    "generated_code": lambda i: i.compare(ops.generated_code(), [i.code, i.paths], SCAN),
    "code_license": lambda i: i.compare(ops.code_license(), [i.code], SCAN),
    "messages": lambda i: i.compare([messages], [chats(i)], PYTHON),
    "chat_checks": lambda i: i.compare(ops.chat_checks(), [chats(i)], PYTHON),
    "tokens": tokens,
}
