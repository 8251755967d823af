"""The back end that passes each call on to a Ray cluster, whose nodes must have Rollick too."""

import logging
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from rollick.runtime import _backend, exceptions
from rollick.runtime._backend import Args, Backend, Definition, Kwargs, Methods
from rollick.runtime._options import STREAMING, Options
from rollick.runtime._refs import Connection, Frozen, ObjectRef, ObjectRefGenerator
from rollick.runtime._signatures import CallChecker, unpicklable

try:
    import ray

    from rollick.runtime import _ray_pipes
except ModuleNotFoundError:
    raise ModuleNotFoundError(
        "An address needs Ray, which comes with the 'ray' extra. In Rollick's folder, run:\n"
        f'  {sys.executable} -m pip install ".[ray]"',
        name="ray",
    ) from None


class _Ref(ObjectRef[Any]):
    """One of Ray's refs, wrapped so that awaiting it raises our exceptions."""

    __slots__ = ("_id", "_raw")

    def __init__(self, raw: Any, object_id: str | None = None) -> None:
        self._raw, self._id = raw, object_id or raw.hex()

    @property
    def raw(self) -> Any:
        if self._raw is None:
            raise exceptions.ObjectFreedError("The object has been freed.")
        return self._raw

    def hex(self) -> str:
        return self._id

    def future(self) -> Future[Any]:
        ours: Future[Any] = Future()

        def relay(theirs: Future[Any]) -> None:
            if ours.set_running_or_notify_cancel():
                try:
                    with _translating():
                        ours.set_result(theirs.result())
                except Exception as error:
                    ours.set_exception(error)

        self.raw.future().add_done_callback(relay)
        return ours

    def __reduce__(self) -> tuple[Any, ...]:
        return _Ref, (self._raw, self._id)

    def __eq__(self, other: object) -> bool:
        return type(other) is _Ref and self._id == other._id

    def __hash__(self) -> int:
        return hash(self._id)


class _Generator(ObjectRefGenerator):
    def __init__(self, raw: Any) -> None:
        self._raw = raw

    def completed(self) -> ObjectRef[None]:
        return _Ref(self._raw.completed())

    def _next(self) -> ObjectRef[Any] | None:
        with _translating():
            raw = next(self._raw, None)
        return None if raw is None else _Ref(raw)

    async def _anext(self) -> ObjectRef[Any] | None:
        with _translating():
            raw = await anext(self._raw, None)
        return None if raw is None else _Ref(raw)


class RayBackend(Backend):
    """Ray's own calls, with our refs and our exceptions.

    Args:
        connected_here: Whether ``init`` made the connection, which ``shutdown`` then ends.
    """

    def __init__(self, *, connected_here: bool) -> None:
        self._connected_here, self._pipes = connected_here, _ray_pipes.RayPipes()

    def submit(self, function: Definition, args: Args, kwargs: Kwargs, options: Options) -> Any:
        """Start a task."""
        # Ray takes max_calls only where a function is defined.
        given = dict(options.given)
        key = given.pop("max_calls", None)
        if function.exported[0] is not self:
            function.exported = self, {}
        if key not in (variants := function.exported[1]):
            define = ray.remote if key is None else ray.remote(max_calls=key)
            variants[key] = define(_as_function(function.code))
        remote = variants[key].options(**given) if given else variants[key]
        return _wrapped(_start(remote, args, kwargs, options), options)

    def create_actor(
        self, cls: Definition, args: Args, kwargs: Kwargs, options: Options, methods: Methods
    ) -> Any:
        """Start an actor."""
        if cls.exported[0] is not self:
            for name in methods:
                method = getattr(cls.code, name)
                if own := getattr(method, "_remote_options", None):
                    # So that a handle from get_actor knows them too.
                    ray.method(**own)(getattr(method, "__func__", method))
            cls.exported = self, ray.remote(cls.code)
        return _start(cls.exported[1].options(**options.given), args, kwargs, options)

    def call(self, actor: Any, method: str, args: Args, kwargs: Kwargs, options: Options) -> Any:
        """Call an actor's method."""
        remote = getattr(actor, method).options(**options.given)
        return _wrapped(_start(remote, args, kwargs, options), options)

    def find_actor(self, name: str, namespace: str | None) -> tuple[Any, str, Methods]:
        """Return a named actor, whose methods only Ray's handle can tell us."""
        actor = ray.get_actor(name, namespace)
        anything = CallChecker(lambda *args, **kwargs: None, name)
        methods = {}
        for method, is_generator in actor._ray_method_is_generator.items():
            returns = actor._ray_method_num_returns.get(method)
            methods[method] = (
                is_generator,
                {} if returns is None else {"num_returns": returns},
                anything,
            )
        return actor, actor._ray_actor_creation_function_descriptor.class_name, methods

    def kill(self, actor: Any, no_restart: bool) -> None:
        """End an actor's process."""
        ray.kill(actor, no_restart=no_restart)

    def exit_actor(self) -> None:
        """End the actor that calls this."""
        ray.actor.exit_actor()

    def put(self, value: Any) -> ObjectRef[Any]:
        """Store a value."""
        with _translating():
            return _Ref(ray.put(value))

    def get(self, refs: Sequence[Any], timeout: float | None) -> list[Any]:
        """Return the values of refs."""
        with _translating():
            return list(ray.get([ref.raw for ref in refs], timeout=timeout))

    def wait(
        self, refs: list[Any], count: int, timeout: float | None, fetch: bool
    ) -> tuple[list[Any], list[Any]]:
        """Split refs into at most ``count`` that are ready, and the rest."""
        raws = [ref.raw for ref in refs]
        ready = set(ray.wait(raws, num_returns=count, timeout=timeout, fetch_local=fetch)[0])
        return [r for r in refs if r.raw in ready], [r for r in refs if r.raw not in ready]

    def cancel(self, ref: Any, force: bool, recursive: bool) -> None:
        """Cancel the task behind a ref."""
        ray.cancel(ref.raw, force=force, recursive=recursive)

    def free(self, refs: Sequence[Any]) -> None:
        """Let go of these refs. Ray frees a value only once every holder has done so."""
        for ref in refs:
            ref._raw = None

    def resources(self, *, available: bool) -> dict[str, float]:
        """Return all resources, or those that are not in use."""
        return dict(ray.available_resources() if available else ray.cluster_resources())

    def gpu_ids(self) -> list[Any]:
        """Return the GPUs given to the calling task or actor."""
        return list(ray.get_gpu_ids())

    def memory_summary(self) -> str:
        """Return Ray's own table."""
        from ray._private.internal_api import memory_summary

        return str(memory_summary(ray.get_runtime_context().gcs_address))

    def make_pipe(self) -> tuple[Any, Any]:
        """Return a token for each end of a new pipe."""
        return self._pipes.make()

    def open_pipe(self, token: Any, on_arrival: Callable[[], object]) -> Connection:
        """Bind an end to this process."""
        with _translating():
            return _ray_pipes.RayConnection(token, on_arrival)

    def wait_for_pipes(self, condition: Callable[[], object], timeout: float | None) -> bool:
        """Wait until an arrival makes a condition hold."""
        with _ray_pipes.arrivals:
            return bool(_ray_pipes.arrivals.wait_for(condition, timeout))

    def freeze(self, value: Any) -> Frozen:
        """Return a snapshot of a value."""
        return _ray_pipes.RayFrozen(value)

    def shutdown(self) -> None:
        """Leave the cluster, which goes on."""
        _backend.active = None
        if self._connected_here:
            ray.shutdown()


def connect(address: str, namespace: str | None) -> RayBackend:
    """Join a running cluster. This never starts one."""
    ray.init(address, namespace=namespace, logging_level=logging.WARNING)
    return RayBackend(connected_here=True)


def _as_function(code: Callable[..., Any]) -> Callable[..., Any]:
    """Ray takes only plain functions, not partials or built-in ones."""
    return code if hasattr(code, "__code__") else lambda *args, **kwargs: code(*args, **kwargs)


def _start(remote: Any, args: Args, kwargs: Kwargs, options: Options) -> Any:
    def bare(value: Any) -> Any:
        return value.raw if type(value) is _Ref else value

    try:
        return remote.remote(*map(bare, args), **{key: bare(one) for key, one in kwargs.items()})
    except TypeError as error:
        raise unpicklable(options.label, args, kwargs) or error from None


def _wrapped(result: Any, options: Options) -> Any:
    if options.returns == STREAMING:
        return _Generator(result)
    return _Ref(result) if options.returns == 1 else [_Ref(one) for one in result or ()] or None


@contextmanager
def _translating() -> Iterator[None]:
    """Raise our exception of the same name, or of the nearest base class, in place of Ray's."""
    try:
        yield
    except ray.exceptions.RayError as error:
        raise _translated(error) from None


def _translated(error: BaseException) -> BaseException:
    if isinstance(error, ray.exceptions.RayTaskError):
        cause = error.cause
        if isinstance(cause, ray.exceptions.TaskCancelledError):
            return _translated(cause)
        if isinstance(cause, ray.exceptions.RayError):
            cause = _translated(cause)
        cause = cause.cause if isinstance(cause, exceptions.RayTaskError) else cause
        # Only the text is kept in all of Ray's forms. Its first line is "ray::NAME() (pid=...".
        heading, _, text = re.sub(r"\x1b\[\d+m", "", str(error)).partition("\n")
        ours = exceptions.RayTaskError(heading.removeprefix("ray::"), text or heading, cause)
        return ours.as_instanceof_cause()
    name = next(one.__name__ for one in type(error).__mro__ if one.__name__ in exceptions.__all__)
    return getattr(exceptions, name)(str(error))  # type: ignore[no-any-return]
