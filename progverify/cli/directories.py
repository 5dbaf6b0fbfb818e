"""The output directories of `--certificate`, `--save` and `--smtlib`."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path

from progverify.errors import InputError
from progverify.files import FileType, make_directory, require_output, write_atomically

# progverify chooses these files' names, so only the content shows that one may be replaced.
SAVED_RUN = FileType("a saved run", (), rb"# In this run ")
SMTLIB_SCRIPT = FileType("a saved SMT-LIB script", (), rb"\(set-info :smt-lib-version 2\.6\)")


class OutputDirectory:
    """A directory of files named STEM, STEM-2, STEM-3, ..., followed by `suffix`.

    A file that this object has written is never replaced or removed by it.
    """

    def __init__(
        self, path: Path, suffix: str, file_type: FileType, input_paths: Sequence[Path]
    ) -> None:
        self.path = path
        self._suffix, self._file_type, self._input_paths = suffix, file_type, input_paths
        self._written_paths: set[Path] = set()
        # The files that existed at the start, by their stem without any number of `-N` suffixes.
        self._old_paths: dict[str, list[Path]] = defaultdict(list)
        ancestor = next(
            candidate for candidate in (path, *path.parents) if os.path.lexists(candidate)
        )
        if not (ancestor.is_dir() and os.access(ancestor, os.W_OK)):
            raise InputError(f"cannot write {path}: {ancestor} is not a writable directory")
        for old_path in sorted(path.glob(f"*{suffix}"), key=lambda entry: entry.stem):
            stem = old_path.stem
            self._old_paths[stem].append(old_path)
            while numbered := re.fullmatch(r"(.*)-[0-9]+", stem, re.DOTALL):
                stem = numbered[1]
                self._old_paths[stem].append(old_path)

    def _build_path(self, stem: str, number: int) -> Path:
        numbered_stem = f"{stem}-{number}" if number > 1 else stem
        return self.path / f"{numbered_stem}{self._suffix}"

    def require_replaceable(self, paths: Iterable[Path]) -> None:
        """Raise `InputError` if one of `paths` is an input or a file of another type."""
        for path in filter(os.path.lexists, paths):
            require_output(path, self._file_type, self._input_paths)

    def require_stems(self, stems: Iterable[str]) -> None:
        """Apply `require_replaceable` to the paths that writing each of `stems` would use."""
        for stem, file_count in Counter(stems).items():
            self.require_replaceable(
                self._build_path(stem, index + 1) for index in range(file_count)
            )

    def list_old_paths(self, stem: str) -> list[Path]:
        """The files named `stem`, with any `-N` suffixes, that predate this command."""
        paths = self._old_paths.get(stem, [])
        return [path for path in paths if path not in self._written_paths and path.is_file()]

    def write_file(self, stem: str, content: str, path: Path | None = None) -> Path:
        """Write to `path`, or else to the first path for `stem` that has not been written."""
        candidates = (self._build_path(stem, number) for number in count(1))
        path = path or next(
            candidate for candidate in candidates if candidate not in self._written_paths
        )
        self._written_paths.add(path)
        make_directory(self.path)
        self.require_replaceable([path])
        write_atomically(path, content)
        return path

    def remove_file(self, path: Path) -> None:
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise InputError(f"cannot remove {path}: {error.strerror}") from None
