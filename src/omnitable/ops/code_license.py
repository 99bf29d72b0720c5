"""The licence that a source file states near its top, by its SPDX identifier."""

from typing import Any

from omnitable.features.declare import Feature, feature, sql_feature
from omnitable.model.names import quote

_HEAD_BYTES = 4000
_ID = r"\(*[A-Za-z0-9][\w.+-]*[\w+]\)*"
_TAG = rf"SPDX-License-Identifier:[ \t]*(?P<id>{_ID}(?: +(?:OR|AND|WITH|or|and) +{_ID})*)"


def _gnu(kind: str, version: str) -> str:
    title = f"GNU {kind}General Public License"
    return rf"{title}(?: \w+){{0,12}}? (?:version |v ?){version}\b|version {version} of the {title}"


#: The first that is found counts, since one licence's text may name another. A space is any run of non-letters.
_NOTICES = {
    "MPL-2.0": "Mozilla Public License (?:v |version )?2 0",
    "MPL-1.1": "Mozilla Public License (?:v |version )?1 1",
    "EPL-2.0": "Eclipse Public License (?:v ?|version )?2 0",
    "EPL-1.0": "Eclipse Public License (?:v ?|version )?1 0",
    "Apache-2.0": "Apache License (?:version |v ?)?2 0|under the Apache (?:License )?2",
    "AGPL-3.0": "GNU Affero General Public License",
    "LGPL-3.0": _gnu("Lesser ", "3"),
    "LGPL-2.1": _gnu("Lesser ", "2 1"),
    "LGPL-2.0": _gnu("(?:Library|Lesser) ", "2"),
    "GPL-3.0": _gnu("", "3"),
    "GPL-2.0": _gnu("", "2"),
    "LGPL": "(?:terms of|under) the GNU (?:Lesser|Library) General Public License",
    "GPL": "(?:terms of|under) the GNU (?:General Public License|GPL)",
    "BSL-1.0": "Boost Software License",
    "MIT": "Permission is hereby granted free of charge to any person|MIT licen[sc]ed?|licen[sc]e MIT",
    "BSD-4-Clause": "All advertising materials mentioning features",
    "BSD-3-Clause": "to endorse or promote products derived|BSD 3 Clause|3 Clause BSD",
    "BSD-2-Clause": "Redistribution and use in source and binary forms|BSD 2 Clause|2 Clause BSD",
    "BSD": "BSD (?:style )?licen[sc]ed?|licen[sc]e BSD",
    "ISC": "Permission to use copy modify and (?:or )?distribute this software for any purpose with or without fee",
    "Zlib": "The origin of this software must not be misrepresented",
    "PSF-2.0": "Python Software Foundation License|Licensed to (?:the )?PSF under",
    "Unlicense": "free and unencumbered software released into the public domain",
    "CC0-1.0": "CC0 1 0",
}
_COPYLEFT = r"\b([AL]?GPL|MPL|EPL|EUPL|CDDL|OSL|SSPL|CC-BY-SA)"
_PERMISSIVE = r"\b(MIT|BSD|Apache|ISC|Zlib|BSL)"


class CodeLicense:
    """The file's SPDX tag, or else the licence whose notice it carries, or NULL."""

    operator_version = 1

    def __call__(self, text: Any) -> Any:
        import pyarrow as pa
        import pyarrow.compute as pc

        from omnitable.ops.texts import as_strings, first_true

        heads = pc.binary_slice(as_strings(text).view(pa.binary()), 0, _HEAD_BYTES)
        tags = pc.struct_field(pc.extract_regex(heads, _TAG), "id").cast(pa.string())
        patterns = {
            name: rf"(?i)\b(?:{notice})\b".replace(" ?", r"\W*").replace(" ", r"\W+")
            for name, notice in _NOTICES.items()
        }
        # Most files name no licence, and are then read once and not once for each.
        untagged = pc.and_(
            tags.is_null(), pc.match_substring_regex(heads, "(?i)licen[sc]|permission|redistrib|CC0|BSD")
        )
        heads = heads.filter(untagged)
        found = {name: pc.match_substring_regex(heads, pattern) for name, pattern in patterns.items()}
        return pc.replace_with_mask(tags, untagged, first_true(found))


def code_license(column: str = "text", *, name: str = "code_license", where: str | None = None) -> list[Feature]:
    """`code_license`, and `NAME_copyleft`: whether it is a share-alike licence with no permissive choice."""
    stated = quote(name)
    choice = f"regexp_matches({stated}, '(?i) OR ') AND regexp_matches({stated}, '{_PERMISSIVE}')"
    copyleft = f"coalesce(regexp_matches({stated}, '{_COPYLEFT}') AND NOT ({choice}), false)"
    return [
        feature(CodeLicense, name=name, batch=True, inputs=[column], returns=str, where=where),
        sql_feature(f"{name}_copyleft", copyleft, where=where, description="The licence is share-alike."),
    ]
