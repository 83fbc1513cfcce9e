"""A queue's schedules, which any process can read and change."""

from collections.abc import AsyncIterator, Iterator
from typing import Any, Generic, TypeVar

from workers.api import stand_in
from workers.api.client import Client, client_of
from workers.api.prepared import Prepared, parts_of
from workers.core.envelope import NO_METADATA, Envelope
from workers.core.errors import ConfigurationError, InvalidMessageError
from workers.core.interrupts import checkpoint
from workers.core.text import plain
from workers.core.units import Duration
from workers.declarations.task_spec import TaskCodec, task_named_in
from workers.features.ids.options import chosen_id
from workers.features.schedules import declared, misuse
from workers.features.schedules.catalogue import Catalogue
from workers.features.schedules.records import Definition, ScheduleState
from workers.features.schedules.rules import to_rule
from workers.features.schedules.store import RedisStore, Store

M = TypeVar("M")


class Schedules(Generic[M]):
    """A queue's `schedules`: those that `set` stores in Redis, and those declared in code.

    Every method raises `RedisUnavailableError` if Redis cannot be reached. All but `run` are safe
    to repeat.
    """

    def __init__(self, client: Client[M]) -> None:
        self._client = client

    def __repr__(self) -> str:
        return f"<Schedules of {self._client.key}>"

    def set(
        self,
        name: str,
        message: M | Prepared,
        *,
        cron: str | None = None,
        every: Duration | None = None,
        tz: str = "UTC",
        catch_up: bool = True,
        overlap: bool = True,
    ) -> None:
        """Store a schedule, or change the one of that name. The queue's workers fire it.

        It takes the arguments of `schedule`, with a name of up to 1,024 bytes. With the same rule
        it keeps its next tick, and with another it waits for that rule's next. A pause stays.

        Raises:
            ConfigurationError: The name, rule, zone or an option is wrong, or code declares a
                schedule of that name.
            InvalidMessageError: The message does not fit the queue's type or limits.
        """
        try:
            definition = _define(self._client, message, cron, every, tz, catch_up, overlap)
            if "expires_at" in definition.envelope.terms:
                raise ValueError("expires= would be one moment for every tick: give a duration")
        except InvalidMessageError:
            raise
        except ValueError as error:
            raise _refusal(self._client, name, error) from None
        self._client.check_size(definition.envelope.payload + definition.envelope.hints)
        self._catalogue().set(name, definition)

    def get(self, name: str) -> ScheduleState | None:
        """The schedule of that name as it is now, or None."""
        return self._catalogue().get(name)

    def list(self) -> Iterator[ScheduleState]:
        """Every schedule, read a page at a time: the declared ones and then the rest, by name."""
        for page in self._catalogue().pages():
            yield from page

    def pause(self, name: str) -> None:
        """Skip its ticks until `resume`, through restarts and deploys.

        Raises:
            UnknownScheduleError: There is no such schedule. So do `resume` and `run`.
        """
        self._catalogue().pause(name, paused=True)

    def resume(self, name: str) -> None:
        """End a pause. The ticks that it skipped are not caught up."""
        self._catalogue().pause(name, paused=False)

    def run(self, name: str) -> str:
        """Enqueue its message now, even if it is paused, and return the id. Its ticks do not move.

        With `overlap=False`, while its last message has not ended, that one's id is returned and
        nothing is enqueued.
        """
        return self._catalogue().run(name).id

    def delete(self, name: str) -> bool:
        """Remove a schedule, and return whether there was one. What it has enqueued still runs.

        Raises:
            ConfigurationError: Code declares it.
        """
        return self._catalogue().delete(name)

    async def aset(
        self,
        name: str,
        message: M | Prepared,
        *,
        cron: str | None = None,
        every: Duration | None = None,
        tz: str = "UTC",
        catch_up: bool = True,
        overlap: bool = True,
    ) -> None:
        """The same as `set`, for async code."""
        await self._client.offload(
            lambda: self.set(
                name, message, cron=cron, every=every, tz=tz, catch_up=catch_up, overlap=overlap
            )
        )

    async def aget(self, name: str) -> ScheduleState | None:
        """The same as `get`, for async code."""
        return await self._client.offload(lambda: self.get(name))

    async def alist(self) -> AsyncIterator[ScheduleState]:
        """The same as `list`, for `async for`."""
        pages = self._catalogue().pages()
        while (page := await self._client.offload(lambda: next(pages, None))) is not None:
            for state in page:
                yield state

    async def apause(self, name: str) -> None:
        """The same as `pause`, for async code."""
        await self._client.offload(lambda: self.pause(name))

    async def aresume(self, name: str) -> None:
        """The same as `resume`, for async code."""
        await self._client.offload(lambda: self.resume(name))

    async def arun(self, name: str) -> str:
        """The same as `run`, for async code."""
        if stand_in.current:
            return (await stand_in.current.schedules(self._client).arun(name, self._own())).id
        return await self._client.offload(lambda: self.run(name))

    async def adelete(self, name: str) -> bool:
        """The same as `delete`, for async code."""
        return await self._client.offload(lambda: self.delete(name))

    def _catalogue(self) -> Catalogue:
        checkpoint()
        client = self._client
        store: Store
        if stand_in.current:
            store = stand_in.current.schedules(client)
        else:
            store = RedisStore(client.producer.address, client.producer.keys)
        return Catalogue(client.key, store, self._own())

    def _own(self) -> dict[str, Definition]:
        own = declared.schedules([self._client.key])
        return {s.name: s.definition for s in own if s.queue.identity == self._client.identity}


def declare_schedule(client: Client[Any], name: object, message: object, *terms: Any) -> None:
    """`terms` are the further arguments of `schedule`, in their order."""
    try:
        if place := misuse.wrong_place(client.identity):
            raise ValueError(
                f"schedule() is for the import of the app, and {place} it would never fire: "
                "call schedules.set(), which takes the same arguments"
            )
        if not (isinstance(name, str) and name):
            raise ValueError("its name must be text such as 'nightly'")
        definition = _define(client, message, *terms)
        declared.add_schedule(declared.Schedule(Client(client.spec), plain(name), *definition))
    except ValueError as error:
        raise _refusal(client, name, error) from None


def _define(
    client: Client[Any],
    message: object,
    cron: str | None,
    every: Duration | None,
    tz: str,
    catch_up: bool,
    overlap: bool,
) -> Definition:
    rule, envelope = to_rule(cron, every, tz), _envelope_of(client, message)
    task = task_named_in(envelope.payload) if isinstance(client.spec.codec, TaskCodec) else None
    return Definition(envelope, rule, bool(catch_up), bool(overlap), task)


def _envelope_of(client: Client[Any], message: object) -> Envelope:
    if not isinstance(message, Prepared):
        return NO_METADATA.around(*client.spec.codec.encode_apart(message))
    queue, envelope = parts_of(message)
    if client_of(queue).identity != client.identity:
        raise ValueError(f"the message is prepared for {queue.key!r}: schedule it there")
    if "at" in envelope.terms:
        raise ValueError("at= would be the same moment for every tick: use delay=")
    if chosen_id(envelope):
        raise ValueError("id= would be the same for every tick: use dedup= to skip some")
    return envelope


def _refusal(client: Client[Any], name: object, error: ValueError) -> ConfigurationError:
    return ConfigurationError(f"schedule {name!r:.80} of queue {client.key!r}: {error}")
