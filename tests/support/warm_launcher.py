"""A launcher that imports torch once, and forks the ranks of many jobs from there.

`serve SOCKET` is the warm parent. `run SOCKET RANKS ARGUMENT...` is a job's command: its ranks get
its environment and its output, and run faulty_training. As torchrun does, it ends the others when
one rank fails.
"""

import contextlib
import json
import multiprocessing
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
from pathlib import Path

_ROOT = Path(__file__).parents[2]


@contextlib.contextmanager
def warm_launcher(folder, python=sys.executable, environment=None):
    """Gives a function from a number of ranks and the script's arguments to a command."""
    path = str(Path(folder, "launcher"))
    serve = [python, __file__, "serve", path]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    # As torchrun does. Otherwise each rank's idle threads spin on the others' cores.
    environment = {"OMP_NUM_THREADS": "1", **(environment or os.environ)}
    with subprocess.Popen(serve, env=environment, **pipes) as server:
        assert server.stdout.readline() == b"ready\n"
        yield lambda *words: [sys.executable, "-S", __file__, "run", path, *map(str, words)]


def _serve(path):
    # What Python would do at the start of each rank. Outside `netcfg watch` it stays idle.
    runpy.run_path(str(_ROOT / "netcfg/watch/inject/sitecustomize.py"))
    import faulty_training
    import torch._dynamo  # noqa: F401 (DDP would import it in every rank)

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.create_server(path, family=socket.AF_UNIX) as listener:
        print("ready", flush=True)
        while listener in select.select([listener, sys.stdin], [], [])[0]:
            with listener.accept()[0] as client:
                if os.fork() == 0:
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    with contextlib.suppress(OSError):
                        client.send(bytes([_launch(client, faulty_training)]))
                    os._exit(0)


def _launch(client, script):
    _, streams, _, _ = socket.recv_fds(client, 1, 2)
    environment, size, words = json.loads(client.makefile().readline())
    for number, stream in enumerate(streams, 1):
        os.dup2(stream, number)
    with socket.create_server(("127.0.0.1", 0)) as free:
        job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    os.environ.clear()
    os.environ.update(job | {"WORLD_SIZE": str(size), "GLOO_SOCKET_IFNAME": "lo"} | environment)

    for name in environment.get("NETCFG_WATCH_OLDER_NAMES", "").split():
        del os.environ[name]  # As the reporter does when a rank imports torch.

    def run_rank(rank):
        os.environ.update(RANK=str(rank), NCCL_HOSTID=f"node{rank}")
        script.train(script.options(words))

    own = json.loads(environment.get("OWN_RANKS", "null")) or range(size)
    ranks = [multiprocessing.get_context("fork").Process(target=run_rank, args=[r]) for r in own]
    for rank in ranks:
        rank.start()
    while any(rank.is_alive() for rank in ranks) and not any(rank.exitcode for rank in ranks):
        if select.select([client], [], [], 0.1)[0]:  # The job's command has been ended.
            break
    failed = any(rank.exitcode != 0 for rank in ranks)
    for rank in ranks:
        rank.kill()
    return int(failed)


def _run(path, size, *words):
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(path)
        socket.send_fds(server, [b"."], [1, 2])
        server.sendall(json.dumps([dict(os.environ), int(size), words]).encode() + b"\n")
        sys.exit(server.recv(1)[0])


if __name__ == "__main__":
    {"serve": _serve, "run": _run}[sys.argv[1]](*sys.argv[2:])
