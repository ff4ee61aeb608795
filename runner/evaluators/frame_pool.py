"""Processes that load frames into shared memory, where threads would queue for the interpreter.

They are forked, like a DataLoader's, so they start at once and import nothing. They hold nothing
worth saving, so they are killed and never asked to stop. The parent runs no thread for them.
"""

import gc
import math
import mmap
import multiprocessing
import selectors
import signal
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from runner.core.hardware import dedicate_process
from runner.errors import RunError

Frame = NDArray[np.uint8]
Note = TypeVar("Note")
Load = Callable[[Any], tuple[Note, Frame | None]]

_ROWS_A_TASK = 8  # enough to pay for the messages, and few enough that processes end together
_TASKS_A_PROCESS = 4  # keeps it busy while the parent attends to the model


class FramePool(Generic[Note]):
    """`map(load, rows)`. A frame stays valid while the next `held` rows are taken.

    Row i's frame goes to place i of a ring. Its memory is anonymous, so a container's small
    /dev/shm does not limit it.
    """

    def __init__(self, load: Load[Note], shape: tuple[int, ...], count: int, held: int) -> None:
        self._window = 2 * _TASKS_A_PROCESS * count
        shape = (self._window * _ROWS_A_TASK + held, *shape)
        self._ring = np.frombuffer(mmap.mmap(-1, math.prod(shape)), np.uint8).reshape(shape)
        self._pipes: list[Connection] = []
        self._replies = selectors.PollSelector()
        processes: list[BaseProcess] = []
        self.close = weakref.finalize(self, _kill, processes)
        context = multiprocessing.get_context("fork")
        gc.freeze()  # a child must never collect the parent's garbage, such as a CUDA tensor
        try:
            for _ in range(count):
                ours, theirs = context.Pipe()
                self._pipes.append(ours)
                self._replies.register(ours, selectors.EVENT_READ, ours)
                arguments = (theirs, self._pipes, load, self._ring)
                with theirs:
                    process = context.Process(target=_serve, args=arguments, daemon=True)
                    process.start()
                processes.append(process)
        finally:
            gc.unfreeze()

    def __call__(self, rows: Sequence[Any]) -> Iterator[tuple[Note, Frame | None]]:
        """Leaving before the end closes the pool, whose processes would go on writing."""
        try:
            for place, (note, has_frame) in enumerate(self._in_order(rows)):
                yield note, self._ring[place % len(self._ring)] if has_frame else None
        except BaseException:
            self.close()
            raise

    def _in_order(self, rows: Sequence[Any]) -> Iterator[tuple[Note, bool]]:
        starts, sent = range(0, len(rows), _ROWS_A_TASK), 0
        backlog = dict.fromkeys(self._pipes, 0)
        done: dict[int, list[tuple[Note, bool]] | Exception] = {}
        for number, wanted in enumerate(starts):
            while True:
                try:
                    for start in starts[sent : number + self._window]:
                        pipe = min(backlog, key=backlog.__getitem__)
                        if backlog[pipe] == _TASKS_A_PROCESS:
                            break
                        pipe.send((start, rows[start : start + _ROWS_A_TASK]))
                        backlog[pipe] += 1
                        sent += 1
                    if wanted in done:
                        break
                    for key, _ in self._replies.select():
                        start, done[start] = key.data.recv()
                        backlog[key.data] -= 1
                except (EOFError, ConnectionError) as error:
                    raise RunError(
                        "A process that decodes images died, perhaps for lack of memory."
                    ) from error
            if isinstance(results := done.pop(wanted), Exception):
                raise results
            yield from results


def _serve(pipe: Connection, parents: list[Connection], load: Load[Any], ring: Frame) -> None:
    for end in parents:  # so that the pipe closes, and this process ends, if the parent is killed
        end.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # rather than a Ray worker's handler
    dedicate_process(1)

    def load_into(place: int, row: Any) -> tuple[Any, bool]:
        note, frame = load(row)
        if frame is not None:
            ring[place % len(ring)] = frame
        return note, frame is not None

    with suppress(EOFError, ConnectionError):
        while True:
            start, rows = pipe.recv()
            try:
                pipe.send((start, [load_into(*placed) for placed in enumerate(rows, start)]))
            except Exception as error:
                pipe.send((start, error))


def _kill(processes: list[BaseProcess]) -> None:
    for process in processes:
        process.kill()
    for process in processes:
        process.join()
