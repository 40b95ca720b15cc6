"""The front process's end of the pipe, which holds messages in the spool while the gate is shut."""

import pickle
import queue
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from hpcprof.profiler.sampling.deferral.gate import Gate
from hpcprof.profiler.sampling.deferral.heap_copy import Writes
from hpcprof.profiler.sampling.deferral.spool import Spool
from hpcprof.profiler.sampling.protocol import Message, Origin, framed, framed_size
from hpcprof.profiler.system.messages import say


class _Outgoing(NamedTuple):
    pieces: list[bytes]
    heap: Writes | None  # to be spooled with it; None if the spool has ended
    saves: bool


class Sender:
    """Two threads behind unbounded queues, so that neither disk nor analysis can block draining.

    The first compresses into the spool, and the second writes to the pipe. A frame of the spool is
    a message as the pipe carries it, followed by the heap log's changes.
    """

    def __init__(self, pipe: int, gate: Gate, spool: Spool, origin: Callable[[], Origin]) -> None:
        self.broken = False
        self.spool = spool
        self._pipe, self._gate, self._origin = pipe, gate, origin
        self._to_spool: queue.SimpleQueue[_Outgoing | None] = queue.SimpleQueue()
        self._to_pipe: queue.SimpleQueue[list[bytes] | int | None] = queue.SimpleQueue()
        self._queued = self._spooled = self._written = 0
        self._spooler = threading.Thread(target=self._spool_all, daemon=True)

    @property
    def backlog(self) -> int:
        """The bytes that wait in memory, outside the spool."""
        return self._queued - self._spooled - self._written

    def start(self) -> None:
        self._spooler.start()
        threading.Thread(target=self._write_all, daemon=True).start()

    def send(
        self,
        message: Message,
        payload: Sequence[bytes] = (),
        heap: Writes | None = None,
        saves: bool = False,
    ) -> None:
        """The first message without `heap` ends the spool. With `saves` it goes to disk."""
        pieces = framed(message, payload)
        self._queued += sum(map(len, pieces))
        self._to_spool.put(_Outgoing(pieces, heap, saves))

    def close(self) -> None:
        """Let the analysis have everything. Returns once the spool is complete."""
        self._to_spool.put(None)
        self._gate.open()
        self._spooler.join()

    def save_spool(self) -> None:
        self.spool.save(lambda: pickle.dumps(self._origin()))

    def _spool_all(self) -> None:
        is_spooling = True
        while each := self._to_spool.get():
            if not (is_spooling := is_spooling and each.heap is not None):
                self._to_pipe.put(each.pieces)
                continue
            number = self.spool.append([*each.pieces, pickle.dumps(each.heap)])
            if each.saves or self.broken or self.spool.is_saved:
                self.save_spool()
            self._spooled += sum(map(len, each.pieces))
            self._to_pipe.put(number)
        self._to_pipe.put(None)

    def _write_all(self) -> None:
        try:
            with open(self._pipe, "wb") as pipe:
                while (each := self._to_pipe.get()) is not None:
                    self._gate.wait()
                    if isinstance(each, int):
                        frame = self.spool.load(each)
                        pipe.write(memoryview(frame)[: framed_size(frame)])
                    else:
                        self.spool.remove()  # the analysis has all of it, and it grows no more
                        self._written += sum(map(pipe.write, each))
                    pipe.flush()
        except BrokenPipeError:
            self.broken = True
        except OSError as error:
            self.broken = True
            say(f"cannot read {self.spool.path} back: {error.strerror}; the profile ends early")
