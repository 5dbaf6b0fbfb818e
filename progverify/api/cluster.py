"""Distributes the work of `verify_many`, `run` and `synthesize` over a dask cluster."""

from contextlib import AbstractContextManager, nullcontext

from progverify.api.arguments import require_extra
from progverify.errors import InputError
from progverify.workers.cluster import connect_cluster


def cluster(address: str | None) -> AbstractContextManager[None]:
    """Return a context manager that sends work to a dask cluster.

    It applies to the calls of `verify_many`, `run` and `synthesize` in the `with` block, and needs
    the `cluster` extra.

    - `address`: the address of the dask scheduler. With None, the work runs locally.
    """
    if address is None:
        return nullcontext()
    if not (isinstance(address, str) and address.strip()):
        raise InputError(f"`address` must be the address of a scheduler, not {address!r}")
    require_extra("cluster")
    return connect_cluster(address)
