"""qd's shell: it feeds the node's core with messages, signals and time, and does what it says."""

import asyncio
import contextlib
import logging
import os
import signal
import time
from random import Random

import uvloop

from qyard.host import daemon, layout
from qyard.host.clock import boot_ms
from qyard.host.files import remove_if_present
from qyard.host.logs import about
from qyard.host.loop import crash_on_internal_errors, until_abolished
from qyard.host.pacer import Pacer
from qyard.host.state_dir import Post
from qyard.model import messages, orders
from qyard.model.attempts import Result
from qyard.model.errors import InputError, RefusedError
from qyard.node import sharing
from qyard.node.agent_link import AgentLink
from qyard.node.cgroup_file import CgroupFile
from qyard.node.command import Command
from qyard.node.depot import Depot
from qyard.node.description import Description
from qyard.node.identity import Identity
from qyard.node.options import NodeOptions, why_unfit
from qyard.node.survey import Survey
from qyard.node.workload import Workload
from qyard.spool.cache import Cache
from qyard.uplink.carrier import Arrival, Carrier, Refused, decode_message
from qyard.uplink.freight import Freight
from qyard.uplink.left_files import LeftFiles
from qyard.uplink.outputs import Outputs
from qyard.volunteering import node as core
from qyard.volunteering.stint import Departure
from qyard.wire.addresses import format_address
from qyard.wire.tokens import read_token

# How long a leaving node waits for a silent manager. Its results then wait on disk.
LEAVE_PATIENCE_MS = 5_000
_DISMISSED = Departure("it was told to, by a signal")

log = logging.getLogger(__name__)


def serve(options: NodeOptions) -> None:
    daemon.begin("qd")
    try:
        uvloop.run(_Service(options).run())
    finally:
        Command.end_all()


class _Service:
    def __init__(self, options: NodeOptions) -> None:
        self._options, self._tenure = options, options.tenure
        if cause := why_unfit(options.directory):
            raise InputError(cause, fix="choose another with --dir, or with QYARD_HOME")
        self._settings = options.read_settings()
        self._token = read_token(options.token_path, "node")
        copy_path = os.path.join(options.writable_directory, layout.SITE_FILE)
        self._cgroups = CgroupFile(options.cgroups_path, copy_path)
        self._cgroups.read_own()
        if options.account:
            sharing.claim_node_directory(options.directory)
        self._post = Post(options.directory, "qd")
        self._post.occupy()
        self._identity = Identity(options.directory, options.writable_directory, options.name)
        self._cache_directory = options.cache_directory(self._settings, self._identity.fingerprint)
        if options.account:
            sharing.share(options, options.account, self._settings, self._identity, self._token)
        else:
            remove_if_present(os.path.join(options.directory, layout.CHARTER))
        self._uploads: set[asyncio.Task[None]] = set()
        self._leaving = False
        self._give_up_at_ms = orders.FOREVER_MS
        self._failure: RefusedError | None = None

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(crash_on_internal_errors)
        signals: asyncio.Queue[int] = asyncio.Queue()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGHUP):
            loop.add_signal_handler(number, signals.put_nowait, number)
        options, is_shared = self._options, bool(self._options.account)
        self._agent = AgentLink(options.directory, launches=not options.waits_for_qe)
        inventory = await self._agent.attach(is_shared=is_shared)
        daemon.lift_open_files()  # Only now, since jobs get the limit that qe was started with.
        self._workload = Workload(self._agent.pid(), inventory.waiting | inventory.running)
        listener = self._post.listen()
        if options.account:
            os.chmod(self._post.socket_path, 0o666)  # The depot asks the kernel who calls.
            sharing.step_down(options.account)
        self._identity.recall(may_rename=bool(self._tenure))  # Its script may be run twice.
        self._cgroups.recall_pools()

        self._left = asyncio.Event()
        self._carrier = Carrier(self._token, self._identity, self._arrive)
        if self._tenure and (first := await self._tenure.reachable(self._token.addresses)):
            self._token.addresses.sort(key=lambda address: address != first)
            self._carrier.has_probed = True
        pool = options.pool_directory
        files = LeftFiles(os.path.join(options.directory, layout.OUTPUT), is_shared=is_shared)
        pool_output = os.path.join(pool, layout.OUTPUT) if pool else None
        self._outputs = Outputs(files, pool_output, self._carrier.send)
        self._cache = Cache(self._cache_directory, self._settings.cache_bytes)
        self._freight = Freight(files, self._carrier, self._note_progress)
        Depot(listener, files, self._cache, self._freight.pool)
        self._survey = Survey(self._workload, options.settings_directory, is_shared=is_shared)
        if self._tenure:
            self._survey.amend = self._tenure.describe
        parts = (self._identity, self._cgroups, self._survey, self._agent.send)
        self._description = Description(options, *parts)
        self._description.configure(self._settings)
        await self._survey.first_look()
        self._description.fence()
        self._description.hear(await self._agent.first_capacity())
        profile, readings = self._description.compose(self._token)
        self._core = core.Node(profile, inventory, Random(), readings)
        self._workload.claims, self._survey.on_change = self._core.claims, self._refresh
        if self._tenure:
            self._core.is_in_doubt = self._tenure.is_in_doubt
        self._outputs.keep_only(self._core.phases)
        self._pacer = Pacer(self._tick)
        self._agent.listen(self._hear_agent)
        self._pacer.soon()

        abolished = loop.create_task(until_abolished(self._post))
        abolished.add_done_callback(lambda _: self._left.set())
        waits = (self._obey(signals), self._left.wait(), self._agent.connection.closed.wait())
        await asyncio.wait(map(loop.create_task, waits), return_when=asyncio.FIRST_COMPLETED)
        if not self._left.is_set():
            self._failure = RefusedError("qe has ended", fix="start qd again; it will clean up")
        self._survey.end()
        await self._agent.dismiss()
        if not is_shared:  # There only root could, and the directory is bound to its host anyway.
            self._post.vacate()
        if self._failure:
            raise self._failure
        log.info("stopped", extra=about("stopped"))

    async def _obey(self, signals: asyncio.Queue[int]) -> None:
        while True:
            number = await signals.get()
            if number == signal.SIGHUP:
                self._reload()
            elif self._tenure and number != signal.SIGUSR1:
                self._end_tenure(_DISMISSED, is_signalled=True)
            else:
                self._leave(now=number != signal.SIGUSR1)

    def _end_tenure(self, departure: Departure, *, is_signalled: bool = False) -> None:
        if self._tenure and self._tenure.end(is_signalled=is_signalled):
            if departure.is_failure:
                places = ", ".join(map(format_address, self._carrier.token.addresses))
                fix = f"see that this node can open TCP connections to one of {places}"
                self._failure = RefusedError(departure.cause, fix=fix)
                self._left.set()
            log.info("the pilot ends: %s", departure.cause)
            self._leave(now=True)

    def _leave(self, *, now: bool) -> None:
        log.info("leaving: %s", "ending the running jobs" if now else "waiting for running jobs")
        self._leaving = True
        self._step(core.Leave(now))

    def _reload(self) -> None:
        try:
            settings = self._options.read_settings()
            self._cgroups.read_own()
        except InputError as error:
            log.error("kept the old settings: %s", error, extra=about("reload_failed"))
            return
        for key in ("cache", *["scratch", "allow_root"] * bool(self._options.account)):
            if getattr(settings, key) != getattr(self._settings, key):
                log.warning("the new %s counts from the next start", key)
        self._settings = settings
        self._description.configure(settings)
        self._cache.resize(settings.cache_bytes)
        self._refresh()
        log.info("reloaded the settings", extra=about("reloaded"))

    def _note_progress(self) -> None:
        self._give_up_at_ms = orders.FOREVER_MS  # An upload is getting somewhere.

    def _refresh(self) -> None:
        self._description.fence()
        if self._description.is_settled:
            profile, readings = self._description.compose(self._carrier.token)
            self._step(core.Reconfigured(profile))
            self._step(core.Measured(readings))

    def _hear_agent(self, notice: orders.FromAgent) -> None:
        match notice:
            case orders.Progress():
                self._step(notice)
            case orders.Capacity():
                self._description.hear(notice)
                self._refresh()
            case orders.Dismissed():
                self._end_tenure(_DISMISSED, is_signalled=True)
            case orders.Uses(uses):
                for start in range(0, len(uses), size := messages.USES_PER_MESSAGE):
                    self._carrier.send(messages.Usage(uses[start : start + size]))

    def _arrive(self, arrival: Arrival) -> None:
        match arrival:
            case messages.OutputStored() | messages.TailRequest():
                self._note_progress()
                self._outputs.answer(arrival)
            case Refused(reason):
                self._refused(reason)
            case messages.Signed():
                self._agent.send(orders.Warrant(arrival))
                if message := decode_message(arrival.body):
                    self._arrive(message)
            case messages.SiteFile():
                if self._cgroups.take(arrival):
                    self._refresh()
            case messages.Visit():
                self._agent.send(arrival)
            case messages.Dial() | messages.Note():
                pass
            case _:
                if isinstance(arrival, messages.Renewal) and not self._core.link.answered:
                    self._identity.remember()
                    self._post.announce_ready()
                if self._tenure and self._tenure.must_describe_before(arrival):
                    self._refresh()
                self._step(arrival)

    def _refused(self, reason: str) -> None:
        name = self._identity.name
        if reason != messages.NAME_TAKEN:
            fix = "" if self._tenure else "ask the pool's admin for a new token"
        elif self._identity.rename():
            self._refresh()
            return
        else:
            fix = f"choose another --name; or, if that node is gone for good: qm forget DIR {name}"
        self._failure = RefusedError(f"the manager refuses {name}: {reason}", fix=fix)
        self._left.set()

    def _tick(self) -> int:
        now_ms, stint_ms = boot_ms(), orders.FOREVER_MS
        if self._tenure and not self._tenure.is_ending:
            if departure := self._tenure.review(self._core):
                self._end_tenure(departure)
            stint_ms = self._tenure.stint.wake_at_ms()
        self._step(core.Ticked(time.time()))
        if self._leaving and not self._core.busy:
            self._give_up_at_ms = min(self._give_up_at_ms, now_ms + LEAVE_PATIENCE_MS)
            if now_ms >= self._give_up_at_ms:
                self._left.set()
        return min(self._core.wake_at_ms(), self._give_up_at_ms, stint_ms)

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
        if self._tenure:
            result = await self._tenure.verdict(result)
        try:
            await self._outputs.upload(result)
        except OSError as error:
            log.error("cannot read a job's output: %s", error)
        self._step(core.Uploaded(await self._freight.hand_in(result) if result.parcel else result))

    def _register(self, tries: int) -> None:
        # A personal pool's manager may have come back on another port, and said so in the token.
        with contextlib.suppress(InputError):
            if not self._tenure and os.path.isfile(path := self._options.token_path):
                old, self._carrier.token = self._carrier.token, read_token(path, "node")
                if old.addresses != self._carrier.token.addresses:
                    asyncio.get_running_loop().call_soon(self._refresh)
        if tries > 4 and tries.bit_count() == 1:
            log.warning(
                "no answer from %s; still trying",
                format_address(self._carrier.address),
                extra=about("no_answer"),
            )
        self._carrier.register(tries)
