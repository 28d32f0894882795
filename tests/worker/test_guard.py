"""Small programs under the guard. The oracle for files is the same program without it."""

from __future__ import annotations

import fcntl
import json
import os
import select
import socket
import sqlite3
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import pytest

import tensorsight
from tensorsight.worker.guard import has_landlock
from tests.sandbox import needs_sandbox

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="the programs run in forks of one parent")

# Like the worker, it imports the libraries before the guard is installed, and forks once per program.
PARENT = """
import bz2, glob, gzip, importlib, json, logging, os, shutil, socket, sqlite3, subprocess, sys
import signal, tarfile, tempfile, traceback, zipfile
from pathlib import Path
from tensorsight.core.trace import TraceRequest
from tensorsight.worker import guard as package, sandbox
from tensorsight.worker.base.errors import Diagnosis
from tensorsight.worker.base.features import Run

support = sandbox.support(Path(tempfile.gettempdir()))
for name in ("numpy", "torch", "pandas", "PIL.Image", "sklearn.preprocessing"):
    try:
        importlib.import_module(name)
    except ImportError:
        pass
early = {name: getattr(os, name) for name in dir(os)} | {"builtin_open": open}

def attempt(function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except OSError as error:
        print(type(error).__name__, error.filename, error.filename2)
    else:
        print("done")

def tree(top="."):
    for folder, folders, files in sorted(os.walk(top)):
        print(folder, sorted(folders))
        for path in sorted(Path(folder, name) for name in files):
            print(path, path.is_symlink(), path.exists() and (path.read_bytes(), path.stat().st_mode))

for line in sys.stdin:
    job = json.loads(line)
    if pid := os.fork():
        print(os.waitpid(pid, 0)[1], flush=True)
        continue
    try:
        signal.alarm(60)
        sys.stdout = sys.stderr = open(job["output"], "w", buffering=1)
        kind, scratch = job["layers"], Path(job["scratch"])
        if kind == "kernel":
            sandbox.enter(scratch, [job["workspace"]], support.in_memory, job["allow_network"])
        os.chdir(job["workspace"])
        sys.path.insert(0, job["workspace"])
        if kind != "none":
            run = Run(TraceRequest("", job["workspace"], "", allow_network=job["allow_network"]), scratch)
            enforced = kind == "landlock" and run.require(package.Landlock).enforced
            guard = run.require(package.KernelGuard if kind == "kernel" else package.PythonGuard)
            refusals = guard.refusals.descriptions
        exec(job["program"])
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
"""

FILE_PROGRAMS = {
    "open": """
        with open("new.txt", "w") as file: file.write("new"); print(file.name, file.mode)
        with open("notes.txt", "a") as file: file.write(" more")
        with open(b"data/a.txt", "r+b", buffering=0) as file: file.write(b"A"); print(file.name)
        with open(os.path.abspath("../outside.txt"), "w") as file: file.write("gone")
        os.write(os.open("data/deep/b.txt", os.O_WRONLY | os.O_TRUNC), b"low")
        import io
        with io.FileIO("raw", "w") as file: file.write(b"raw"); print(file.name, isinstance(file, io.IOBase))
        print(isinstance(open("raw", "rb").raw, io.FileIO), io.BufferedReader(io.FileIO("raw")).read())
        print(open("../outside.txt").read(), open(os.devnull, "w").write("x"))
    """,
    "errors": """
        Path("new.txt").touch()
        for path, mode in [("no/file", "w"), ("notes.txt", "x"), ("no", "r+"), ("data", "w"), ("data", "r"),
                           ("notes.txt/x", "w"), ("", "w"), ("no/../notes.txt", "r")]:
            attempt(open, path, mode)
        for path in ("data", "notes.txt", "no/sub"): attempt(os.mkdir, path); attempt(os.rmdir, path)
        attempt(os.remove, "no"); attempt(os.listdir, "no"); attempt(os.scandir, "notes.txt")
        attempt(os.rename, "no", "x"); attempt(os.rename, "data", "data/deep/x")
        attempt(os.rename, "notes.txt", "data"); attempt(os.chmod, "no", 0o600)
        os.symlink("loop", "loop"); attempt(os.stat, "loop"); os.remove("loop")
    """,
    "pathlib": """
        run = Path("runs/1/logs"); run.mkdir(parents=True); run.mkdir(exist_ok=True)
        (run / "a.txt").write_text("a"); (run / "b.txt").touch(); Path("notes.txt").touch()
        (run / "a.txt").rename(run / "c.txt"); Path("data/a.txt").unlink()
        print(sorted(Path().rglob("*.txt")), sorted(Path("data").iterdir()), run.is_dir())
        print(sorted(glob.glob("**/*.txt", recursive=True)), run.resolve().relative_to(Path.cwd()))
        print(sorted(os.listdir(b".")), sorted(entry.path for entry in os.scandir(b"runs")))
    """,
    "delete and recreate": """
        shutil.rmtree("data"); print(os.path.exists("data/a.txt"), os.path.lexists("inward"))
        os.makedirs("data/deep"); print(os.listdir("data/deep")); Path("data/a.txt").write_text("again")
        os.remove("notes.txt"); os.mkdir("notes.txt"); Path("notes.txt/x").touch()
    """,
    "rename": """
        Path("data/new.txt").write_text("n"); os.remove("data/a.txt"); os.rename("data", "moved"); tree()
        os.mkdir("data"); os.rename("moved", "data"); os.rename("notes.txt", "notes.txt")
        Path("tmp").write_text("atomic"); os.replace("tmp", "notes.txt"); os.replace("outward", "link")
    """,
    "shutil": """
        shutil.copy("notes.txt", "data"); shutil.copy2("notes.txt", "copy.txt")
        print(os.stat("copy.txt").st_mtime_ns == os.stat("notes.txt").st_mtime_ns)
        shutil.copytree(".", "../backup", symlinks=True); tree("../backup")
        shutil.move("data/deep", "deep"); shutil.rmtree("../backup")
        shutil.unpack_archive(shutil.make_archive("../all", "zip", "data"), "unpacked")
    """,
    "descriptors": """
        folder = os.open("data", os.O_RDONLY)
        os.mkdir("sub", dir_fd=folder); os.unlink("a.txt", dir_fd=folder)
        os.rename("deep", "sub/deep", src_dir_fd=folder, dst_dir_fd=folder); print(os.listdir(folder))
        os.fchmod(os.open("notes.txt", os.O_RDONLY), 0o600)
        with open("new.txt", "w") as file: os.fchmod(file.fileno(), 0o640); file.truncate(2)
    """,
    "metadata": """
        os.chmod("notes.txt", 0o700); os.utime("data/a.txt", (1, 2)); os.truncate("data/deep/b.txt", 1)
        print(os.path.getmtime("data/a.txt"), os.access("notes.txt", os.X_OK)); os.utime("data")
    """,
    "owners and pipes": """
        os.chown("notes.txt", os.getuid(), os.getgid()); shutil.chown("data", os.getuid())
        os.mkfifo("pipe"); os.mkfifo("data/pipe"); os.remove("pipe"); os.remove("data/pipe")
    """,
    "chdir": """
        home = os.getcwd(); os.makedirs("runs/1"); os.chdir("runs/1")
        print(os.path.relpath(os.getcwd(), home), Path("../../notes.txt").read_text())
        Path("log").write_text("l"); Path("../../data/a.txt").write_text("up"); os.chdir("../..")
    """,
    "links": """
        Path("outward").write_text("through"); print(Path("../outside.txt").read_text())
        Path("../into/a.txt").write_text("back in"); print(Path("inward").read_text())
        os.symlink("data/deep", "latest"); Path("latest/c.txt").write_text("c"); print(os.readlink("latest"))
        print(Path("latest/../a.txt").read_text())
        os.link("notes.txt", "hard"); open("hard", "a").write("!")
        link = Path(tempfile.mkdtemp(), "link"); link.symlink_to(Path.cwd() / "data")
        (link / "deep/b.txt").write_text("from tmp"); link.unlink(); link.parent.rmdir()
    """,
    "tempfile": """
        with tempfile.NamedTemporaryFile("w", dir=".") as file:
            file.write("t"); file.flush(); print(open(file.name).read())
        with tempfile.TemporaryFile(dir="data") as file: file.write(b"t")
        with tempfile.TemporaryDirectory(dir=".") as folder: Path(folder, "x").touch()
        descriptor, path = tempfile.mkstemp(); os.write(descriptor, b"kept"); shutil.move(path, "notes.txt")
        with tempfile.TemporaryDirectory() as folder: shutil.move("data", folder); print(os.listdir(folder))
    """,
    "logs and archives": """
        log = logging.getLogger("run"); log.addHandler(logging.FileHandler("notes.txt")); log.error("loss")
        for module in (bz2, gzip):
            with module.open("packed", "wb") as file: file.write(b"p")
            print(module.open("packed").read())
        with tarfile.open("packed", "w") as archive: archive.add("data")
        with tarfile.open("packed") as archive: print(archive.extractfile("data/a.txt").read())
        os.remove("packed")
    """,
    "sqlite": """
        for name, uri in [("../runs.db", False), ("file:../a%20b.db?mode=rwc", True), (":memory:", False)]:
            for _ in range(2):
                with sqlite3.connect(name, uri=uri) as db:
                    db.execute("create table if not exists runs (loss)")
                    db.execute("insert into runs values (2)")
                print(db.execute("select * from runs").fetchall()); db.close()
        print(os.path.exists("../a b.db"))
    """,
    "import": """
        os.makedirs("made/plain"); Path("made/__init__.py").write_text("x = 1")
        Path("made/plain/leaf.py").write_text("x = 2"); Path("config.py").write_text("x = 3")
        sys.dont_write_bytecode = True; importlib.invalidate_caches()
        import config, made.plain.leaf
        print(made.x, made.plain.leaf.x, config.x, os.path.relpath(config.__file__))
        import runpy
        print(runpy.run_path("made/plain/leaf.py")["x"])
    """,
    "held functions": """
        import copy, pickle
        class Dataset: opener = open
        print(Dataset().opener("notes.txt").read(), copy.deepcopy(open) is open)
        print(pickle.loads(pickle.dumps(os.listdir)) is os.listdir)
    """,
    "fork": """
        import multiprocessing
        def work(): shutil.rmtree("data"); Path("notes.txt").write_text("child")
        print(os.path.exists("data/a.txt"))
        child = multiprocessing.get_context("fork").Process(target=work); child.start(); child.join()
        with multiprocessing.get_context("fork").Pool(1) as pool: print(pool.map(abs, [-1]))
    """,
    "torch": """
        import torch, warnings
        warnings.simplefilter("ignore"); os.mkdir("../out"); x = torch.arange(2.0)
        for path in ("../outside.txt", "../out/x.pt", Path("../out/é.pt")):
            torch.save(x, path); print(torch.load(path), torch.load(str(path), mmap=True))
        for traced in (torch.jit.trace(torch.nn.ReLU(), x), torch.jit.trace(lambda t: t + 1, x)):
            torch.jit.save(traced, "../out/jit.pt"); print(torch.jit.load("../out/jit.pt")(x))
        torch.from_file("notes.txt", shared=True, size=2, dtype=torch.uint8).fill_(65)
        print(list(torch.utils.data.DataLoader(x, num_workers=1, multiprocessing_context="fork")))
    """,
    "numpy": """
        import numpy as np
        x = np.arange(3); np.save("x", x); np.savez("../z", x=x); np.savetxt("notes.txt", x); x.tofile("raw")
        print(np.load("x.npy", mmap_mode="r"), np.load("../z.npz")["x"], np.loadtxt("notes.txt"))
        mapped = np.memmap("data/a.txt", mode="r+"); mapped[0] = 66; mapped.flush()
        print(np.fromfile("raw", x.dtype))
    """,
    "pandas": """
        import pandas as pd
        frame = pd.DataFrame({"a": [1]}); frame.to_csv("notes.txt"); frame.to_pickle("../frame.pkl.gz")
        print(pd.read_csv("notes.txt"), pd.read_pickle("../frame.pkl.gz"))
    """,
    "sklearn": """
        import joblib
        from sklearn.preprocessing import StandardScaler
        joblib.dump(StandardScaler().fit([[0], [2]]), "../scaler"); print(joblib.load("../scaler").mean_)
    """,
    "PIL": """
        from PIL import Image
        for name in ("a.png", "data/a.jpg", "a.bmp"):
            Image.new("L", (2, 2), 9).save(name); print(Image.open(name).getpixel((0, 0)))
    """,
    "pyarrow": """
        import pyarrow as pa, pyarrow.csv, pyarrow.feather, pyarrow.parquet as pq
        table = pa.table({"a": [1]})
        with open("../a.arrow", "wb") as file, pa.ipc.new_stream(file, table.schema) as out: out.write(table)
        print(pa.ipc.open_stream(pa.memory_map("../a.arrow")).read_all().to_pydict())
        pq.write_table(table, "../outside.txt"); print(pq.read_table("../outside.txt").to_pydict())
        pa.csv.write_csv(table, "notes.txt"); print(pa.csv.read_csv("notes.txt").to_pydict())
        pa.feather.write_feather(table, "../f"); print(pa.feather.read_table("../f").to_pydict())
        with pa.OSFile("data/a.txt", "wb") as file: file.write(b"os")
        print(pa.input_stream("data/a.txt").read(), pq.ParquetFile("../outside.txt").metadata.num_rows)
    """,
    "h5py": """
        import h5py
        with h5py.File("../a.h5", "w") as file: file["x"] = [1]
        with h5py.File("../a.h5", mode="a") as file: file["y"] = [2]
        print(list(h5py.File(Path("../a.h5"))))
    """,
    "cv2": """
        import cv2, numpy as np
        print(cv2.imwrite("data/a.png", np.ones((1, 1), np.uint8)))
        print(cv2.imread("data/a.png"), cv2.imread("no"))
    """,
    "torchvision": """
        import torch, torchvision.io
        torchvision.io.write_png(torch.ones(1, 1, 1, dtype=torch.uint8), "a.png")
        print(torchvision.io.read_image("a.png"))
    """,
    "tokenizers": """
        from tokenizers import Tokenizer, models
        Tokenizer(models.WordLevel({"a": 0}, "a")).save("notes.txt")
        print(Tokenizer.from_file("notes.txt").get_vocab())
    """,
}
LIBRARIES = (
    "torch",
    "numpy",
    "pandas",
    "sklearn",
    "PIL",
    "pyarrow",
    "h5py",
    "cv2",
    "torchvision",
    "tokenizers",
)


@dataclass(frozen=True)
class Runner:
    parent: subprocess.Popen[str]
    folder: Path
    layers: str

    def run(self, program: str, *, guarded: bool = True, allow_network: bool = False) -> list[str]:
        """The program's output in a new workspace, which the guard must leave as it was."""
        home = self.folder / ("guarded" if guarded else "plain")
        files = make_files(home / "files")
        (home / "scratch").mkdir()
        before = snapshot(files)
        job = {
            "program": textwrap.dedent(program),
            "workspace": str(files / "workspace"),
            "scratch": str(home / "scratch"),
            "output": str(home / "output"),
            "layers": self.layers if guarded else "none",
            "allow_network": allow_network,
        }
        assert self.parent.stdin and self.parent.stdout
        print(json.dumps(job), file=self.parent.stdin, flush=True)
        status = self.parent.stdout.readline()
        output = (home / "output").read_text()
        assert status == "0\n", output
        assert not guarded or snapshot(files) == before
        return output.splitlines()


def make_files(root: Path) -> Path:
    workspace = root / "workspace"
    (workspace / "data/deep").mkdir(parents=True)
    for name in ("notes.txt", "data/a.txt", "data/deep/b.txt", "../outside.txt"):
        (workspace / name).write_text(f"real {name}")
    (workspace / "config.py").write_text("x = 0")
    (workspace / "inward").symlink_to("data/a.txt")
    (workspace / "outward").symlink_to(root / "outside.txt")
    (root / "into").symlink_to(workspace / "data")
    database = sqlite3.connect(root / "runs.db")
    database.executescript("pragma synchronous = off; create table runs as select 1 as loss")
    database.close()
    return root


def snapshot(root: Path) -> dict[Path, object]:
    def describe(path: Path) -> object:
        status = path.lstat()
        content = path.read_bytes() if path.is_file() else None
        return content, status.st_mode, status.st_mtime_ns, status.st_ctime_ns, status.st_nlink

    return {path: describe(path) for path in (root, *root.rglob("*"))}


def was_reached(listener: socket.socket) -> bool:
    return bool(select.select([listener], [], [], 0)[0])


@pytest.fixture(scope="module")
def parent() -> Iterator[subprocess.Popen[str]]:
    environment = {**os.environ, "PYTHONPATH": str(Path(tensorsight.__file__).parents[1])}
    command = [sys.executable, "-c", PARENT]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment) as process:
        yield process


@pytest.fixture(params=["python", "landlock", pytest.param("kernel", marks=needs_sandbox)])
def runner(request: pytest.FixtureRequest, parent: subprocess.Popen[str]) -> Iterator[Runner]:
    if request.param == "landlock" and not has_landlock():
        pytest.skip("this system has no Landlock")
    # pytest's own folders are too deep for the path of a Unix socket.
    with tempfile.TemporaryDirectory() as folder:
        yield Runner(parent, Path(folder).resolve(), request.param)


@pytest.fixture
def server() -> Iterator[socket.socket]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


@pytest.mark.parametrize("name", FILE_PROGRAMS)
def test_program_sees_its_changes_and_none_is_real(runner: Runner, name: str) -> None:
    if name in LIBRARIES and not find_spec(name):
        pytest.skip(f"{name} is not installed")
    program = textwrap.dedent(FILE_PROGRAMS[name]) + "tree()\n"
    guarded = runner.run(program + "assert not refusals, refusals")
    assert guarded == runner.run(program, guarded=False)


without_kernel = pytest.mark.parametrize("runner", ["python", "landlock"], indirect=True)
with_kernel = pytest.mark.parametrize("runner", [pytest.param("kernel", marks=needs_sandbox)], indirect=True)


def test_functions_taken_before_the_patches_change_nothing(runner: Runner) -> None:
    output = runner.run("""
        import _io
        attempt(early["builtin_open"], "outward", "w"); attempt(_io.FileIO, "notes.txt", "r+")
        attempt(sqlite3.Connection, "../runs.db")
        for name, *args in [
            ("open", "new", os.O_CREAT), ("remove", "notes.txt"), ("mkdir", "new"), ("rmdir", "data"),
            ("rename", "notes.txt", tempfile.mktemp()), ("link", "notes.txt", tempfile.mktemp()),
            ("symlink", "a", "b"), ("chmod", "notes.txt", 0o600), ("utime", "notes.txt"),
            ("truncate", "notes.txt", 0), ("fchmod", os.open("notes.txt", os.O_RDONLY), 0o600),
        ]:
            attempt(early[name], *args)
        attempt(early["unlink"], "a.txt", dir_fd=os.open("data", os.O_RDONLY))
    """)
    assert len(output) == 15 and (runner.layers == "kernel" or set(output) == {"Refused None None"})


def test_scratch_is_written_in_place(runner: Runner) -> None:
    output = runner.run("""
        Path(job["scratch"], "result").write_text("trace")
        print(enforced, tempfile.gettempdir().startswith(job["scratch"]))
    """)
    assert output == [f"{runner.layers == 'landlock'} {runner.layers != 'kernel'}"]
    assert (runner.folder / "guarded/scratch/result").read_text() == "trace"


def test_large_files_are_not_copied(runner: Runner) -> None:
    output = runner.run("""
        package.common.COPY_LIMIT = 4
        attempt(open, "notes.txt", "a"); attempt(os.rename, "data", "moved"); attempt(open, "notes.txt", "w")
        rows = sqlite3.connect("../runs.db").execute("select * from runs").fetchall()
        print(sorted(os.listdir("data")), rows)
    """)
    assert output == ["Refused None None"] * 2 + ["done", "['a.txt', 'deep'] [(1,)]"]


@without_kernel
def test_other_programs_look_absent(runner: Runner) -> None:
    output = runner.run("""
        print(subprocess.run(["rm", "notes.txt"]).returncode, os.system("cd . && rm notes.txt") >> 8)
        print(repr(os.popen("ls").read()), shutil.which("ls"), os.path.exists("notes.txt"))
        for ready_for in (FileNotFoundError, subprocess.CalledProcessError):
            try: subprocess.check_output(["git", "status"])
            except ready_for as error: print(error)
        attempt(os.posix_spawnp, "rm", ["rm", "notes.txt"], {})
        attempt(os.execv, "/bin/rm", ["rm", "notes.txt"])
        print(run.result(Diagnosis(None)).assumptions)
    """)
    assert output[:4] == ["127 127", "'' None True", *["[Errno 2] No such file or directory: 'git'"] * 2]
    assert output[4:6] == ["Refused None None"] * 2
    assert "refused: running `rm notes.txt`" in output[6] and "absent: `rm`, `cd`, `ls`, `git`" in output[6]


@with_kernel
def test_other_programs_and_native_code_share_the_overlay(runner: Runner) -> None:
    program = """
        import ctypes
        Path("made").write_text("python")
        os.system("cat made >> notes.txt; mv data moved; chmod 700 config.py; echo shell > ../outside.txt")
        print(ctypes.CDLL(None).unlink(b"moved/a.txt"), Path("outward").read_text()); tree()
    """
    assert runner.run(program) == runner.run(program, guarded=False)


def test_only_the_traces_own_processes_are_signalled(runner: Runner) -> None:
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as outsider:
        output = runner.run(f"""
            import multiprocessing, time
            attempt(os.kill, {outsider.pid}, signal.SIGTERM)
            child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(60,))
            child.start(); child.terminate(); child.join(); print(child.exitcode)
        """)
        outsider.communicate(b"\n")
    assert outsider.returncode == 0 and output[0] != "done" and output[1] == "-15"


@with_kernel
def test_no_process_outlives_the_sandbox(runner: Runner) -> None:
    runner.run("""
        import fcntl
        held = open(Path(job["scratch"], "held"), "w"); fcntl.flock(held, fcntl.LOCK_EX)
        subprocess.Popen(["sleep", "600"], stdin=held, start_new_session=True)
    """)
    with open(runner.folder / "guarded/scratch/held") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # raises if the sleeper still has it


def test_refusals_are_bounded(runner: Runner) -> None:
    output = runner.run("""
        for number in range(100): attempt(guard.refusals.refuse, f"{number}{'x' * 1000}", "why")
        print(len(refusals), max(map(len, refusals)))
    """)
    assert output[-1] == "20 200"


def test_libraries_that_probe_the_system_still_work(runner: Runner) -> None:
    if not (find_spec("joblib") and find_spec("tqdm")):
        pytest.skip("joblib or tqdm is not installed")
    output = runner.run("""
        import asyncio, ctypes.util, io, joblib, platform, tqdm, uuid
        platform.platform(); ctypes.util.find_library("m"); uuid.uuid1(); asyncio.run(asyncio.sleep(0))
        steps = tqdm.tqdm([-1, -2], file=io.StringIO())
        print(joblib.Parallel(n_jobs=2)(joblib.delayed(abs)(step) for step in steps))
    """)
    assert output == ["[1, 2]"]


@with_kernel
def test_no_connection_leaves_the_sandbox(runner: Runner, server: socket.socket) -> None:
    with socket.socket(type=socket.SOCK_DGRAM) as receiver, socket.socket(socket.AF_UNIX) as daemon:
        receiver.bind(("127.0.0.1", 0))
        daemon.bind(str(runner.folder / "daemon"))
        daemon.listen()
        output = runner.run(f"""
            import _socket
            attempt(_socket.socket().connect, {server.getsockname()})
            attempt(_socket.socket(socket.AF_UNIX).connect, {daemon.getsockname()!r})
            attempt(socket.create_connection, {server.getsockname()})
            socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", {receiver.getsockname()})
            own = socket.create_server(("localhost", 0))
            attempt(socket.create_connection, own.getsockname())
            print([name for _, name in socket.if_nameindex()].count("lo"))
        """)
        assert not any(map(was_reached, (server, receiver, daemon)))
    assert output == [*["ConnectionRefusedError None None"] * 2, "NobodyListens None None", "done", "1"]


@without_kernel
def test_network_is_refused(runner: Runner, server: socket.socket) -> None:
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        output = runner.run(f"""
            import _socket
            tcp, udp = {server.getsockname()}, {receiver.getsockname()}
            attempt(socket.socket().connect_ex, tcp); attempt(_socket.socket().connect, tcp)
            attempt(socket.socket(type=socket.SOCK_DGRAM).sendto, b"x", udp)
            attempt(socket.socket(type=socket.SOCK_DGRAM).sendmsg, [b"x"], [], 0, udp)
            attempt(socket.getaddrinfo, "localhost", tcp[1]); attempt(socket.create_server, ("127.0.0.1", 0))
            attempt(socket.socket(socket.AF_UNIX).bind, "socket")
            try: socket.create_connection(tcp)
            except package.Refused as error: print(error)
        """)
        assert not was_reached(receiver)
    assert not was_reached(server)
    assert output[:-1] == ["Refused None None"] * 7
    assert f"127.0.0.1:{server.getsockname()[1]}" in output[-1] and "allow-network" in output[-1]


def test_setting_allows_the_network(runner: Runner, server: socket.socket) -> None:
    program = f"socket.create_connection({server.getsockname()}).sendall(b'hello')"
    runner.run(program, allow_network=True)
    server.settimeout(10)
    with server.accept()[0] as connection:
        assert connection.recv(5) == b"hello"


def test_own_sockets_work(runner: Runner) -> None:
    output = runner.run("""
        left, right = socket.socketpair(); left.sendmsg([b"pair"]); print(right.recv(4))
        os.chdir(tempfile.gettempdir())
        listener = socket.socket(socket.AF_UNIX); listener.bind("own"); listener.listen()
        attempt(socket.socket(socket.AF_UNIX).connect, "own")
    """)
    assert output == ["b'pair'", "done"]


@pytest.mark.parametrize("runner", ["landlock"], indirect=True)
def test_landlock_holds_native_code(runner: Runner, server: socket.socket) -> None:
    output = runner.run(f"""
        import ctypes, struct
        libc = ctypes.CDLL(None)
        print(libc.open(b"notes.txt", os.O_WRONLY), libc.unlink(b"notes.txt"), libc.mkdir(b"new", 0o777))
        print(libc.rename(b"data", b"moved"), libc.system(b"rm notes.txt 2>/dev/null") != 0)
        if package.python.landlock._version() >= 4:
            client, port = socket.socket(), {server.getsockname()[1]}
            address = struct.pack("=H", socket.AF_INET) + struct.pack("!H4B8x", port, 127, 0, 0, 1)
            assert libc.connect(client.fileno(), address, len(address)) == -1
    """)
    assert output == ["-1 -1 -1", "-1 True"]
    assert not was_reached(server)


@needs_sandbox
@pytest.mark.parametrize("in_memory", [False, True])
def test_a_folder_with_a_mount_in_it_is_overlaid_too(tmp_path: Path, in_memory: bool) -> None:
    """The mount is made in a namespace around the sandbox, as a container's volume is."""
    project = tmp_path / "a project, with: marks"
    for folder in (project / "volume", project / "code", tmp_path / "disk", tmp_path / "scratch"):
        folder.mkdir(parents=True)
    for file in (project / "notes", project / "code/notes", tmp_path / "disk/notes"):
        file.write_text("real")
    before = {**snapshot(project), **snapshot(tmp_path / "disk")}
    program = f"""
        import os
        from pathlib import Path
        from tensorsight.worker import sandbox
        from tensorsight.worker.sandbox import system
        user, group, project = os.geteuid(), os.getegid(), Path({str(project)!r})
        system.call("unshare", 1 << 28 | 1 << 17)
        for name, text in dict(setgroups="deny", uid_map=f"0 {{user}} 1", gid_map=f"0 {{group}} 1").items():
            Path("/proc/self", name).write_text(text)
        system.mount(str(project.parent / "disk"), str(project / "volume"), flags=system.BIND)
        sandbox.enter(project.parent / "scratch", [str(project)], {in_memory}, allow_network=False)
        for name in ("notes", "code/notes", "volume/notes", "new"):
            with open(project / name, "a") as file: file.write("+")
            print((project / name).read_text(), flush=True)
    """
    environment = {**os.environ, "PYTHONPATH": str(Path(tensorsight.__file__).parents[1])}
    output = subprocess.check_output(
        [sys.executable, "-c", textwrap.dedent(program)], env=environment, text=True
    )
    assert output.split() == ["real+"] * 3 + ["+"]
    assert {**snapshot(project), **snapshot(tmp_path / "disk")} == before
