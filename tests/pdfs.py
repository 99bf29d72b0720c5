"""Small PDFs, written object by object."""

SCAN = "q 500 0 0 700 50 50 cm /Scan Do Q"


def text_page(text):
    lines = " ".join(f"({line}) Tj T*" for line in text.splitlines())
    return f"BT /Font 9 Tf 12 TL 30 750 Td {lines} ET"


def pdf(*pages, locked=False):
    """Each page is a content stream. A locked file has password hashes that the empty password does not match."""
    kids = " ".join(f"{6 + 2 * n} 0 R" for n in range(len(pages)))
    image = "/Subtype /Image /Width 2 /Height 2 /ColorSpace /DeviceGray /BitsPerComponent 8"
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} >>",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding >>",
        f"<< {image} /Length 4 >>\nstream\nabcd\nendstream",
        f"<< /Filter /Standard /V 1 /R 2 /P -4 /O <{'11' * 32}> /U <{'22' * 32}> >>",
    ]
    resources = "/Resources << /Font << /Font 3 0 R >> /XObject << /Scan 4 0 R >> >>"
    for n, content in enumerate(pages):
        objects.append(f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] {resources} /Contents {7 + 2 * n} 0 R >>")
        objects.append(f"<< /Length {len(content)} >>\nstream\n{content}\nendstream")
    body, entries = "%PDF-1.4\n", ""
    for number, content in enumerate(objects, 1):
        entries += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{content}\nendobj\n"
    size, lock = len(objects) + 1, "/Encrypt 5 0 R /ID [<00> <00>]" if locked else ""
    trailer = f"trailer\n<< /Size {size} /Root 1 0 R {lock} >>\nstartxref\n{len(body)}\n%%EOF\n"
    return f"{body}xref\n0 {size}\n0000000000 65535 f \n{entries}{trailer}".encode("latin-1")
