"""The child process in which models run. It answers pickled requests on standard input, and ends when that does."""

from __future__ import annotations

import os
import signal
import sys
import threading
from queue import SimpleQueue
from typing import Any

from pzkm._running import transfer
from pzkm._running.engines import ENGINES, Engine


def _peak_bytes() -> int | None:
    if sys.platform == "linux":  # where getrusage would give the parent's peak, if that is higher
        with open("/proc/self/status", "rb") as status:
            return 1024 * int(status.read().partition(b"VmHWM:")[2].split()[0])
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return None


class _Server:
    engine: Engine

    def load(self, engine: str, *arguments: Any) -> Any:
        self.engine = ENGINES[engine](*arguments)
        return self.engine.ports, self.engine.notes

    def run(self, *arguments: Any) -> Any:
        return self.engine.run(*arguments)

    def hold(self, feeds: dict[str, Any]) -> None:
        self._feeds = feeds

    def time(self) -> float:
        """Run on the inputs that are held, and send back only the time."""
        return self.engine.run(None, self._feeds)[1]

    def end_profiling(self) -> str | None:
        return self.engine.end_profiling()

    def peak_bytes(self) -> int | None:
        return _peak_bytes()

    def unload(self) -> None:
        self.__dict__.clear()


def _receive(requests: SimpleQueue[Any]) -> None:
    """On a thread of its own, so that a run which never ends does not outlive a parent that was killed."""
    try:
        while True:
            requests.put(transfer.load(sys.stdin.buffer))
    except EOFError:
        os._exit(0)
    except Exception as error:  # the parent reports the last line
        print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
    finally:
        os._exit(1)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    server, requests = _Server(), SimpleQueue[Any]()
    with open(os.dup(1), "wb") as replies:
        os.dup2(2, 1)  # whatever a runtime prints
        threading.Thread(target=_receive, args=[requests], daemon=True).start()
        while True:
            method, arguments = requests.get()
            try:
                reply: tuple[str | None, Any] = None, getattr(server, method)(*arguments)
            except Exception as error:  # the runtimes' exceptions share no base class
                reply = str(error) or type(error).__name__, None
            # The inputs stay until here: older runtimes return the items of a sequence in their memory.
            transfer.dump(reply, replies)
            del reply, arguments


if __name__ == "__main__":
    main()
