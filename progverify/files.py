"""Paths of the bundled data and the cache, and validated file input and output."""

import json
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from progverify.errors import ClosedPipeError, InputError, Position, Source

# A network of a million weights takes about 23 MB.
MAX_FILE_BYTES = 32 * 2**20

# A wheel has grammars/ and specs/ inside the package; a checkout has them beside it.
_PACKAGE_DIRECTORY = Path(__file__).parent
_DATA_DIRECTORY = (
    _PACKAGE_DIRECTORY if (_PACKAGE_DIRECTORY / "grammars").is_dir() else _PACKAGE_DIRECTORY.parent
)
GRAMMAR_DIRECTORY = _DATA_DIRECTORY / "grammars"
SPEC_DIRECTORY = _DATA_DIRECTORY / "specs"
_NON_WHITESPACE = re.compile(r"\S")
# If this list is not empty, files outside these directories cannot be read.
_READABLE_DIRECTORIES: list[Path] = []
# The length of the prefix of a file that is matched against a `FileType.signature`.
_SIGNATURE_BYTES = 4096
# The length of a chain of symbolic links at which Linux fails with ELOOP.
_MAX_SYMLINK_COUNT = 40


def get_cache_directory() -> Path:
    """Return the directory for parser tables and compiled environments. It may not exist yet."""
    if override := os.environ.get("PROGVERIFY_CACHE"):
        return Path(override)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "progverify"


def make_source(text: str, name: str, limit: int = MAX_FILE_BYTES) -> Source:
    """Normalize `text` for the parsers: no byte-order mark, and `\\n` for every line ending."""
    if len(text) > limit:
        raise _make_size_error(name, None, limit)
    return Source(name, text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"))


def restrict_reads_to(directory: Path) -> None:
    """Restrict this process's later reads to `directory` and the bundled specs and grammars."""
    _READABLE_DIRECTORIES[:] = (
        directory.resolve(),
        SPEC_DIRECTORY.resolve(),
        GRAMMAR_DIRECTORY.resolve(),
    )


def read_bytes(
    path: Path, reference_position: Position | None = None, limit: int = MAX_FILE_BYTES
) -> bytes:
    """Read a file of at most `limit` bytes. Errors are reported at `reference_position`."""
    try:
        if _READABLE_DIRECTORIES and not any(
            map(Path(os.path.realpath(path)).is_relative_to, _READABLE_DIRECTORIES)
        ):
            raise ValueError("it is outside the served directory")
        with path.open("rb") as stream:
            data = stream.read(limit + 1)
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise InputError(f"cannot read {path}: {reason}", reference_position) from None
    if len(data) > limit:
        raise _make_size_error(str(path), reference_position, limit)
    return data


def read_source(
    path: Path, reference_position: Position | None = None, limit: int = MAX_FILE_BYTES
) -> Source:
    """Read a UTF-8 file."""
    data = read_bytes(path, reference_position, limit)
    try:
        return make_source(data.decode(), str(path), limit)
    except UnicodeDecodeError as error:
        valid_prefix = make_source(data[: error.start].decode(), str(path), limit)
        position = Position(
            make_source(data.decode(errors="replace"), str(path), limit), len(valid_prefix.text)
        )
        message = f"the byte 0x{data[error.start]:02x} is not UTF-8"
        raise InputError(message, position, "save the file with the UTF-8 encoding") from None


def iter_json_values(source: Source) -> Iterator[tuple[Any, Position]]:
    """Yield each of the concatenated JSON values in `source`, with its position."""
    end = 0
    while match := _NON_WHITESPACE.search(source.text, end):
        position = Position(source, match.start())
        try:
            decoder = json.JSONDecoder(object_pairs_hook=partial(_build_object, position))
            value, end = decoder.raw_decode(source.text, position.offset)
        except json.JSONDecodeError as error:
            message = f"this is not JSON: {error.msg.lower()}"
            raise InputError(message, Position(source, error.pos)) from None
        except RecursionError, ValueError:
            raise InputError(
                "this JSON is nested too deeply, or has a number that is too long", position
            ) from None
        yield value, position


def _build_object(position: Position, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(result := dict(pairs)) < len(pairs):
        raise InputError("an object in this JSON has a duplicate key", position)
    return result


def _make_size_error(name: str, position: Position | None, limit: int) -> InputError:
    return InputError(f"{name} is larger than the limit of {limit // 2**20} MiB", position)


def make_directory(directory: Path, hint: str | None = None) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {directory}: {error.strerror}", hint=hint) from None


@dataclass(frozen=True)
class FileType:
    """An output format. A file has this type if its suffix or its first bytes match."""

    # With its article, for error messages: "a JUnit report".
    description: str
    suffixes: tuple[str, ...] = ()
    # A regular expression that matches the start of the files that progverify writes.
    signature: bytes | None = None

    def matches_file(self, path: Path) -> bool:
        """A symbolic link has the type of its target."""
        if path.resolve().suffix.lower() in self.suffixes:
            return True
        if self.signature is None:
            return False
        with path.open("rb") as stream:
            return bool(re.match(self.signature, stream.read(_SIGNATURE_BYTES), re.DOTALL))


CERTIFICATE_FILE_TYPE = FileType(
    "a certificate", (), rb'\s*\{\s*"format":\s*"progverify certificate"'
)


def _find_descriptor(path: Path) -> int | None:
    """The file descriptor of this process that `path` names: 1 for /dev/stdout or /dev/fd/1."""
    for _ in range(_MAX_SYMLINK_COUNT):
        if path.name.isdecimal() and path.parent.resolve() == Path("/dev/fd").resolve():
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def is_stream(path: Path) -> bool:
    """Whether `path` is a FIFO, a device or a file descriptor, which is written in place."""
    is_special = path.is_fifo() or path.is_char_device() or path.is_block_device()
    return is_special or _find_descriptor(path) is not None


def convert_write_error(name: object, error: OSError) -> InputError:
    """The error to raise when writing to the output `name` failed with `error`."""
    error_type = ClosedPipeError if isinstance(error, BrokenPipeError) else InputError
    return error_type(f"cannot write {name}: {error.strerror}")


def write_atomically(path: Path, content: str | bytes) -> None:
    """Write a regular file atomically, or a stream (see `is_stream`) in place."""
    data = content.encode() if isinstance(content, str) else content
    try:
        if is_stream(path):
            _write_stream(path, data)
        else:
            _replace_file(path.resolve(), data)
    except OSError as error:
        raise convert_write_error(path, error) from None


def _write_stream(path: Path, data: bytes) -> None:
    # Opening /dev/stdout by name would truncate a redirected file and ignore its offset.
    descriptor = _find_descriptor(path)
    for standard_stream in filter(None, (sys.stdout, sys.stderr)):
        standard_stream.flush()
    with open(path if descriptor is None else os.dup(descriptor), "wb") as stream:
        stream.write(data)


def _replace_file(path: Path, data: bytes) -> None:
    temporary_path = path.parent / f".progverify-{os.urandom(6).hex()}"
    try:
        temporary_path.write_bytes(data)
        if path.exists():
            shutil.copymode(path, temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def require_writable(path: Path) -> None:
    """Raise `InputError` if `write_atomically(path, ...)` is certain to fail."""
    if is_stream(path):
        is_writable = os.access(path, os.W_OK)
    else:
        directory = path.resolve().parent
        is_writable = directory.is_dir() and os.access(directory, os.W_OK)
        is_writable = is_writable and (path.is_file() or not path.exists())
    if not is_writable:
        hint = "name a file in a directory that exists and is writable"
        raise InputError(f"cannot write {path}", hint=hint)


def require_suffix(path: Path, file_type: FileType) -> None:
    """Raise `InputError` unless `path` has a suffix of `file_type` or is a stream."""
    if path.suffix.lower() not in file_type.suffixes and not is_stream(path):
        hint = f"its name should end in {' or '.join(file_type.suffixes)}"
        raise InputError(f"{file_type.description} cannot be written as {path}", hint=hint)


def require_output(path: Path, file_type: FileType, input_paths: Iterable[Path] = ()) -> None:
    """Raise `InputError` unless an output of `file_type` may be written to `path`.

    It must be writable, and must be neither one of `input_paths`, under any name, nor a
    non-empty file of another type. Call this before the work that produces the output.
    """
    require_writable(path)
    if not path.is_file():
        return
    hint = "choose another name for the output"
    try:
        for input_path in input_paths:
            if input_path.is_file() and path.samefile(input_path):
                raise InputError(f"cannot write {path}: it is the input {input_path}", hint=hint)
        if not is_stream(path) and path.stat().st_size and not file_type.matches_file(path):
            message = f"cannot write {path}: it exists and is not {file_type.description}"
            raise InputError(message, hint=f"{hint}, or remove that file")
    except OSError as error:
        raise convert_write_error(path, error) from None
