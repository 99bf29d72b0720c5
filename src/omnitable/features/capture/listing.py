"""A stored bundle as text for people. Nothing in it is run."""

import json
import textwrap
from typing import Any

_MOST_CHARACTERS = 200


def source_listing(bundle: str) -> str:
    """The captured definitions, the feature's own first, with the constants, arguments and files that they use."""
    data = json.loads(bundle)
    objects = data["objects"]

    def show(value: Any, depth: int = 0) -> str:
        if not isinstance(value, dict):
            return repr(value)
        if depth > 6:
            return "..."
        kind, content = next(iter(value.items()))
        match kind:
            case "object":
                return show(objects[content], depth + 1)
            case "float":
                return repr(float.fromhex(content))
            case "tuple" | "list" | "set" | "frozenset" | "cell":
                brackets = {"tuple": "({})", "list": "[{}]", "cell": "{}"}.get(kind, "{{{}}}")
                return brackets.format(", ".join(show(item, depth + 1) for item in content[:50]))
            case "dict":
                return "{" + ", ".join(f"{show(k, depth + 1)}: {show(v, depth + 1)}" for k, v in content[:50]) + "}"
            case "call":
                return f"{show(content, depth + 1)}({', '.join(show(item, depth + 1) for item in value['with'])})"
            case "library":
                version = f" (version {value['version']})" if "version" in value else ""
                return f"{value['_module']}.{content.partition(':')[2].lstrip('_')}{version}"
            case "environment":
                return repr("".join(f"${{{part}}}" if at % 2 else part for at, part in enumerate(content)))
            case "file":
                return repr(data["files"][content]["_path"] + value["below"])
            case "place":
                return repr(value["_text"])
        return f"<{kind}>"

    def is_constant(name: str, value: Any) -> bool:
        while isinstance(value, dict) and "object" in value:
            value = objects[value["object"]]
        kind = next(iter(value)) if isinstance(value, dict) else None
        return not name.startswith(("_captured_", "__")) and kind not in ("code", "module", "local", "library", "place")

    definitions = [item for item in objects + data["settings"] if "code" in item]
    named = [pair for item in definitions for pair in item["needs"] + item["closure"]]
    named += [pair for _, value in named if isinstance(value, dict) for pair in value.get("local", ())]
    parts = [f"# {item['_file']}:{item['_line']}\n{textwrap.dedent(item['_text']).rstrip()}" for item in definitions]
    facts = [f"{name} = {show(value)}" for name, value in named if is_constant(name, value)]
    if is_constant("", data["entry"]) or not definitions:
        facts.insert(0, show(data["entry"]))
    if (arguments := show(data["args"])) != "{}":
        facts.append(f"args = {arguments}")
    facts += [f"# file {file['_path']}, checksum {file['digest']}" for file in data["files"]]
    shortened = (fact if len(fact) <= _MOST_CHARACTERS else fact[:_MOST_CHARACTERS] + " ..." for fact in facts)
    return "\n\n".join(filter(None, [*parts, "\n".join(dict.fromkeys(shortened))]))
