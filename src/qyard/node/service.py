"""qd's shell: it feeds the node's core with messages, signals and time, and does what it says."""

import asyncio
import contextlib
import logging
import os
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from random import Random

import uvloop

from qyard.classad import parse_ad
from qyard.host import daemon, layout
from qyard.host.clock import boot_ms
from qyard.host.pacer import Pacer, crash_on_internal_errors, until_abolished
from qyard.host.state_dir import Post
from qyard.model import messages, orders
from qyard.model.attempts import Result
from qyard.model.errors import InputError, RefusedError
from qyard.node.agent_link import AgentLink
from qyard.node.carrier import Arrival, Carrier, Refused
from qyard.node.command import Command
from qyard.node.freight import Freight
from qyard.node.identity import Identity
from qyard.node.outputs import Outputs
from qyard.node.settings import NodeSettings
from qyard.node.survey import Survey
from qyard.node.workload import Workload
from qyard.spool.cache import Cache
from qyard.volunteering import node as core
from qyard.wire.addresses import format_address
from qyard.wire.tokens import read_token

# How long a leaving node waits for a silent manager. Its results then wait on disk.
LEAVE_PATIENCE_MS = 5_000

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class NodeOptions:
    token_path: str
    directory: str
    name: str | None
    read_settings: Callable[[], NodeSettings]
    settings_directory: str  # Where relative paths in the settings begin.
    pool_directory: str | None = None  # Of a personal pool.


def serve(options: NodeOptions) -> None:
    daemon.begin("qd")
    try:
        uvloop.run(_Service(options).run())
    finally:
        Command.end_all()


class _Service:
    def __init__(self, options: NodeOptions) -> None:
        self._options = options
        self._settings = options.read_settings()
        self._token = read_token(options.token_path, "node")
        self._post = Post(options.directory, "qd")
        self._post.occupy()
        self._identity = Identity(options.directory, options.name)
        self._uploads: set[asyncio.Task[None]] = set()
        self._terms: orders.Terms | None = None
        self._leaving = False
        self._give_up_at_ms = orders.FOREVER_MS
        self._failure: RefusedError | None = None

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(crash_on_internal_errors)
        signals: asyncio.Queue[int] = asyncio.Queue()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGHUP):
            loop.add_signal_handler(number, signals.put_nowait, number)
        self._agent = AgentLink(self._options.directory)
        inventory = await self._agent.attach()
        self._left = asyncio.Event()
        self._carrier = Carrier(self._token, self._identity, self._arrive)
        pool = self._options.pool_directory
        own_output = os.path.join(self._options.directory, layout.OUTPUT)
        pool_output = os.path.join(pool, layout.OUTPUT) if pool else None
        self._outputs = Outputs(own_output, pool_output, self._carrier.send)
        cache = Cache(self._cache_directory(), self._settings.cache_bytes)
        self._freight = Freight(self._post, cache, self._carrier, self._note_progress)
        self._workload = Workload(self._agent.pid(), inventory.waiting | inventory.running)
        self._survey = Survey(self._workload, self._options.settings_directory)
        self._survey.begin(self._settings, self._scratch_prefix())
        await self._survey.first_look()
        profile, readings = self._describe()
        self._core = core.Node(profile, inventory, Random(), readings)
        self._workload.claims, self._survey.on_change = self._core.claims, self._refresh
        self._outputs.keep_only(self._core.phases)
        self._pacer = Pacer(self._tick)
        self._agent.listen(self._step)
        self._pacer.soon()

        abolished = loop.create_task(until_abolished(self._post))
        abolished.add_done_callback(lambda _: self._left.set())
        waits = (self._obey(signals), self._left.wait(), self._agent.connection.closed.wait())
        await asyncio.wait(map(loop.create_task, waits), return_when=asyncio.FIRST_COMPLETED)
        if not self._left.is_set():
            self._failure = RefusedError("qe has ended", fix="start qd again; it will clean up")
        self._survey.end()
        await self._agent.dismiss()
        self._post.vacate()
        if self._failure:
            raise self._failure
        log.info("stopped")

    async def _obey(self, signals: asyncio.Queue[int]) -> None:
        while True:
            number = await signals.get()
            if number == signal.SIGHUP:
                self._reload()
            else:
                self._leave(now=number != signal.SIGUSR1)

    def _leave(self, *, now: bool) -> None:
        log.info("leaving: %s", "ending the running jobs" if now else "waiting for running jobs")
        self._leaving = True
        self._step(core.Leave(now))

    def _reload(self) -> None:
        try:
            self._settings = self._options.read_settings()
        except InputError as error:
            log.error("kept the old settings: %s", error)
            return
        self._survey.begin(self._settings, self._scratch_prefix())
        self._freight.cache.resize(self._settings.cache_bytes)
        self._refresh()
        log.info("reloaded the settings")

    def _scratch_prefix(self) -> str:
        """It has the node's own mark, since several may share a directory."""
        directory = self._place_of(self._settings.scratch, "scratch")
        return os.path.join(directory, f"qyard-{self._identity.fingerprint}-")

    def _place_of(self, setting: str | None, default: str) -> str:
        if not setting:
            return os.path.abspath(os.path.join(self._options.directory, default))
        given = os.path.expanduser(os.path.expandvars(setting))
        return os.path.abspath(os.path.join(self._options.settings_directory, given))

    def _cache_directory(self) -> str:
        """One of its own, since all that is in it may be evicted."""
        place = self._place_of(self._settings.cache, "cache")
        return os.path.join(place, f"qyard-cache-{self._identity.fingerprint}")

    def _note_progress(self) -> None:
        self._give_up_at_ms = orders.FOREVER_MS  # An upload is getting somewhere.

    def _refresh(self) -> None:
        profile, readings = self._describe()
        self._step(core.Reconfigured(profile))
        self._step(core.Measured(readings))

    def _describe(self) -> tuple[messages.Profile, str]:
        """Tells qe the terms, and returns the profile and the readings for the core."""
        name, settings = self._identity.name, self._settings
        profile, readings = self._survey.describe(name)
        terms = orders.Terms(
            profile.resources,
            name,
            settings.kill_grace_s,
            settings.max_output_bytes,
            relay=tuple(self._carrier.token.addresses),
            warning_signal=settings.warning_signal_number,
            scratch_prefix=os.fsencode(self._scratch_prefix()),
            guards_gpus=self._survey.gpus.needs_guard,
            domain=_domain_in(profile.ad),
        )
        if terms != self._terms:
            self._terms = terms
            self._agent.send(terms)
        return profile, readings

    def _arrive(self, arrival: Arrival) -> None:
        match arrival:
            case messages.OutputStored() | messages.TailRequest():
                self._note_progress()
                self._outputs.answer(arrival)
            case Refused(reason):
                self._refused(reason)
            case messages.Dial() | messages.Signed() | messages.SiteFile():
                pass
            case _:
                if isinstance(arrival, messages.Renewal) and not self._core.link.answered:
                    self._identity.remember()
                    self._post.announce_ready()
                self._step(arrival)

    def _refused(self, reason: str) -> None:
        name = self._identity.name
        if reason != messages.NAME_TAKEN:
            fix = "ask the pool's admin for a new token"
        elif self._identity.rename():
            self._refresh()
            return
        else:
            fix = f"choose another --name; or, if that node is gone for good: qm forget DIR {name}"
        self._failure = RefusedError(f"the manager refuses {name}: {reason}", fix=fix)
        self._left.set()

    def _tick(self) -> int:
        now_ms = boot_ms()
        self._step(core.Ticked(time.time()))
        if self._leaving and not self._core.busy:
            self._give_up_at_ms = min(self._give_up_at_ms, now_ms + LEAVE_PATIENCE_MS)
            if now_ms >= self._give_up_at_ms:
                self._left.set()
        return min(self._core.wake_at_ms(), self._give_up_at_ms)

    def _step(self, event: core.Event) -> None:
        for effect in self._core.step(event, boot_ms()):
            match effect:
                case orders.Forget(serials):
                    self._agent.send(effect)
                    self._outputs.forget(serials)
                case orders.Start():
                    self._agent.send(effect)
                    self._workload.has_news = True
                case core.Register(tries):
                    self._register(tries)
                case core.Upload(result):
                    self._uploads.add(task := asyncio.create_task(self._upload(result)))
                    task.add_done_callback(self._uploads.discard)
                case core.Left():
                    self._left.set()
                case _ if isinstance(effect, orders.Order):
                    self._agent.send(effect)
                case _:
                    self._carrier.send(effect)
        self._pacer.soon()

    async def _upload(self, result: Result) -> None:
        try:
            await self._outputs.upload(result)
        except OSError as error:
            log.error("cannot read a job's output: %s", error)
        self._step(core.Uploaded(await self._freight.hand_in(result) if result.parcel else result))

    def _register(self, tries: int) -> None:
        # A personal pool's manager may have come back on another port, and said so in the token.
        with contextlib.suppress(InputError):
            if os.path.isfile(path := self._options.token_path):
                old, self._carrier.token = self._carrier.token, read_token(path, "node")
                if old.addresses != self._carrier.token.addresses:
                    asyncio.get_running_loop().call_soon(self._refresh)
        if tries > 4 and tries.bit_count() == 1:
            log.warning("no answer from %s; still trying", format_address(self._carrier.address))
        self._carrier.register(tries)


@lru_cache(maxsize=1)
def _domain_in(ad: str) -> str:
    return str(parse_ad(ad).get("FileSystemDomain"))
