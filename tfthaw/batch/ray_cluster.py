"""Connects to a Ray cluster, or starts one that stays on this machine's loopback."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from tfthaw.batch.tables import require
from tfthaw.errors import InputError

LOCAL = "local"
_NO_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0"}
# Ray otherwise finds the node's address by opening a socket towards 8.8.8.8, and listens on every interface.
_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """The module ray."""
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, _NO_REPORTS | (_LOOPBACK if address == LOCAL else {})))
        require("ray.data", "ray", "--ray")
        import ray

        if ray.is_initialized():
            raise InputError("this process is connected to Ray already")
        options = _confine(stack) if address == LOCAL else {}
        stack.callback(ray.shutdown)
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot use Ray at {address!r}: {error}") from None
        yield ray


def _confine(stack: ExitStack) -> dict[str, Any]:
    """The options of a local cluster. A Ray that lacks one of the switches is not started."""
    try:
        # The variable is read when Ray is imported, which may have happened before.
        stack.enter_context(mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
        # Under `uv run`, Ray would copy the working folder and have each worker install its packages again.
        stack.enter_context(mock.patch("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", False))
        # The API server asks three clouds' metadata services where it is, even without dashboard and usage statistics.
        stack.enter_context(mock.patch("ray._private.node.Node.start_api_server"))
    except (AttributeError, ImportError) as error:
        raise InputError(
            f"cannot keep this Ray on the loopback ({error}): start a cluster and give its address"
        ) from None
    # A TPU that Ray finds is looked up in Google's metadata service.
    return {"include_dashboard": False, "_node_ip_address": "127.0.0.1", "resources": {"TPU": 0}}
