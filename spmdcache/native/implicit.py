"""Finding calls to undeclared functions, which C takes to return `int`, whatever they return.

The build's own command is left as it is. A second run that only parses asks for this one
warning, in a known language and layout, and only if the build reported it or could not have.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

_WARNING = "implicit-function-declaration"
_ASK = ("-fsyntax-only", f"-W{_WARNING}", f"-Wno-error={_WARNING}")
_HIDING = re.compile(
    r"-w|--no-warnings|-Wno-(implicit.*|everything|all|most)|-fno-diagnostics-show-option|@.*"
    r"|--?ansi|--?std=((c|gnu)(89|90)|iso9899:199[04]\d*)"
)
_DIAGNOSTIC = re.compile(
    r"-w|--no-warnings|-W(?![alp],).*|--?pedantic.*"
    r"|-f(no-)?(diagnostics-|color-diagnostics|message-length|max-errors|error-limit).*"
)
# gcc: implicit declaration of function 'f'. clang: also call to undeclared (library) function 'f'.
_REPORT = re.compile(rf"function '([^']+)'.*{_WARNING}\]$", re.MULTILINE)


def check_command(build: Sequence[str], build_output: str) -> list[str] | None:
    """The command that reports implicit declarations, or None if the build shows there are none."""
    program, *words = build
    if _WARNING not in build_output and not any(map(_HIDING.fullmatch, words)):
        return None
    kept: list[str] = []
    for before, word in zip(build, words, strict=False):
        if before.startswith("-X") or not _DIAGNOSTIC.fullmatch(word):  # -Xlinker -w is one option
            kept.append(word)
    return [program, *kept, *_ASK]


def warning(name: str, check_output: str) -> str | None:
    """What to tell the user of the check's output, which must be in the C locale."""
    functions = ", ".join(dict.fromkeys(_REPORT.findall(check_output)))
    if not functions:
        return None
    return (
        f"{name}: implicit declaration of {functions}. C takes an undeclared function to return "
        "int, so results can be wrong\n"
        "  include its header, or declare it before the call. If -std=c... hides it, as it does "
        "jn and yn, add the flag -D_GNU_SOURCE"
    )
