"""The routes. A request that reads a spec runs in its own process, which can be terminated."""

import asyncio
import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from progverify.errors import InputError, InternalError
from progverify.files import MAX_FILE_BYTES, iter_json_values, make_source, restrict_reads_to
from progverify.render.json_lines import format_json_line
from progverify.web import handlers
from progverify.web.drafts import DraftStore
from progverify.web.guards import SameOriginGuard, TokenGuard
from progverify.workers.pool import run_ordered

_REQUEST_TIMEOUT, _MAX_CONCURRENT_REQUESTS = 300.0, 4


def _call_handler(handler: Any, fields: dict[str, type], body: bytes) -> tuple[int, str]:
    """The status and JSON of `handler`'s response. `fields` gives the types of its parameters."""
    try:
        source = make_source(body.decode(errors="replace"), "request")
        arguments: Any = next(iter_json_values(source), [None])[0]
        if (
            not isinstance(arguments, dict)
            or {name: type(value) for name, value in arguments.items()} != fields
        ):
            raise InputError(f"this request takes an object with: {', '.join(fields) or 'nothing'}")
        return 200, format_json_line(handler(**arguments))
    except InputError as error:
        return 400, format_json_line(handlers.build_error_response(error))


def _handle_request(directory: Path, name: str, body: bytes) -> Iterator[tuple[int, str]]:
    os.chdir(directory)
    restrict_reads_to(directory)
    yield _call_handler(*handlers.REQUEST_HANDLERS[name], body)


def _handle_in_subprocess(directory: Path, name: str, body: bytes) -> tuple[int, str]:
    try:
        (response,) = run_ordered(
            [partial(_handle_request, directory, name, body)],
            1,
            time.monotonic() + _REQUEST_TIMEOUT,
        )
    except TimeoutError:
        return 400, format_json_line(
            {"error": f"error: the request timed out after {_REQUEST_TIMEOUT:.0f} s"}
        )
    except InternalError as error:
        return 500, format_json_line(
            {"error": f"internal error: this is a bug in progverify\n{error}"}
        )
    return response


def create_application(directory: Path, port: int, token: str) -> ASGIApp:
    """Every route is under `/{token}/`."""
    semaphore = asyncio.Semaphore(_MAX_CONCURRENT_REQUESTS)
    store = DraftStore(directory)
    pair_fields = {"spec": str, "policy": str}
    draft_requests: dict[str, tuple[Any, dict[str, type]]] = {
        "load_draft": (store.load_draft, {**pair_fields}),
        "save_draft": (store.save_draft, {**pair_fields, "draft": dict}),
    }

    async def handle_api_request(request: Request) -> Response:
        if (name := request.path_params["name"]) not in handlers.REQUEST_HANDLERS | draft_requests:
            return PlainTextResponse("there is no such request", 404)
        # A form on another site cannot send this type.
        if request.headers.get("content-type", "").partition(";")[0] != "application/json":
            return PlainTextResponse("send application/json", 415)
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_FILE_BYTES:
                return PlainTextResponse("this request is too large", 413)
        if name in draft_requests:
            # A draft is saved at once, even while proofs occupy every worker process.
            call = partial(_call_handler, *draft_requests[name], bytes(body))
            status, text = await run_in_threadpool(call)
        else:
            async with semaphore:
                status, text = await run_in_threadpool(
                    _handle_in_subprocess, directory, name, bytes(body)
                )
        return Response(text, status, media_type="application/json")

    static_files = StaticFiles(directory=Path(__file__).with_name("static"), html=True)
    routes = [Route("/api/{name}", handle_api_request, methods=["POST"]), Mount("/", static_files)]
    app = Starlette(routes=[Mount(f"/{token}", routes=routes)])
    return SameOriginGuard(TokenGuard(app, token), port)
