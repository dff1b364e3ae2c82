"""Parses `kv_connector_extra_config`, and opens the nodes for the connector and the weight transfer backend."""

from __future__ import annotations

import logging
import os
from typing import Any

from vllm.utils.network_utils import get_ip

from .._errors import FarbufError
from .._kv.ticket import Producers
from .._node import Node
from .._node import open as open_node

_log = logging.getLogger("farbuf")

_SETTINGS = set(open_node.__kwdefaults__ or ()) - {"socket", "private", "embedded", "executable", "serve"}


class Options:
    def __init__(self, extra: dict[str, Any]) -> None:
        self.settings = dict(extra)
        self.lease_seconds = self.settings.pop("lease_seconds", 60)
        producers = self.settings.pop("producers", None)
        if unknown := sorted(self.settings.keys() - _SETTINGS):
            known = ", ".join(sorted({"lease_seconds", "producers", *_SETTINGS}))
            raise FarbufError("CONFIG", f"kv_connector_extra_config has {unknown[0]!r}", f"It takes {known}")
        if type(self.lease_seconds) not in (int, float) or not 0 < self.lease_seconds < 1e6:
            raise FarbufError("CONFIG", f"lease_seconds must be a positive number, not {self.lease_seconds!r}")
        if producers is not None and not (isinstance(producers, list) and all(type(each) is str for each in producers)):
            raise FarbufError("CONFIG", "producers must be a list of host names, addresses or networks")
        self.producers = Producers(producers)

    def open(self, worker: int, is_producer: bool) -> Node:
        """Opens a worker's node. If a listen port is set, the worker's index is added to it."""
        settings = dict(self.settings)
        listen = settings.get("listen", os.environ.get("FARBUF_LISTEN"))
        if isinstance(listen, str):
            host, _, port = listen.rpartition(":")
            if port.isdigit() and int(port):
                settings["listen"] = f"{host}:{int(port) + worker}"
        if is_producer:
            return open_reachable(settings, "kv_connector_extra_config")
        return open_node(private=True, **settings)


def own_address() -> str:
    """The address that vLLM uses on this machine, with any free port."""
    address = get_ip()
    return f"[{address}]:0" if ":" in address else f"{address}:0"


def open_reachable(settings: dict[str, Any], given_in: str) -> Node:
    """Opens a node that other machines can read from. By default it listens on vLLM's address."""
    node = open_node(private=True, **settings)
    if not node._connection.facts.get("listenIsSet"):
        node.close()
        node = open_node(private=True, **settings, listen=own_address())
    fix = f'Set "listen" in {given_in}, or VLLM_HOST_IP, to an address of this machine'
    if node.address is None:
        node.close()
        raise FarbufError("CONFIG", "a producer must listen, so that others can read from it", fix)
    if node.address.startswith(("127.", "[::1]")):
        _log.warning("only servers on this machine can reach %s. %s", node.url, fix)
    return node
