"""Stores the page's drafts: one JSON file for each served directory, task and policy."""

import json
import os
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

from progverify.errors import InputError
from progverify.files import write_atomically


def get_drafts_directory() -> Path:
    """Drafts cannot be recomputed, so they are not in the cache directory."""
    state_directory = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(state_directory) / "progverify" / "drafts"


def compute_key(*parts: str) -> str:
    """A file name that identifies `parts`, whatever characters they contain."""
    return sha256(json.dumps(parts).encode()).hexdigest()


@dataclass(frozen=True)
class DraftStore:
    """The drafts of `served_directory`, which is resolved. The page defines a draft's fields."""

    served_directory: Path

    def _get_path(self, spec: str, policy: str) -> Path:
        key = compute_key(str(self.served_directory), spec, policy)
        return get_drafts_directory() / f"{key}.json"

    def load_draft(self, spec: str, policy: str) -> dict[str, Any]:
        path = self._get_path(spec, policy)
        try:
            return {"draft": json.loads(path.read_bytes())["draft"]}
        except FileNotFoundError:
            return {"draft": None}
        except OSError as error:
            raise InputError(f"cannot read the draft {path}: {error.strerror}") from None
        except ValueError, KeyError, TypeError:
            raise InputError(f"the draft {path} is corrupt; the next edit replaces it") from None

    def save_draft(self, spec: str, policy: str, draft: dict[str, Any]) -> dict[str, Any]:
        path = self._get_path(spec, policy)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            # A draft contains the text of a file that other users may have no permission to read.
            path.parent.chmod(0o700)
        except OSError as error:
            raise InputError(f"cannot write {path.parent}: {error.strerror}") from None
        identity = {"directory": str(self.served_directory), "spec": spec, "policy": policy}
        write_atomically(path, json.dumps(identity | {"draft": draft}, indent=2))
        return {}
