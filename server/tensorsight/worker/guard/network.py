"""Which uses of sockets a trace allows."""

from __future__ import annotations

import ipaddress
import os
import socket
import sys
from typing import Any

from tensorsight.worker.guard.refusals import Refusals, Refused
from tensorsight.worker.guard.view import View, is_within

_UNIX = getattr(socket, "AF_UNIX", None)
# Some releases of multiprocessing talk to their forks through abstract sockets with this prefix.
_MULTIPROCESSING_PREFIX = "\0listener-"


class NetworkPolicy:
    def __init__(self, view: View, refusals: Refusals, allowed: bool) -> None:
        self._view = view
        self._refusals = refusals
        self._allowed = allowed

    def check_peer(self, sock: socket.socket, address: Any) -> None:
        """Before connecting or sending to `address`."""
        if self._allowed or address is None or _making_socket_pair():
            return
        if sock.family == _UNIX:
            name = os.fsdecode(address)
            if name.startswith(_MULTIPROCESSING_PREFIX) or ("\0" not in name and self._in_scratch(name)):
                return
        shown = ":".join(map(str, address[:2])) if isinstance(address, tuple) else repr(address)
        raise self._refuse(f"connecting to {shown}")

    def check_datagram(self, sock: socket.socket, _data: object, *flags_and_address: Any) -> None:
        self.check_peer(sock, flags_and_address[-1] if flags_and_address else None)

    def check_bind(self, sock: socket.socket, address: Any) -> None:
        """Binding a port reaches nobody, and programs do it to find a free one; a path makes a file."""
        if sock.family != _UNIX:
            return
        name = os.fsdecode(address)
        if name and "\0" not in name and not self._in_scratch(name):
            reason = "a trace keeps sockets in its temporary folder"
            raise self._refusals.refuse(f"creating the socket {name}", reason)

    def check_listen(self, sock: socket.socket, *_: object) -> None:
        if not (self._allowed or sock.family == _UNIX or _making_socket_pair()):
            raise self._refuse("listening for connections")

    def check_address_of(self, host: Any, *_: object) -> None:
        """A numeric host needs no look-up, and the refusal of its connection says more."""
        try:
            ipaddress.ip_address(os.fsdecode(host or "0.0.0.0"))
        except ValueError:
            self.check_lookup(host)

    def check_lookup(self, subject: Any) -> None:
        if not self._allowed:
            raise self._refuse(f"looking up {subject}")

    def _in_scratch(self, path: str) -> bool:
        return is_within(self._view.find_real(path).path, self._view.scratch)

    def _refuse(self, action: str) -> Refused:
        reason = "a trace stays off the network unless the `allow-network` setting is on"
        return self._refusals.refuse(action, reason, of_network=True)


def _making_socket_pair() -> bool:
    """Windows builds `socketpair`, which asyncio needs, from a loopback connection."""
    frame: Any = sys._getframe()
    while frame is not None:
        if frame.f_globals is vars(socket) and frame.f_code.co_name.endswith("socketpair"):
            return True
        frame = frame.f_back
    return False
