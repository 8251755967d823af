"""An object that steps envs in another process, and the calls that reach it."""

import pickle
import random
import socket
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import cloudpickle
import numpy as np

from rollick.envs._errors import EnvError, UsageError
from rollick.runtime.exceptions import RayTaskError
from rollick.runtime.process import Channel, start_python

_SECONDS_TO_CLOSE = 5


def share_out(count: int, processes: int) -> list[slice]:
    """Return the copies that each process steps."""
    # Rounded up, so that this process, which starts on its share soonest, gets any extra env.
    bounds = [-(-count * index // processes) for index in range(processes + 1)]
    return [slice(*pair) for pair in pairwise(bounds)]


class Child:
    """A process that holds what ``build(*files)`` returns. The first answer says that it does.

    Args:
        name: What messages call the env.
        build: Called in the child.
        rows: The copies that it steps, which seed its global generators.
        files: Open files that it inherits.
    """

    def __init__(
        self, name: str, build: Callable[..., Any], rows: slice, files: Sequence[int] = ()
    ) -> None:
        # It follows from our global generator, without moving it.
        seed = zlib.crc32(pickle.dumps((np.random.get_state(), rows.start)))  # noqa: NPY002
        request = cloudpickle.dumps((build, seed))
        self.process, connection = start_python(
            serve, files=list(files), environment={"OMP_NUM_THREADS": "1"}
        )
        # Requests are numbered, so that one cut off by Ctrl-C cannot pass for the next.
        self._name, self._channel, self._asked, self._answered = name, Channel(connection), 1, 0
        self._method = "build"
        self._channel.send((self._asked, self._method, request))

    def ask(self, method: str, *arguments: Any) -> None:
        """Start a call."""
        self._asked, self._method = self._asked + 1, method
        packed = arguments if method == "step" else cloudpickle.dumps(arguments)
        self._channel.send((self._asked, method, packed))

    def answer(self) -> Any:
        """Return the answer to the last request."""
        try:
            while self._answered != self._asked:
                self._answered, succeeded, answer = self._channel.receive()
        except EOFError:
            status = self.process.wait(1)
            raise EnvError(f"A process that stepped {self._name} has died ({status=}).") from None
        if not succeeded:
            raise answer.cause if isinstance(answer.cause, EnvError | UsageError) else answer
        return answer if self._method == "step" else pickle.loads(answer)

    def close(self) -> None:
        """Close the object if it is idle, and end the process."""
        if self._answered == self._asked:
            self.ask("close")
            self._channel.close()
            self.process.wait(_SECONDS_TO_CLOSE)
        self._channel.close()
        self.process.stop()


def serve(connection: socket.socket, *files: int) -> None:
    """In a child: build the object, then call its methods as the parent asks, until it hangs up."""
    channel, held, done = Channel(connection), None, 0
    with suppress(EOFError):
        while True:
            number, method, arguments = channel.receive()
            if number == done:  # Sent twice, around a Ctrl-C.
                continue
            done = number
            try:
                if method != "step":
                    arguments = pickle.loads(arguments)
                if held is None:
                    build, seed = arguments
                    random.seed(seed)
                    np.random.seed(seed)  # noqa: NPY002
                    held, answer = build(*files), None
                else:
                    answer = getattr(held, method)(*arguments)
                channel.send(
                    (number, True, answer if method == "step" else cloudpickle.dumps(answer))
                )
            except Exception as error:
                channel.send((number, False, RayTaskError.from_exception("A sub-env", error)))
