"""File calls as the program makes them, turned into calls on the overlay.

Each function takes the overlay and the call that it replaces, then the program's arguments.
"""

from __future__ import annotations

import errno
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import quote, unquote

from tensorsight.worker.guard.common import WRITE_FLAGS, is_too_large_to_copy
from tensorsight.worker.guard.python.listing import Listing
from tensorsight.worker.guard.python.overlay import Overlay
from tensorsight.worker.guard.python.view import mode_of, os_error

Call = Callable[..., Any]
_PATH_TYPES = (str, bytes, os.PathLike)


@dataclass(frozen=True)
class PathArgument:
    """Redirects the one path among a call's arguments."""

    use: Literal["read", "change", "overwrite", "create"]
    position: int = 0
    keyword: str = "path"
    follow: bool = True

    def __call__(self, overlay: Overlay, original: Call, /, *args: Any, **kwargs: Any) -> Any:
        path = args[self.position] if len(args) > self.position else kwargs.get(self.keyword)
        if not isinstance(path, _PATH_TYPES) or (self.use == "read" and overlay.view.untouched):
            return original(*args, **kwargs)
        follow = self.follow and kwargs.get("follow_symlinks", True)
        with _Naming(path):
            place = overlay.view.find(path, kwargs.pop("dir_fd", None), follow=follow)
            if self.use == "read":
                location = overlay.view.location(place)
            elif self.use == "create":
                location = overlay.vacant(place)
            else:
                location = overlay.writable(place, keep_content=self.use == "change")
            spelled = os.fsencode(location) if isinstance(path, bytes) else location
            if len(args) > self.position:
                args = (*args[: self.position], spelled, *args[self.position + 1 :])
            else:
                kwargs[self.keyword] = spelled
            result = original(*args, **kwargs)
        if self.use == "create":
            overlay.view.note_change()
        return result


class _Naming:
    """Makes errors name the program's paths, and not the overlay's."""

    def __init__(self, *paths: Any) -> None:
        self._paths = paths

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, OSError) and error.filename is not None:
            for attribute, path in zip(("filename", "filename2"), self._paths, strict=False):
                setattr(error, attribute, path if isinstance(path, int) else os.fspath(path))


def change_metadata(overlay: Overlay, original: Call, /, *args: Any, **kwargs: Any) -> Any:
    """`chmod` and the like, which also work through a descriptor that was opened only for reading."""
    target = args[0] if args else None
    if isinstance(target, int) and os.name == "posix" and not overlay.view.find_real(target).direct:
        args = (overlay.view.find(target).path, *args[1:])
    return PathArgument("change")(overlay, original, *args, **kwargs)


def change_descriptor(name: str) -> Call:
    """`fchmod` and the like, by way of the function `name`, which takes a path or a descriptor."""
    return lambda _overlay, _original, fd, *args, **kwargs: getattr(os, name)(fd, *args, **kwargs)


def open_descriptor(
    overlay: Overlay, original: Call, /, path: Any, flags: int, mode: int = 0o777, *, dir_fd: Any = None
) -> Any:
    if overlay.view.untouched and not flags & WRITE_FLAGS:
        return original(path, flags, mode, dir_fd=dir_fd)
    exclusive = flags & os.O_CREAT and flags & os.O_EXCL
    follow = not (exclusive or flags & getattr(os, "O_NOFOLLOW", 0))
    with _Naming(path):
        place = overlay.view.find(os.fspath(path), dir_fd, follow=follow)
        if exclusive:
            location = overlay.vacant(place)
        elif flags & WRITE_FLAGS:
            location = overlay.writable(place, keep_content=not flags & os.O_TRUNC)
        else:
            location = overlay.view.location(place)
        return original(location, flags, mode)


def open_file(
    overlay: Overlay, original: Call, /, file: Any, mode: Any = "r", *args: Any, **kwargs: Any
) -> Any:
    if not isinstance(file, _PATH_TYPES) or (overlay.view.untouched and mode in ("r", "rb", "rt")):
        return original(file, mode, *args, **kwargs)
    path = os.fspath(file)
    opener = kwargs.pop("opener", None) or (lambda name, flags: os.open(name, flags, 0o666))
    # The opener picks the file, by the patched `os.open`. The audit hook sees only the name given here.
    with _Naming(path):
        stream = original(os.devnull, mode, *args, opener=lambda _, flags: opener(path, flags), **kwargs)
    buffered = getattr(stream, "buffer", stream)
    raw: Any = getattr(buffered, "raw", buffered)
    raw.name = path
    return stream


def raw_file_class(overlay: Overlay, original: Any) -> type:
    """A stand-in for `io.FileIO`, which torch uses for names that are not ASCII."""

    class StandIn(type):
        def __instancecheck__(cls, instance: object) -> bool:
            # `open` still makes instances of the original.
            return isinstance(instance, original) if cls is FileIO else super().__instancecheck__(instance)

    class FileIO(original, metaclass=StandIn):
        def __init__(self, file: Any, mode: str = "r", closefd: bool = True, opener: Any = None) -> None:
            def initialise(*args: Any, **kwargs: Any) -> FileIO:
                original.__init__(self, *args, **kwargs)
                return self

            open_file(overlay, initialise, file, mode, closefd, opener=opener)

    return FileIO


def list_names(overlay: Overlay, original: Call, /, path: Any = None) -> Any:
    if overlay.view.untouched:
        return original(path)
    path = os.curdir if path is None else path
    with _Naming(path):
        names = overlay.view.names(overlay.view.find(path))
    return [os.fsencode(name) for name in names] if isinstance(path, bytes) else names


def scan_folder(overlay: Overlay, original: Call, /, path: Any = None) -> Any:
    if overlay.view.untouched:
        return original(path)
    path = os.curdir if path is None else path
    with _Naming(path):
        return Listing(overlay.view, overlay.view.find(path), path)


def current_folder(overlay: Overlay, original: Call, /) -> str | bytes:
    location = original()
    path = overlay.view.apparent(os.fsdecode(location))
    return os.fsencode(path) if isinstance(location, bytes) else path


def remove_file(overlay: Overlay, _: Call, /, path: Any, *, dir_fd: Any = None) -> None:
    with _Naming(path):
        overlay.remove(overlay.view.find(os.fspath(path), dir_fd, follow=False), folder=False)


def remove_folder(overlay: Overlay, _: Call, /, path: Any, *, dir_fd: Any = None) -> None:
    with _Naming(path):
        if os.path.basename(os.fsdecode(path)) == os.curdir:
            raise os_error(errno.EINVAL, path)
        overlay.remove(overlay.view.find(path, dir_fd, follow=False), folder=True)


def move(
    overlay: Overlay, _: Call, /, src: Any, dst: Any, *, src_dir_fd: Any = None, dst_dir_fd: Any = None
) -> None:
    with _Naming(src, dst):
        source = overlay.view.find(os.fspath(src), src_dir_fd, follow=False)
        overlay.move(source, overlay.view.find(os.fspath(dst), dst_dir_fd, follow=False))


def hard_link(overlay: Overlay, original: Call, /, src: Any, dst: Any, **kwargs: Any) -> None:
    # Linking to the copy keeps a write through the new name away from the real file.
    with _Naming(src, dst):
        follow = kwargs.get("follow_symlinks", True)
        source = overlay.view.find(os.fspath(src), kwargs.pop("src_dir_fd", None), follow=follow)
        target = overlay.view.find(os.fspath(dst), kwargs.pop("dst_dir_fd", None), follow=False)
        original(overlay.writable(source), overlay.vacant(target), **kwargs)


def map_file(overlay: Overlay, original: Call, /, *args: Any, **kwargs: Any) -> Any:
    """torch's `from_file(filename, shared)`, where a shared mapping writes to the file."""
    shared = args[1] if len(args) > 1 else kwargs.get("shared")
    return PathArgument("change" if shared else "read", 0, "filename")(overlay, original, *args, **kwargs)


def database_file(database: Any) -> str | None:
    """The file that an SQLite name or URI means, if it means one."""
    name = os.fsdecode(database)
    if name.startswith("file:"):
        name, _, query = name.removeprefix("file:").removeprefix("//localhost").partition("?")
        name = "" if "mode=memory" in query else unquote(name)
    return None if name in ("", ":memory:") else name


def connect_database(overlay: Overlay, original: Call, /, database: Any, *args: Any, **kwargs: Any) -> Any:
    """SQLite opens files from C, and may write beside one that it only reads, so it gets a copy."""
    path = database_file(database)
    if path is None:
        return original(database, *args, **kwargs)
    place = overlay.view.find(path)
    query = os.fsdecode(database).partition("?")[2] if kwargs.get("uri") else ""
    is_real = not (place.direct or place.mirrored or place.hidden) and mode_of(place.path)
    if is_real and is_too_large_to_copy(os.stat(place.path).st_size):
        location, query = place.path, "immutable=1"
    else:
        for suffix in ("-wal", "-journal") if is_real else ():
            overlay.writable(overlay.view.find(place.path + suffix))
        location = overlay.writable(place)
    return original(f"file:{quote(os.fsencode(location))}?{query}", *args, **{**kwargs, "uri": True})
