"""One connection to NATS. Each project has a work-queue stream for envelopes, and a bucket for what is large.

The server may lose anything that it has acknowledged, even the streams and buckets, so a missing one is made again.
"""

from __future__ import annotations

import asyncio
import base64
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, ClassVar

import nats
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import api, errors
from nats.js.object_store import OBJ_CHUNKS_PRE_TEMPLATE, OBJ_META_PRE_TEMPLATE, ObjectStore

import amq
from amq.layers.bridge import envelope, reasons
from amq.layers.bridge.settings import BridgeSettings

ACK_WAIT = 5.0  # Seconds after which the server delivers an unacked envelope again.
_TIMEOUT = 3.0
_SLOWEST_RATE = 20_000  # Bytes a second that a connection must manage.
_ENVELOPE_BYTES = 256 << 10
_CHUNK_BYTES = 128 << 10
_STREAM_BYTES = 64 << 20  # The server reserves this much for each project.
_BUCKET_BYTES = 4 << 30  # Only for an account that insists on a size.
_LEAST_BYTES = 1 << 20
RETENTION = 7 * 86400.0  # Seconds for which the server keeps envelopes and objects.
_CONSUMER = "bridge"
_GAP = 0.03  # Seconds between the rounds of all links together, once they have used up the burst.
_BURST = 15
_LONGEST_PAUSE = 1.0
_STUCK = 4  # After more fetches than this have brought nothing from a stream that is not empty, it is made anew.
_LEADERLESS = 30.0  # Seconds. Longer than an election takes.
_NO_LEADER, _STREAM_EXISTS, _NOT_CLUSTERED = 10008, 10058, 10074


class ObjectLost(Exception):
    """An object is missing or damaged, and must be stored again."""


class Server:
    # These outlast a connection.
    _failing_since: ClassVar[dict[tuple[str, bool], float]] = {}  # By the stream's name, and whether for writing.
    _tls_first: ClassVar[dict[str, bool]] = {}  # By URL: whether the server last wanted TLS before its greeting.

    def __init__(self, settings: BridgeSettings, url: str) -> None:
        self.url, self._settings = url, settings
        self.closed = asyncio.Event()
        self.caught_up = False  # Whether nothing more waits for us.
        self._client = Client()
        self._js = self._client.jetstream(timeout=_TIMEOUT)
        self._js_for_chunks = self._client.jetstream(timeout=_TIMEOUT + _CHUNK_BYTES / _SLOWEST_RATE)
        self._last_reported_error: Exception | None = None
        self._limits: api.AccountLimits | None = None
        self._pending = 0  # How many more envelopes the server said that it had for us.
        self._empty_fetches = 0
        self._next_publish = 0.0

    @classmethod
    async def connect(cls, settings: BridgeSettings) -> Server:
        """To any one of the servers. Reconnecting is the caller's job, since it has more to redo than the client."""
        choices, failures = settings.access.options(), []
        for options in random.sample(choices, len(choices)):
            url = options["servers"]
            ways = [False]
            if options["tls"] or url.startswith("tls:"):
                ways = [True, False] if cls._tls_first.get(url) else [False, True]
            for tls_first in ways:
                server = cls(settings, url)
                try:
                    await server._open(options | {"tls_handshake_first": tls_first})
                except BaseException as error:
                    await server.close()
                    if not isinstance(error, amq.AmqError):
                        raise
                    failures.append(error)
                    # A server with `handshake_first` says nothing until TLS starts.
                    if not tls_first and reasons.SILENT not in str(error):
                        break
                else:
                    cls._tls_first[url] = tls_first
                    return server
        raise min(failures, key=reasons.vagueness)

    async def _open(self, options: dict[str, Any]) -> None:
        async def failed(error: Exception) -> None:
            self._last_reported_error = error

        async def closed() -> None:
            self.closed.set()

        with self._errors():
            await self._client.connect(
                **options,
                name=f"amq bridge {self._settings.name}",
                error_cb=failed,
                closed_cb=closed,
                allow_reconnect=False,
                max_reconnect_attempts=1,  # 0 would mean no limit.
                reconnect_time_wait=0,
                connect_timeout=int(_TIMEOUT),
                ping_interval=5,
                max_outstanding_pings=3,
            )
            if self._client.max_payload < 1 << 16:
                raise nats.errors.Error("its max_payload is below the 64KB that the bridge needs")
            # How many bytes of rows and messages one envelope can hold.
            self.room = min(_ENVELOPE_BYTES, self._client.max_payload) - envelope.OVERHEAD
            self.caught_up = not await self._prepare_own_stream()
            self._pull = await self._js.pull_subscribe_bind(_CONSUMER, f"AMQ_{self._settings.address}")

    async def close(self) -> None:
        with suppress(Exception):  # The connection is usually broken by now, and whatever broke it has been reported.
            async with asyncio.timeout(1):  # Over a cut network the last bytes would never leave.
                await self._client.close()
        transport: Any = self._client._transport
        if transport:  # The client leaves it open if the handshake has failed.
            transport.close()
        self.closed.set()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        """Turn the client's errors into an AmqError that says what to do."""
        try:
            yield
        except (nats.errors.Error, OSError, ValueError) as error:  # A TimeoutError is an OSError.
            # The client tells only its callback why it cannot connect, or that a subject is forbidden.
            cause: Exception = error
            if self._last_reported_error and isinstance(error, nats.errors.NoServersError | TimeoutError):
                cause = self._last_reported_error
            self._last_reported_error = None
            code = "server_full" if reasons.is_full(cause) else "server_unavailable"
            raise amq.AmqError(f"cannot use {self.url}: {reasons.why(cause, self._limits)}", code) from None

    @asynccontextmanager
    async def _using_stream(self, stream: str, *, writing: bool = False) -> AsyncIterator[None]:
        """As `_errors`. A stream that stays without a leader while JetStream has one is deleted, to be made anew.

        A cluster can be left so when one of its stores is lost. A slow upload times out too, so that does not count.
        """
        with self._errors():
            try:
                yield
            except (TimeoutError, errors.NoStreamResponseError, errors.ServiceUnavailableError) as error:
                may_be_a_slow_upload = writing and isinstance(error, OSError)
                if getattr(error, "err_code", None) in (None, _NO_LEADER) and not may_be_a_slow_upload:
                    with suppress(nats.errors.Error, OSError):  # The first error, raised below, is the one to report.
                        await self._delete_if_leaderless(stream, writing)
                raise
        self._failing_since.pop((stream, writing), None)

    async def _delete_if_leaderless(self, stream: str, writing: bool) -> None:
        since = self._failing_since.pop((stream, writing), time.monotonic())
        await self._js.account_info()  # If JetStream as a whole is down, this raises, and the count starts again.
        if time.monotonic() - since < _LEADERLESS:
            self._failing_since[stream, writing] = since
        else:
            await self._js.delete_stream(stream)

    async def _ask_for_limits(self) -> None:
        """Learn the account's limits. Some logins may not ask for them, and the bridge then works without."""
        with suppress(nats.errors.Error, TimeoutError):
            account = await self._js.account_info()
            tiers = account.tiers or {}  # An operator can set limits for each number of replicas.
            tier = tiers.get(f"R{self._settings.replicas or 3}") or tiers.get("R1")
            self._limits = tier.limits if tier else account.limits

    def _within_limits(self, size: int, share: int) -> int:
        """At most one part in `share` of the account's store, so that other projects find room."""
        if self._limits and self._limits.max_storage > 0:
            size = min(size, max(_LEAST_BYTES, self._limits.max_storage // share))
        if self._limits and self._limits.storage_max_stream_bytes > 0:
            size = min(size, self._limits.storage_max_stream_bytes)
        return size

    async def _create(self, make: Callable[[int, int], Awaitable[object]], size: int) -> None:
        """Make a stream or bucket by `make(replicas, size)`, with less of either if the server cannot give that."""
        replicas = self._settings.replicas or 3
        while True:
            try:
                await make(replicas, size)
                return
            except errors.APIError as error:
                if error.err_code == _STREAM_EXISTS:
                    return
                if error.err_code == _NOT_CLUSTERED and replicas > 1 and not self._settings.replicas:
                    replicas = 1
                elif reasons.is_full(error) and size > _LEAST_BYTES:
                    size = max(_LEAST_BYTES, size // 4)
                else:
                    raise

    async def _stream(self, address: str) -> api.StreamState:
        """A project's stream. Any bridge makes a missing one, so mail can be left for a host that was never online."""
        with suppress(errors.NotFoundError):
            return (await self._js.stream_info(f"AMQ_{address}")).state
        await self._ask_for_limits()
        await self._create(
            lambda replicas, size: self._js.add_stream(
                name=f"AMQ_{address}",
                subjects=[f"amq.{address}.*"],
                retention=api.RetentionPolicy.WORK_QUEUE,
                storage=api.StorageType.FILE,
                discard=api.DiscardPolicy.NEW,
                max_bytes=size,
                max_age=RETENTION,
                num_replicas=replicas,
            ),
            self._within_limits(_STREAM_BYTES, 16),
        )
        return api.StreamState(messages=0, bytes=0, first_seq=1, last_seq=0, consumer_count=0)

    async def _prepare_own_stream(self) -> int:
        """Make our own stream and its consumer, if they are missing. Returns how many envelopes it holds."""
        stream = f"AMQ_{self._settings.address}"
        async with self._using_stream(stream):
            state = await self._stream(self._settings.address)
            if not state.consumer_count:
                policy = api.AckPolicy.EXPLICIT
                await self._js.add_consumer(stream, durable_name=_CONSUMER, ack_policy=policy, ack_wait=ACK_WAIT)
        return state.messages

    async def waiting_for(self, address: str) -> range:
        """The sequence numbers that may still wait in a project's stream."""
        async with self._using_stream(f"AMQ_{address}"):
            state = await self._stream(address)
        return range(state.first_seq, state.last_seq + 1) if state.messages else range(0)

    async def fetch(self, has_unacked: Callable[[], bool]) -> list[Msg]:
        """The next envelopes, or none after a while. `has_unacked` says whether we still work on earlier ones."""
        with self._errors():
            try:
                # The client waits for a batch to fill, so ask for several only when they are known to be there.
                messages = await self._pull.fetch(min(32, self._pending or 1), timeout=_TIMEOUT)
                self._pending, self._empty_fetches = messages[-1].metadata.num_pending, 0
            except (TimeoutError, errors.APIError) as error:
                messages, self._pending = [], 0
                if not isinstance(error, TimeoutError):
                    await asyncio.sleep(0.5)
                if await self._prepare_own_stream() and not has_unacked():
                    self._empty_fetches += 1
                else:
                    self._empty_fetches = 0
            if self._empty_fetches > _STUCK:
                # After a crash a consumer can be ahead of its stream. The senders still have everything.
                await self._js.delete_stream(f"AMQ_{self._settings.address}")
                raise nats.errors.Error("our stream had stopped delivering, so it is being made anew")
        self.caught_up = not self._pending
        return messages

    async def send_unconfirmed(self, sending: Awaitable[None]) -> None:
        """Send an ack or the like, without waiting for the server to confirm it. Losing it only causes a repeat."""
        with self._errors():
            await sending

    def pause(self) -> float:
        """How long a link that has just published should wait. That is 0, unless the links together are busy.

        Waiting lets their mail share envelopes, signatures and syncs, so it costs little more for 20 links than for 2.
        """
        now = time.monotonic()
        self._next_publish = min(now + _LONGEST_PAUSE, max(self._next_publish, now - _BURST * _GAP) + _GAP)
        return max(0, self._next_publish - now)

    async def publish(self, address: str, data: bytes) -> int:
        """Returns its sequence number. There is no Nats-Msg-Id, which would swallow the repeat of a lost envelope."""
        subject, timeout = f"amq.{address}.{self._settings.address}", _TIMEOUT + len(data) / _SLOWEST_RATE
        async with self._using_stream(f"AMQ_{address}", writing=True):
            with suppress(errors.NoStreamResponseError):
                return (await self._js.publish(subject, data, timeout)).seq
            await self._stream(address)
            return (await self._js.publish(subject, data, timeout)).seq

    async def notify(self, address: str, data: bytes) -> None:
        """Publish without waiting, and without making a stream for a stranger."""
        await self.send_unconfirmed(self._client.publish(f"amq.{address}.{self._settings.address}", data))

    def _bucket(self, address: str) -> ObjectStore:
        return ObjectStore(f"amq_{address}", f"OBJ_amq_{address}", self._js_for_chunks)

    async def put(self, address: str, name: str, data: bytes) -> None:
        """Store an object for a project, unless an earlier try has."""
        bucket, chunk = self._bucket(address), min(_CHUNK_BYTES, self.room // 2)  # They come back in base64.
        async with self._using_stream(f"OBJ_amq_{address}"):
            with suppress(errors.NotFoundError, errors.BadObjectMetaError):
                await bucket.get_info(name)
                return
            try:
                await bucket.status()
            except errors.NotFoundError:
                await self._make_bucket(address)
        async with self._using_stream(f"OBJ_amq_{address}", writing=True):
            try:
                await bucket.put(name, data, api.ObjectMeta(options=api.ObjectMetaOptions(max_chunk_size=chunk)))
            except errors.APIError as error:
                if reasons.is_at_its_size(error):
                    problem = f"cannot use {self.url}: {reasons.bucket_is_full(address)}"
                    raise amq.AmqError(problem, "server_full") from None
                if reasons.is_full(error):
                    await self._ask_for_limits()
                raise

    async def _make_bucket(self, address: str) -> None:
        await self._ask_for_limits()
        needs_a_size = self._limits and self._limits.max_bytes_required
        await self._create(
            lambda replicas, size: self._js.create_object_store(
                f"amq_{address}", replicas=replicas, max_bytes=size, ttl=RETENTION, storage=api.StorageType.FILE
            ),
            self._within_limits(_BUCKET_BYTES, 4) if needs_a_size else -1,
        )

    async def get(self, name: str, size: int) -> bytes:
        """One of our own objects, of a known size. Raises ObjectLost.

        Chunks are asked of the stream's leader. `ObjectStore.get` makes a consumer for them, which may land on
        a replica that was wiped, waits for ever if one is lost, and is several times slower.
        """
        address, data, seq = self._settings.address, bytearray(), 0
        with self._errors():
            try:
                if (info := await self._bucket(address).get_info(name)).size != size:
                    raise ObjectLost
                while len(data) < size:
                    subject = OBJ_CHUNKS_PRE_TEMPLATE.format(bucket=f"amq_{address}", obj=info.nuid)
                    chunk = await self._js_for_chunks.get_msg(f"OBJ_amq_{address}", seq + 1, subject, next=True)
                    if not (chunk.data and chunk.seq):
                        raise ObjectLost
                    data += chunk.data
                    seq = chunk.seq
            except (errors.NotFoundError, errors.BadObjectMetaError):
                raise ObjectLost from None
        return bytes(data)

    async def delete(self, address: str, names: Sequence[str]) -> None:
        """Delete objects by purging them. `ObjectStore.delete` must first write, which a full server refuses."""
        bucket = f"amq_{address}"
        with suppress(amq.AmqError), self._errors():  # What cannot be deleted expires by itself.
            for name in names:
                encoded_name = base64.urlsafe_b64encode(name.encode()).decode()
                subjects = [OBJ_META_PRE_TEMPLATE.format(bucket=bucket, obj=encoded_name)]
                with suppress(errors.NotFoundError, errors.BadObjectMetaError):
                    info = await self._bucket(address).get_info(name, show_deleted=True)
                    subjects.append(OBJ_CHUNKS_PRE_TEMPLATE.format(bucket=bucket, obj=info.nuid))
                for subject in subjects:
                    await self._js.purge_stream(f"OBJ_{bucket}", subject=subject)
