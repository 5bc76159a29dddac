"""Real Python processes that skip `import streamfold`, which takes longer than most tests.

Each is a fork of one idle interpreter that has made the import. It takes signals and exits like any other.
"""

import atexit
import gc
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache

PIPES = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)


@cache
def _fork_server():
    ours, theirs = socket.socketpair(type=socket.SOCK_DGRAM)
    with theirs:
        command = [sys.executable, "-u", __file__, str(theirs.fileno())]
        process = subprocess.Popen(command, pass_fds=[theirs.fileno()], **PIPES)
    atexit.register(process.communicate)  # it ends with its stdin
    atexit.register(ours.close)
    return ours


class Fork:
    """`Popen([python, "-u", *command], **PIPES)`, as far as the tests use that."""

    def __init__(self, command, *, text, cwd, env):
        (stdin, to_stdin), *outputs = (os.pipe() for _ in range(4))
        theirs = [stdin, *(write for _, write in outputs)]
        order = json.dumps([command, str(cwd or os.getcwd()), dict(env or os.environ)])
        socket.send_fds(_fork_server(), [order.encode()], theirs)
        for descriptor in theirs:
            os.close(descriptor)
        mode = "t" if text else "b"
        self.stdin = os.fdopen(to_stdin, f"w{mode}")
        self.stdout, self.stderr, self._news = (os.fdopen(read, f"r{mode}") for read, _ in outputs)
        self.pid, self.returncode, self.stopped = int(self._news.readline()), None, threading.Event()
        self._threads = ThreadPoolExecutor(3)
        self._ending = self._threads.submit(self._hear_news)

    def _hear_news(self):
        for status in map(int, self._news):
            if os.WIFSTOPPED(status):
                self.stopped.set()
            else:
                self.returncode = os.waitstatus_to_exitcode(status)
        self._news.close()
        return self.returncode

    def wait(self, timeout=None):
        return self._ending.result(timeout)

    def communicate(self, input=None, timeout=None):
        readings = [self._threads.submit(pipe.read) for pipe in (self.stdout, self.stderr)]
        with suppress(BrokenPipeError), self.stdin:
            if input:
                self.stdin.write(input)
        self.wait(timeout)
        with self:
            return tuple(reading.result(timeout) for reading in readings)

    def send_signal(self, number):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, error_type, *_):
        if error_type:
            self.kill()
        self.stdin.close()
        self._threads.shutdown()
        self.stdout.close()
        self.stderr.close()


def _next_order(orders):
    """Returns in a new child of the server, for each order."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that the system reaps the children
    while select.select([orders, sys.stdin], [], [])[0] == [orders]:
        order, descriptors, *_ = socket.recv_fds(orders, 2**17, 4)
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return json.loads(order), descriptors
        for descriptor in descriptors:
            os.close(descriptor)
    sys.exit()


def _fork_and_report(news):
    """Returns in the program. Only a parent can wait for it, so its parent stays to tell how it fares."""
    if pid := os.fork():
        os.closerange(0, 3)
        os.write(news, b"%d\n" % pid)
        with suppress(ChildProcessError):
            while True:
                os.write(news, b"%d\n" % os.waitpid(pid, os.WUNTRACED)[1])
        os._exit(0)
    os.close(news)


def _run(command, cwd, environment):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    option, target = command[:2] if command[0].startswith("-") else (None, command[0])
    sys.argv = command[bool(option) :]
    extra_paths = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    sys.path[:1] = [cwd if option else os.path.dirname(target), *extra_paths]
    if option == "-c":
        sys.modules["__main__"] = main = type(sys)("__main__")
        exec(target, vars(main))
    elif option == "-m":
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(target, run_name="__main__")


if __name__ == "__main__":
    import streamfold.testing  # noqa: F401

    gc.freeze()
    with socket.socket(fileno=int(sys.argv[1])) as orders:
        order, (*pipes, news) = _next_order(orders)
    for number, pipe in enumerate(pipes):
        os.dup2(pipe, number)
        os.close(pipe)
    _fork_and_report(news)
    _run(*order)
