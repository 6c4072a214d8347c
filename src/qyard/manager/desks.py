"""The parts of qm that answer requests, and the path by which each is reached."""

import asyncio
from collections.abc import Coroutine
from functools import partial

from aiohttp import web

from qyard.host import layout
from qyard.manager import requests
from qyard.manager.care.retention import Retention
from qyard.manager.catalog import Caller, Catalog
from qyard.manager.directory import PoolDirectory
from qyard.manager.doors.access import Access
from qyard.manager.doors.credentials import Credentials
from qyard.manager.doors.logins import Logins
from qyard.manager.doors.relay import Relay
from qyard.manager.doors.routes import Routes, decode, read, reply, taking_json
from qyard.manager.engine import Engine
from qyard.manager.files.collector import Collector
from qyard.manager.files.deliveries import Deliveries
from qyard.manager.files.event_logs import EventLogs
from qyard.manager.files.intake import Intake
from qyard.manager.files.node_files import NodeFiles
from qyard.manager.files.spool import Spool
from qyard.manager.files.undelivered import Undelivered
from qyard.manager.gazetteer.service import Gazetteer
from qyard.manager.monitoring.health import health
from qyard.manager.monitoring.metrics import Metrics
from qyard.manager.overview.desk import Overview
from qyard.manager.pilots import stories as pilot_stories
from qyard.manager.pilots.bundle import Bundle
from qyard.manager.pilots.desk import PilotDesk
from qyard.manager.pilots.yard import PilotYard
from qyard.manager.queue.administering import Administering
from qyard.manager.queue.appraising import Appraising
from qyard.manager.queue.commands import Commands
from qyard.manager.queue.explaining import Explaining
from qyard.manager.queue.failures import failures
from qyard.manager.queue.holds import holds
from qyard.manager.queue.listings import Json, Listings
from qyard.manager.queue.outputs import Outputs
from qyard.manager.queue.site_questions import SiteQuestions
from qyard.manager.queue.visiting import Exec, Visiting
from qyard.manager.queue.waiting import Waiting
from qyard.manager.sessions.gateway import Gateway
from qyard.manager.settings import ManagerSettings
from qyard.manager.site.lobby import Lobby
from qyard.manager.site.upstream import Upstream
from qyard.manager.store import Store
from qyard.manager.usage.ledger import Ledger
from qyard.manager.usage.reporting import Reporting, UsageQuery
from qyard.manager.workflows.conductor import Conductor
from qyard.manager.workflows.intake import decode_workflow
from qyard.manager.workflows.node_listings import NodeListings
from qyard.manager.workflows.node_names import NodeNames
from qyard.manager.workflows.node_stories import NodeStories
from qyard.manager.workflows.node_waits import NodeWaits
from qyard.manager.workflows.steering import Steering
from qyard.manager.workflows.steps import Steps
from qyard.model.appraisals import Inquiry
from qyard.model.limits import MAX_BODY_BYTES
from qyard.model.pilots import ErrandAsked, Removal, Source, SourcesAsked
from qyard.model.records import DeliveryRecord, StatesRecord
from qyard.model.steps import StepsAsked
from qyard.model.validation import decode_submission

CHECK_IN_THREAD_BYTES = 32 << 10


class Desks:
    def __init__(
        self,
        directory: PoolDirectory,
        credentials: Credentials,
        access: Access,
        logins: Logins,
        engine: Engine,
        reader: Store,
        gateway: Gateway,
        relay: Relay,
        upstream: Upstream,
    ) -> None:
        self._engine, self._access, self._gateway, self._relay = engine, access, gateway, relay
        self._catalog = catalog = Catalog(engine, reader)
        settings = directory.settings()
        self._spool = spool = Spool(directory.file(layout.SPOOL), settings)
        self._undelivered = undelivered = Undelivered(engine, reader.undelivered())
        self._intake = intake = Intake(engine, spool)
        self._conductor = conductor = Conductor(engine, catalog, undelivered, reader)
        self._steps = steps = Steps(engine, conductor, reader.mark())
        self._names = NodeNames(catalog, conductor)
        steering = Steering(engine, catalog, conductor, self._names, steps)
        self._commands = Commands(engine, catalog, intake, steps, steering, reader.last_cluster())
        self._outputs = Outputs(directory.file(layout.OUTPUT), engine, catalog, gateway)
        self._explaining = Explaining(engine, catalog, spool, undelivered, SiteQuestions(gateway))
        self.upstream, self.pilots = upstream, PilotYard(engine, credentials, reader.pilots())
        self.collector = Collector(catalog, spool)
        self.retention = Retention(directory.path, engine.journal, catalog, self._commands, spool)
        self.gazetteer = Gazetteer(directory, engine, gateway, upstream)
        self.overview = Overview(engine, catalog, self._names)
        self.routes = Routes(access, gateway, undelivered, engine.journal)
        self.configure(settings)

        engine.on_record = self._hear
        upstream.lobby = Lobby(
            upstream, catalog, spool, self._commands, self._outputs, self._explaining
        )
        self._open_logins(logins)
        self._open_pilots(directory, credentials)
        self._open_commands(directory)
        self._open_questions()
        self._open_files(reader)
        self._open_administration(directory)

    def _open_logins(self, logins: Logins) -> None:
        routes = self.routes
        self._access.on_review.append(self._gateway.expel_revoked)
        routes.for_anyone["/v1/login"] = logins.login
        routes.for_users |= {
            "/v1/whoami": taking_json(requests.Nothing, _whoami),
            "/v1/logout": taking_json(requests.Nothing, logins.logout),
            "/v1/routes": taking_json(requests.Nothing, routes.describe),
            "/v1/openapi.json": partial(_openapi, routes),
        }
        routes.for_admins["/v1/review"] = taking_json(requests.Nothing, self._review)

    def _open_pilots(self, directory: PoolDirectory, credentials: Credentials) -> None:
        yard, engine, access = self.pilots, self._engine, self._access
        desk = PilotDesk(yard, engine, access, credentials, directory, self._undelivered)
        bundle = Bundle(directory.file("bundle.zip"), credentials, access)
        self._explaining.about_pilots = partial(pilot_stories.notes, yard, engine.core)
        self._commands.awaits_pilots = partial(pilot_stories.could_run, yard, engine.core)
        self.routes.for_anyone |= {"/pilot/about": bundle.about, "/pilot/bundle": bundle.content}
        self.routes.for_users |= {
            "/v1/pilots": taking_json(requests.Nothing, desk.listing),
            "/v1/add_pilots": taking_json(Source, desk.add),
            "/v1/remove_pilots": taking_json(Removal, desk.remove),
            "/v1/pilot_sources": taking_json(SourcesAsked, desk.sources),
            "/v1/pilot_errand": taking_json(ErrandAsked, desk.errand),
        }

    def _open_commands(self, directory: PoolDirectory) -> None:
        engine, catalog, commands = self._engine, self._catalog, self._commands
        terms = (commands.allowances, commands.awaits_pilots, directory.fingerprint())
        appraising = Appraising(engine, self._gateway, catalog, *terms)
        visiting = Visiting(engine, catalog, self._gateway, self._relay)
        for end in (commands.end_revoked_streams, visiting.end_revoked):
            self._access.on_review.append(partial(end, self._access))
        self.routes.for_users |= {
            "/v1/terms": taking_json(requests.Terms, self._intake.terms),
            "/v1/appraise": taking_json(Inquiry, appraising.appraise),
            "/v1/submit": self._submit,
            "/v1/submit_workflow": self._submit_workflow,
            "/v1/steps": taking_json(StepsAsked, self._steps.poll),
            "/v1/act": taking_json(requests.Command, commands.act),
            "/v1/exec": taking_json(Exec, visiting.exec),
        }

    def _open_questions(self) -> None:
        engine, catalog, names = self._engine, self._catalog, self._names
        conductor, undelivered = self._conductor, self._undelivered
        listings, node_listings = Listings(engine, catalog), NodeListings(engine, catalog, names)
        node_waits = NodeWaits(conductor, names, undelivered)
        waiting = Waiting(engine, catalog, self._relay, undelivered, node_waits)
        stories = NodeStories(catalog, names, undelivered, self._explaining)
        find_holds = partial(holds, catalog, conductor, undelivered)
        self.routes.for_users |= {
            "/v1/jobs": taking_json(requests.Query, listings.jobs),
            "/v1/submissions": taking_json(requests.Query, listings.submissions),
            "/v1/workflow_nodes": taking_json(requests.NodesQuery, node_listings.nodes),
            "/v1/graph": taking_json(requests.GraphQuery, node_listings.graph),
            "/v1/nodes": taking_json(requests.NodeQuery, listings.nodes),
            "/v1/sites": self.gazetteer.list,
            "/v1/wait": taking_json(requests.Wait, waiting.wait),
            "/v1/harvest": taking_json(requests.Harvest, waiting.harvest),
            "/v1/announced": taking_json(requests.Announcement, waiting.announced),
            "/v1/why": taking_json(requests.JobIds, stories.why),
            "/v1/failures": taking_json(requests.JobIds, partial(failures, catalog)),
            "/v1/holds": taking_json(requests.JobIds, find_holds),
        }

    def _open_files(self, reader: Store) -> None:
        engine, catalog, routes = self._engine, self._catalog, self.routes
        deliveries = Deliveries(engine, catalog, self._spool, self._undelivered)
        logs, files = EventLogs(engine, catalog, self._undelivered, reader), NodeFiles(self._spool)
        engine.on_event = logs.hear
        routes.for_users |= {
            "/v1/upload": routes.taking_pack(requests.Upload, self._intake.upload),
            "/v1/output": self._output,
            "/v1/short_outputs": taking_json(requests.ShortOutputs, self._outputs.read_short),
            "/v1/deliveries": taking_json(requests.Poll, deliveries.poll),
            "/v1/outputs": taking_json(requests.Query, deliveries.outputs),
            "/v1/download": routes.giving_pack(requests.Download, deliveries.download),
            "/v1/delivered": taking_json(requests.Receipts, deliveries.sign),
            "/v1/events": taking_json(requests.Poll, logs.poll),
            "/v1/writing": taking_json(requests.Beginnings, logs.begin),
            "/v1/written": taking_json(requests.PageReceipts, logs.sign),
        }
        routes.for_nodes |= {
            "/node/download": routes.giving_pack(requests.NodePack, files.download),
            "/node/inspect": taking_json(requests.NodeSuspicion, files.inspect),
            "/node/upload": routes.taking_pack(requests.NodePack, files.upload),
            "/node/parcel": taking_json(requests.NodeParcel, files.parcel),
        }

    def _open_administration(self, directory: PoolDirectory) -> None:
        engine, routes = self._engine, self.routes
        admin = Administering(engine)
        admin.on_forget = self.gazetteer.withdraw
        routes.for_anyone["/v1/health"] = partial(health, engine.journal)
        routes.for_users |= {
            **self.overview.routes,
            "/v1/shares": taking_json(requests.Nothing, admin.shares),
            "/v1/metrics": Metrics(engine, Ledger(engine), self.pilots, directory.path).tell,
            "/v1/usage": taking_json(UsageQuery, Reporting(engine, self._catalog).tell),
        }
        routes.for_admins |= {
            "/v1/drain": taking_json(requests.Drain, admin.drain),
            "/v1/forget": taking_json(requests.NodeName, admin.forget),
        }

    def chores(self) -> list[Coroutine[None, None, None]]:
        """What goes on for as long as qm serves."""
        parts = (self.collector, self.retention, self.gazetteer, self.pilots, self.overview.history)
        return [part.run() for part in parts]

    def configure(self, settings: ManagerSettings) -> None:
        self._intake.sandbox_by_default = settings.sandbox
        self._spool.configure(settings)
        self.retention.configure(settings.retention)
        self.gazetteer.configure(settings)
        self._access.configure(settings)
        self._commands.allowances.configure(settings.limits_of)

    async def _review(self, request: requests.Nothing, caller: Caller) -> Json:
        await asyncio.shield(self._access.review(sparing=caller))
        return {}

    def _hear(self, record: DeliveryRecord | StatesRecord) -> None:
        self._undelivered.hear(record)
        self.collector.reconsider(record.cluster)

    async def _submit(self, request: web.BaseRequest, caller: Caller) -> web.Response:
        body = await read(request, MAX_BODY_BYTES)
        if len(body) > CHECK_IN_THREAD_BYTES:
            submission = await asyncio.to_thread(decode_submission, body)
        else:
            submission = decode_submission(body)
        return reply(await self._commands.submit(submission, caller, len(body)))

    async def _submit_workflow(self, request: web.BaseRequest, caller: Caller) -> web.Response:
        body = await read(request, MAX_BODY_BYTES)
        submission, flow = await asyncio.to_thread(decode_workflow, body)
        return reply(await self._commands.submit(submission, caller, len(body), flow))

    async def _output(self, request: web.BaseRequest, caller: Caller) -> web.Response:
        piece = await self._outputs.read(await decode(request, requests.OutputQuery), caller)
        headers = {
            "Qyard-Attempt": str(piece.attempt),
            "Qyard-Latest": str(piece.latest),
            "Qyard-Status": piece.status,
        }
        return web.Response(
            body=piece.data, headers=headers, content_type="application/octet-stream"
        )


async def _whoami(request: requests.Nothing, caller: Caller) -> Json:
    return {"user": caller.name, "admin": caller.is_admin}


async def _openapi(routes: Routes, request: web.BaseRequest, caller: Caller) -> web.Response:
    from qyard.manager.openapi.document import document  # Most managers are never asked.

    body = await asyncio.to_thread(document, tuple(routes.callers().items()))
    return web.Response(body=body, content_type="application/json")
