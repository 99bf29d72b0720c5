"""Language identification by a fastText model (Joulin et al. 2016), such as GlotLID or NLLB's."""

import functools
import os
from typing import Any

from omnitable.features.declare import Feature, feature
from omnitable.model.errors import DefinitionError
from omnitable.ops.language import UNKNOWN
from omnitable.ops.rules import whole_number

_EXTRA = "A fastText model needs the fasttext extra. In OmniTable's folder, run: pip install '.[fasttext]'"
_MAGIC = (793712314).to_bytes(4, "little")


class FastTextLanguage:
    """The language that a fastText model finds likeliest, its probability, and the model's own label for it."""

    operator_version = 1

    def __init__(self, model: str, revision: str | None, filename: str, max_characters: int) -> None:
        import fasttext

        if revision is not None:
            from huggingface_hub import hf_hub_download

            model = hf_hub_download(model, filename, revision=revision)
        self._model, self._max_characters = fasttext.load_model(model), max_characters

    def __call__(self, text: str) -> dict[str, Any]:
        start = max(0, len(text) - self._max_characters) // 2
        line = " ".join(text[start : start + self._max_characters].split())
        labels, scores = self._model.predict(line) if line else ([], [])
        if not labels:
            return {"": UNKNOWN, "_score": 0.0, "_label": None}
        label = labels[0].removeprefix("__label__")
        return {"": _iso_code(label), "_score": min(1.0, float(scores[0])), "_label": label}


def fasttext_language(
    column: str = "text",
    *,
    model: str | os.PathLike[str],
    filename: str = "model.bin",
    revision: str | None = None,
    max_characters: int = 4000,
    name: str = "detected_lang",
    where: str | None = None,
) -> Feature:
    """`detected_lang`, `detected_lang_score` and `detected_lang_label`, from the middle `max_characters` of a text.

    `model` is a file, which is stored with the feature, or a Hugging Face repository that holds `filename`, whose
    `revision` is pinned to the commit that it names now.
    """
    import importlib.util

    if not all(map(importlib.util.find_spec, ("fasttext", "langcodes", "huggingface_hub"))):
        raise DefinitionError(_EXTRA)
    model = os.path.expanduser(model)
    is_file = os.path.isfile(model)
    if is_file:
        with open(model, "rb") as stream:
            if stream.read(len(_MAGIC)) != _MAGIC:
                raise DefinitionError(f"{model} is not a fastText model. Name a .bin or .ftz file.")
    return feature(
        FastTextLanguage,
        name=name,
        prefix=name,
        inputs=[column],
        args={
            "model": model,
            "revision": None if is_file else _commit(model, filename, revision),
            "filename": filename,
            "max_characters": whole_number("max_characters", max_characters),
        },
        files=[model] if is_file else [],
        returns={"": str, "_score": float, "_label": str},
        where=where,
    )


def _commit(repository: str, filename: str, revision: str | None) -> str:
    """Fetch the model once, so that workers find it in the hub's cache, in a folder named after its commit."""
    from huggingface_hub import hf_hub_download

    if repository.endswith((".bin", ".ftz")):
        raise DefinitionError(f"There is no file {repository}.")
    try:
        path = hf_hub_download(repository, filename, revision=revision)
    except Exception as error:
        raise DefinitionError(
            f"{repository!r} is not a file, and {filename} could not be fetched from a Hugging Face repository of that "
            f"name: {str(error).strip().splitlines()[0]} Check model= and filename=, or download it and name the file."
        ) from None
    return os.path.basename(path[: -len(filename) - 1])


@functools.cache
def _iso_code(label: str) -> str:
    """ "en" for "eng_Latn", "zh" for "cmn_Hani". A label that is no language code stays as it is."""
    import langcodes

    code = label.partition("_")[0]
    if len(code) != 3 or not langcodes.tag_is_valid(code):
        return code
    return langcodes.Language.get(code).prefer_macrolanguage().language or UNKNOWN
