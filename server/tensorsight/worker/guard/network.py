"""Which uses of sockets a trace allows. A refusal says more than the system's own error would."""

from __future__ import annotations

import ipaddress
import os
import socket
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from tensorsight.worker.base.patches import Patch, wrap
from tensorsight.worker.guard.common import Checks
from tensorsight.worker.guard.refusals import NobodyListens, Refusals, Refused

_UNIX = getattr(socket, "AF_UNIX", None)
_INTERNET = (socket.AF_INET, socket.AF_INET6)
# Some releases of multiprocessing talk to their forks through abstract sockets with this prefix.
_MULTIPROCESSING_PREFIX = "\0listener-"
_REASON = "a trace stays off the network unless the `allow-network` setting is on"


class NetworkPolicy:
    """`is_own_path` says where Unix sockets may be. Without it, all that is local belongs to the trace."""

    def __init__(
        self, refusals: Refusals, allowed: bool, is_own_path: Callable[[str], bool] | None = None
    ) -> None:
        self._refusals = refusals
        self._allowed = allowed
        self._is_own_path = is_own_path

    def patches(self) -> Iterator[Patch]:
        reason = "it would look a host name up before its audit event"
        yield wrap("socket:socket.connect connect_ex", self._connect, reason)
        yield wrap("socket:socket.sendto", partial(_after_check, self._check_datagram), reason)
        yield wrap("socket:socket.listen", partial(_after_check, self._check_listen), "it has no audit event")

    def checks(self) -> Checks:
        return {
            "socket.bind": self._check_bind,
            "socket.connect": self._check_peer,
            "socket.sendmsg": self._check_peer,
            "socket.sendto": self._check_peer,
            "socket.getaddrinfo": self._check_address_of,
            "socket.gethostbyname": self._check_address_of,
            "socket.gethostbyaddr": self._check_lookup,
            "socket.getnameinfo": self._check_lookup,
        }

    def _connect(self, original: Callable[..., Any], sock: socket.socket, address: Any) -> Any:
        self._check_peer(sock, address)
        try:
            return original(sock, address)
        except ConnectionRefusedError:
            if self._allowed or self._is_own_path:
                raise
        # It may be meant for a proxy or a database on this machine, which the sandbox cannot see.
        raise self._refuse(f"connecting to {_shown(address)}", NobodyListens)

    def _check_peer(self, sock: socket.socket, address: Any) -> None:
        """Before connecting or sending to `address`."""
        if self._allowed or address is None or _making_socket_pair():
            return
        if self._is_own_path is None:
            if sock.family not in _INTERNET or _is_local(address[0]):
                return
        elif sock.family == _UNIX:
            name = os.fsdecode(address)
            if name.startswith(_MULTIPROCESSING_PREFIX) or ("\0" not in name and self._is_own_path(name)):
                return
        raise self._refuse(f"connecting to {_shown(address)}")

    def _check_datagram(self, sock: socket.socket, _data: object, *flags_and_address: Any) -> None:
        self._check_peer(sock, flags_and_address[-1] if flags_and_address else None)

    def _check_bind(self, sock: socket.socket, address: Any) -> None:
        """Binding a port reaches nobody, and programs do it to find a free one; a path makes a file."""
        if sock.family != _UNIX or self._is_own_path is None:
            return
        name = os.fsdecode(address)
        if name and "\0" not in name and not self._is_own_path(name):
            reason = "the Python guard keeps sockets in the temporary folder"
            raise self._refusals.refuse(f"creating the socket {name}", reason)

    def _check_listen(self, sock: socket.socket, *_: object) -> None:
        if self._is_own_path and not (self._allowed or sock.family == _UNIX or _making_socket_pair()):
            raise self._refuse("listening for connections")

    def _check_address_of(self, host: Any, *_: object) -> None:
        """A numeric host needs no look-up, and the refusal of its connection says more."""
        if _as_address(host) is None:
            self._check_lookup(host)

    def _check_lookup(self, subject: Any) -> None:
        host = subject[0] if isinstance(subject, tuple) else subject
        if not self._allowed and (self._is_own_path or not _is_local(host)):
            raise self._refuse(f"looking up {subject}")

    def _refuse(self, action: str, kind: type[Refused] = Refused) -> Refused:
        return self._refusals.refuse(action, _REASON, of_network=True, kind=kind)


def _after_check(check: Callable[..., None], original: Callable[..., Any], /, *args: Any) -> Any:
    check(*args)
    return original(*args)


def _shown(address: Any) -> str:
    return ":".join(map(str, address[:2])) if isinstance(address, tuple) else repr(address)


def _as_address(host: Any) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(os.fsdecode(host or "0.0.0.0"))
    except ValueError:
        return None


def _is_local(host: Any) -> bool:
    if address := _as_address(host):
        return address.is_loopback or address.is_unspecified
    return os.fsdecode(host) in ("localhost", socket.gethostname())


def _making_socket_pair() -> bool:
    """Windows builds `socketpair`, which asyncio needs, from a loopback connection."""
    frame: Any = sys._getframe()
    while frame is not None:
        if frame.f_globals is vars(socket) and frame.f_code.co_name.endswith("socketpair"):
            return True
        frame = frame.f_back
    return False
