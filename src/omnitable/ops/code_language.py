"""A source file's language, from its name or its first line. Names are those of GitHub's Linguist."""

import re
from typing import Any

from omnitable.features.declare import Feature, feature
from omnitable.ops.rules import WithNulls

# After each language: its file endings, then whole file names after a slash, and interpreters after a "!".
_LANGUAGES = """
Ada: adb ads ada; Agda: agda; Assembly: asm s nasm; Awk: awk !awk !gawk; Batchfile: bat cmd; C: c h;
C#: cs csx; C++: cc cpp cxx c++ hh hpp hxx h++ tcc ipp inl ino; CMake: cmake /cmakelists.txt; COBOL: cob cbl;
CSS: css; CSV: csv tsv; Clojure: clj cljs cljc; CoffeeScript: coffee; Common Lisp: lisp lsp; Crystal: cr;
Cuda: cu cuh; Cython: pyx pxd pxi; D: d; Dart: dart; Diff: diff patch; Dockerfile: dockerfile
/dockerfile /containerfile; Elixir: ex exs; Elm: elm; Emacs Lisp: el; Erlang: erl hrl; F#: fs fsi fsx;
Fortran: f for f77 f90 f95 f03 f08;
GLSL: glsl vert frag; Go: go; GraphQL: graphql gql; Groovy: groovy gradle /jenkinsfile; HCL: tf hcl tfvars;
HTML: html htm xhtml; Haskell: hs lhs; INI: ini cfg; Idris: idr; JSON: json jsonl jsonc json5; Java: java;
JavaScript: js mjs cjs jsx !node !nodejs; Jinja: jinja jinja2 j2; Julia: jl !julia; Jupyter Notebook: ipynb;
Kotlin: kt kts; LLVM: ll; Lean: lean; Less: less; Lua: lua !lua; MATLAB: m; Makefile: mk mak /makefile /gnumakefile;
Markdown: md markdown mdx; Meson: /meson.build; Nim: nim; Nix: nix; OCaml: ml mli; Objective-C++: mm;
PHP: php phtml !php; Pascal: pas dpr; Perl: pl pm !perl; PowerShell: ps1 psm1 psd1 !pwsh; Prolog: prolog;
Protocol Buffer: proto; Python: py pyi pyw !python !pypy; R: r rmd !rscript; Racket: rkt; Roff: 1 2 3 5 7 8 man;
Ruby: rb rake gemspec /gemfile /rakefile !ruby; Rust: rs; SAS: sas; SCSS: scss sass; SQL: sql; SVG: svg;
Scala: scala sbt; Scheme: scm ss; Shell: sh bash zsh ksh /.bashrc /.zshrc /.profile !sh !bash !zsh !dash !ksh;
Solidity: sol; Starlark: bzl bazel; Svelte: svelte; Swift: swift; SystemVerilog: sv svh; TOML: toml; Tcl: tcl !tclsh;
TeX: tex sty; Text: txt /license /licence /copying /notice /readme /authors; Thrift: thrift;
TypeScript: ts tsx mts cts !deno; VHDL: vhd vhdl; Verilog: v; Vim Script: vim; Visual Basic .NET: vb; Vue: vue;
WebAssembly: wat wast; XML: xml xsd plist csproj; XSLT: xsl xslt; YAML: yml yaml; Yacc: y yy; Zig: zig;
fish: fish !fish; reStructuredText: rst
"""
_BY_KEY = {
    key: language.strip()
    for language, keys in (entry.split(":") for entry in _LANGUAGES.split(";"))
    for key in keys.split()
}
_INTERPRETER = re.compile(r"#! ?(?:\S*/)?(?:env +(?:-S +)?)?([A-Za-z]+)")
_OBJECTIVE_C = r"\n(?:@(?:interface|implementation|protocol) |#import [<\"])"
_CPP = r"\n[ \t]*(?:template ?<|namespace \w|class \w+(?: final)?\s*[:{]|(?:public|private):|#include <[a-z_]+>)"


class CodeLanguage:
    """The programming language, or NULL if it is not known."""

    operator_version = 1

    def __call__(self, text: WithNulls, path: WithNulls = None) -> Any:
        import numpy as np
        import pyarrow as pa
        import pyarrow.compute as pc

        from omnitable.ops.texts import as_strings

        text = as_strings(text)
        paths = [None] * len(text) if path is None else as_strings(path).to_pylist()
        languages = list(map(_by_name, paths, pc.utf8_slice_codeunits(text, 0, 100).to_pylist()))
        # .h and .m each serve several languages, and the C++ library's headers have no ending.
        unsure = np.flatnonzero([language in ("C", "MATLAB", None) for language in languages])
        endings = [_ending(paths[row] or "?.?") for row in unsure]
        for language, pattern, possible in ("C++", _CPP, ("h", "")), ("Objective-C", _OBJECTIVE_C, ("h", "m")):
            rows = unsure[np.array([ending in possible for ending in endings], np.bool_)]
            lines = pc.binary_join_element_wise("", text.take(rows), "\n")
            for row in pa.array(rows).filter(pc.match_substring_regex(lines, pattern)).to_pylist():
                languages[row] = language
        return pa.array(languages, pa.string())


def _file_name(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2].lower()


def _ending(path: str) -> str:
    _, dot, ending = _file_name(path).rpartition(".")
    return ending if dot else ""


def _by_name(path: str | None, head: str | None) -> str | None:
    if path and (language := _BY_KEY.get(f"/{_file_name(path)}") or _BY_KEY.get(_ending(path))):
        return language
    interpreter = _INTERPRETER.match(head or "")
    return _BY_KEY.get(f"!{interpreter[1].lower()}") if interpreter else None


def code_language(
    column: str = "text", *, path: str | None = "path", name: str = "code_language", where: str | None = None
) -> list[Feature]:
    """`code_language`, from the file name in the column `path`, or else from a `#!` line."""
    inputs = [column, path] if path else [column]
    return [feature(CodeLanguage, name=name, batch=True, inputs=inputs, returns=str, where=where)]
