"""The errors and the warning that spmdcache raises. All of them pickle."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from pathlib import Path

    from spmdcache.languages.difference import Kind


class SPMDError(Exception):
    """Base class of every spmdcache error."""


class _Mismatch(Exception):
    def __init__(
        self,
        message: str,
        kind: Kind | None = None,
        dump_dir: Path | None = None,
        groups: Sequence[Sequence[int]] = (),
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.dump_dir = dump_dir
        self.groups = [list(ranks) for ranks in groups]


class CodeMismatchError(_Mismatch, SPMDError):
    """Ranks, or this run and a stored one, generated different code for one call.

    `kind` classifies the difference, `groups` lists the ranks of each variant, and
    `dump_dir` holds the sources (`None` if they could not be written).
    """


class CodeMismatchWarning(_Mismatch, UserWarning):
    """What `SPMD_STRICT=warn` issues in place of `CodeMismatchError`, with its attributes."""


class KeyMismatchError(SPMDError):
    """Ranks made one collective call with different arguments, code or settings.

    `parts` names the parts of the key that differ, such as `argument degree`. `dump_dir` holds
    the arguments if they are forms or the like, and is otherwise `None`.
    """

    def __init__(
        self, message: str, parts: Sequence[str] = (), dump_dir: Path | None = None
    ) -> None:
        super().__init__(message)
        self.parts = tuple(parts)
        self.dump_dir = dump_dir


class CollectiveTimeoutError(SPMDError):
    """Some rank did not join a collective call before the deadline."""


class GenerationError(SPMDError):
    """A generator's result or exception could not be carried to every rank."""


class CacheMissError(SPMDError):
    """A result would have to be generated, and `SPMD_FROZEN` forbids it."""


class UnkeyableError(SPMDError):
    """A value has no identity that is the same in every process."""


class CompileError(SPMDError):
    """C source could not be compiled or loaded."""


class SettingsError(SPMDError):
    """An `SPMD_*` variable, a `configure` argument or an option of `cached` is invalid."""
