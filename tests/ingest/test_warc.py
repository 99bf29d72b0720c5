import gzip

import lz4.frame
import pytest

PAGE = "<html><p>Привет</p></html>"


def record(kind, content, media_type="application/http; msgtype=response", url="http://example.org/"):
    head = f"WARC/1.0\r\nWARC-Type: {kind}\r\nWARC-Target-URI: {url}\r\nContent-Type: {media_type}\r\n"
    return f"{head}Content-Length: {len(content)}\r\n\r\n".encode() + content + b"\r\n\r\n"


def http(body, *headers, status="200 OK", media_type="text/html"):
    lines = [f"HTTP/1.1 {status}", *([f"Content-Type: {media_type}"] if media_type else []), *headers]
    return "\r\n".join([*lines, "", ""]).encode() + body


RECORDS = [
    record("warcinfo", b"software: test", "application/warc-fields"),
    record("request", b"GET / HTTP/1.1\r\n\r\n", "application/http; msgtype=request"),
    record("response", http(PAGE.encode()), url="<http://example.org/a>"),
    record("response", http(b"gone", status="404 Not Found")),
    record("response", http(b"\x89PNG", media_type="image/png")),
    record("resource", b"<p>kept</p>", "text/html"),
    record("conversion", "naïve".encode(), "text/plain"),
    record("revisit", http(b"")),
]


@pytest.mark.parametrize("compress", [bytes, gzip.compress, lz4.frame.compress])
def test_pages_are_rows_and_the_rest_is_counted(ingest, save, any_size, compress):
    done = ingest(save("a.warc.gz", b"".join(map(compress, RECORDS))))
    assert done.rows == [
        {"url": "http://example.org/a", "html": PAGE, "text": None},
        {"url": "http://example.org/", "html": "<p>kept</p>", "text": None},
        {"url": "http://example.org/", "html": None, "text": "naïve"},
    ]
    assert done.positions == [3, 6, 7] and done.report.skipped == 5
    assert done.report.skipped_types["response with status 404"] == done.report.skipped_types["request"] == 1


PACKED = gzip.compress(PAGE.encode())
META = '<meta charset="koi8-r">'


@pytest.mark.parametrize(
    ("response", "html"),
    [
        (http(PAGE.encode("cp1251"), media_type='TEXT/HTML; Charset="windows-1251"'), PAGE),
        (http((META + PAGE).encode("koi8-r")), META + PAGE),
        (http((META + PAGE).encode("koi8-r"), media_type="text/html; charset=utf-8"), META + PAGE),
        (http(PAGE.encode("utf-16"), media_type="text/html; charset=latin1"), PAGE),
        (http(b"\x93hi\x94", media_type="text/html; charset=iso-8859-1"), "“hi”"),
        (http(b"caf\xe9 au lait"), "café au lait"),
        (http("cut é я".encode()[:-1]), "cut é \ufffd"),
        (http(PAGE.encode(), media_type="text/html; charset=nonsense"), PAGE),
        (http(PAGE.encode(), media_type=None), PAGE),
        (http(PACKED, "Content-Encoding: gzip"), PAGE),
        (
            http(
                b"%x\r\n%b\r\n0\r\n\r\n" % (len(PACKED), PACKED), "Content-Encoding: gzip", "Transfer-Encoding: chunked"
            ),
            PAGE,
        ),
        (http(PAGE.encode(), "Content-Encoding: gzip"), PAGE),
        (http(PAGE.encode(), "Transfer-Encoding: chunked"), PAGE),
    ],
    ids=range(13),
)
def test_pages_are_decoded(ingest, save, response, html):
    assert ingest(save("a.warc", record("response", response))).rows[0]["html"] == html


def test_a_page_that_the_crawler_cut_keeps_what_there_is(ingest, save):
    cut = gzip.compress(PAGE.encode(), 0)[:-15]
    assert ingest(save("a.warc", record("response", http(cut, "Content-Encoding: gzip")))).rows[0]["html"] == PAGE[:-7]


def test_a_page_that_cannot_be_decoded_is_rejected(ingest, save):
    broken = http(b"\x1f\x8b\x08damaged" * 4, "Content-Encoding: gzip")
    done = ingest(save("a.warc", RECORDS[2] + record("response", broken)))
    assert done.counts == (1, 0, 1) and done.rejects[0][::2] == (2, broken)


def arc_record(url, media_type, content):
    return f"{url} 10.0.0.1 20080430204825 {media_type} {len(content)}\n".encode() + content + b"\n"


ARC = [
    arc_record(
        "filedesc://a.arc", "text/plain", b"1 0 test\nURL IP-address Archive-date Content-type Archive-length\n"
    ),
    arc_record("dns:example.org", "text/dns", b"example.org. 1 IN A 10.0.0.1"),
    arc_record("http://example.org/a b", "text/html", http(PAGE.encode())),
]


def test_arc(ingest, save):
    done = ingest(save("a.arc.gz", b"".join(map(gzip.compress, ARC))))
    assert (done.rows, done.report.skipped) == ([{"url": "http://example.org/a b", "html": PAGE}], 2)


@pytest.mark.parametrize(("name", "records"), [("cut.warc", [RECORDS[2], RECORDS[1]]), ("cut.arc", [*ARC, ARC[1]])])
def test_an_archive_cut_anywhere_inside_a_record_is_refused(refusal, save, name, records):
    for size in range(1, len(records[-1]) - 4):
        assert name in refusal(save(name, b"".join(records[:-1]) + records[-1][:size]))


def test_an_archive_with_no_page_says_what_it_has(refusal, save):
    assert "skipped: request, warcinfo" in refusal(save("a.warc", b"".join(RECORDS[:2])))
