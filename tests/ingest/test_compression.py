import bz2
import gzip
import lzma
import random

import lz4.frame
import pyarrow as pa
import pytest

from omnitable.ingest import limits

COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "lz4": lz4.frame.compress,
}
LINES = [b'{"n": %d, "text": "%s"}\n' % (n, random.Random(n).randbytes(9).hex().encode()) for n in range(40)]
DATA = b"".join(LINES)

each_compression = pytest.mark.parametrize("suffix", COMPRESSORS)


@each_compression
def test_all_members_are_read_whatever_the_name(ingest, save, any_size, suffix):
    members = b"".join(map(COMPRESSORS[suffix], [DATA[:100], b"", DATA[100:900], DATA[900:]]))
    for name in (f"a.jsonl.{suffix.upper()}", "a.jsonl"):
        assert ingest(save(name, members)).table["n"].to_pylist() == list(range(40))


@each_compression
def test_a_cut_or_damaged_stream_is_refused(refusal, save, any_size, suffix):
    first, second = COMPRESSORS[suffix](b"".join(LINES[:20])), COMPRESSORS[suffix](b"".join(LINES[20:]))
    cuts = [(first + second)[:size] for size in (0, 9, len(first) // 2, len(first) + 2, len(first) + 30, -1)]
    for content in [*cuts, first + b"?" + second[1:]]:
        assert f"cut.jsonl.{suffix}" in refusal(save(f"cut.jsonl.{suffix}", content))


def test_zstd_with_a_long_window_and_a_skippable_frame(ingest, save):
    window, last_raw_block = bytes([(31 - 10) << 3]), (len(DATA) << 3 | 1).to_bytes(3, "little")
    frame = b"\x28\xb5\x2f\xfd\0" + window + last_raw_block + DATA
    assert ingest(save("a.jsonl.zst", b"\x50\x2a\x4d\x18\2\0\0\0hi" + frame)).counts == (40, 0, 0)


@each_compression
def test_a_bomb_is_refused_without_being_unpacked(refusal, save, monkeypatch, suffix):
    monkeypatch.setattr(limits, "RECORD_BYTES", 1 << 20)
    # The damage at its end would be the complaint, if reading got that far.
    bomb = COMPRESSORS[suffix](b"x" * (1 << 18)) * 40 + b"damage"
    for name in ("a.jsonl", "a.txt"):
        assert "limit for one record" in refusal(save(f"{name}.{suffix}", bomb))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", DATA[:-9]),
        ("a.jsonl", DATA[:-2]),
        ("a.jsonl", DATA + b'{"ok": tr'),
        ("a.json", b"[" + b",".join(LINES)),
        ("a.json", b'{\n "a": 1\n}\n{\n "a": "b'),
        ("a.csv", b"a,b\n" + b"1,2\n" * 200 + b'3,"cut'),
    ],
    ids=range(6),
)
def test_a_cut_plain_file_is_refused(refusal, save, any_size, name, content):
    assert f"{name}: it is cut short" in refusal(save(name, content))
