"""Domains and URLs from the user's block lists."""

from typing import Any

from omnitable.features.declare import Feature, feature, sql_feature
from omnitable.model.names import quote
from omnitable.ops.user_files import Files, block_lists, entries


class BlockedUrl:
    """The listed domain or URL that covers a row's URL."""

    operator_version = 1

    def __init__(self, paths: list[str]) -> None:
        from omnitable.ops.kernels.urls import Sites

        self._sites = Sites(entries(paths))

    def __call__(self, url: Any) -> Any:
        return self._sites.match(url)


def url_blocklist(
    column: str = "url", *, against: Files, name: str = "url_blocklist", where: str | None = None
) -> list[Feature]:
    """`NAME_match` and `NAME_ok`. A domain covers its subdomains, and a URL the pages below it."""
    paths = block_lists("url_blocklist", against)
    match = feature(
        BlockedUrl,
        name=f"{name}_match",
        batch=True,
        inputs=[column],
        args={"paths": paths},
        files=paths,
        returns=str,
        where=where,
    )
    passes = f"{quote(match.name)} IS NULL"
    return [match, sql_feature(f"{name}_ok", passes, where=where, description="No block list covers the URL.")]
