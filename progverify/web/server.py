"""Serves the debugging page on loopback."""

import os
import secrets
import socket
from collections.abc import Callable
from os import PathLike
from pathlib import Path

from progverify.api import arguments
from progverify.errors import InputError

DEFAULT_PORT = 8765
_TOKEN_BYTES = 24


def serve(
    directory: str | PathLike[str] = ".",
    port: int = DEFAULT_PORT,
    ready: Callable[[str], object] = print,
) -> None:
    """Serve the web debugger on 127.0.0.1 until Ctrl-C. It needs the `web` extra.

    - `directory`: the directory whose specs and policies the page may read.
    - `port`: 0 selects a free port.
    - `ready`: called with the page's URL before serving starts. The URL contains a new random token
      that every request needs.
    """
    arguments.require_extra("web")
    if not (directory := Path(directory).resolve()).is_dir():
        raise InputError(f"{directory} is not a directory")
    try:
        listener = socket.create_server(("127.0.0.1", arguments.validate_integer("port", port)))
    except (OSError, OverflowError) as error:
        reason = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        hint = "choose another with --port, or a free one with --port 0"
        raise InputError(f"cannot listen on port {port}: {reason}", hint=hint) from None
    import uvicorn

    from progverify.web.application import create_application
    from progverify.web.handlers import preload_engines

    with listener:
        preload_engines()
        port = listener.getsockname()[1]
        token = secrets.token_hex(_TOKEN_BYTES)
        config = uvicorn.Config(
            create_application(directory, port, token),
            log_level="error",
            access_log=False,  # Every path contains the token.
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=1,
        )
        ready(f"http://127.0.0.1:{port}/{token}/")
        uvicorn.Server(config).run([listener])
