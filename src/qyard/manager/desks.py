"""The parts of qm that answer requests, and the path by which each is reached."""

import asyncio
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
        self.upstream = upstream
        settings, catalog = directory.settings(), Catalog(engine, reader)
        self.pilots = yard = PilotYard(engine, credentials, reader.pilots())
        self._spool = spool = Spool(directory.file(layout.SPOOL), settings)
        self._undelivered = undelivered = Undelivered(engine, reader.undelivered())
        self._intake = intake = Intake(engine, spool)
        conductor = Conductor(engine, catalog, undelivered, reader)
        steps = Steps(engine, conductor, reader.mark())
        names = NodeNames(catalog, conductor)
        steering = Steering(engine, catalog, conductor, names, steps)
        self._commands = Commands(engine, catalog, intake, steps, steering, reader.last_cluster())
        self._outputs = Outputs(directory.file(layout.OUTPUT), engine, catalog, gateway)
        self.collector = Collector(catalog, spool)
        self.retention = Retention(directory.path, engine.journal, catalog, self._commands, spool)
        self.gazetteer = Gazetteer(directory, engine, gateway, upstream)
        self._access = access
        access.on_review += [
            gateway.expel_revoked,
            partial(self._commands.end_revoked_streams, access),
        ]
        self.routes = routes = Routes(access, gateway, undelivered, engine.journal)
        self.configure(settings)
        logs = EventLogs(engine, catalog, undelivered, reader)
        engine.on_record, engine.on_event = self._hear, logs.hear

        listings, node_listings = Listings(engine, catalog), NodeListings(engine, catalog, names)
        node_waits = NodeWaits(conductor, names, undelivered)
        waiting = Waiting(engine, catalog, relay, undelivered, node_waits)
        questions = SiteQuestions(gateway)
        explaining = Explaining(engine, catalog, spool, undelivered, questions)
        admin, ledger = Administering(engine), Ledger(engine)
        upstream.lobby = Lobby(upstream, catalog, spool, self._commands, self._outputs, explaining)
        deliveries, files = Deliveries(engine, catalog, spool, undelivered), NodeFiles(spool)
        stories = NodeStories(catalog, names, undelivered, explaining)
        visiting = Visiting(engine, catalog, gateway, relay)
        access.on_review.append(partial(visiting.end_revoked, access))
        admin.on_forget = self.gazetteer.withdraw
        pilots = PilotDesk(yard, engine, access, credentials, directory, undelivered)
        explaining.about_pilots = partial(pilot_stories.notes, yard, engine.core)
        self._commands.awaits_pilots = partial(pilot_stories.could_run, yard, engine.core)
        allowances, awaits_pilots = self._commands.allowances, self._commands.awaits_pilots
        appraising = Appraising(
            engine, gateway, catalog, allowances, awaits_pilots, directory.fingerprint()
        )
        self.overview = Overview(engine, catalog, names)
        routes.for_anyone = {
            "/v1/login": logins.login,
            "/v1/health": partial(health, engine.journal),
        }
        routes.for_users = {
            "/v1/whoami": taking_json(requests.Nothing, _whoami),
            "/v1/logout": taking_json(requests.Nothing, logins.logout),
            "/v1/routes": taking_json(requests.Nothing, routes.describe),
            "/v1/terms": taking_json(requests.Terms, intake.terms),
            "/v1/appraise": taking_json(Inquiry, appraising.appraise),
            "/v1/submit": self._submit,
            "/v1/submit_workflow": self._submit_workflow,
            "/v1/steps": taking_json(StepsAsked, steps.poll),
            "/v1/upload": routes.taking_pack(requests.Upload, intake.upload),
            "/v1/act": taking_json(requests.Command, self._commands.act),
            "/v1/jobs": taking_json(requests.Query, listings.jobs),
            "/v1/submissions": taking_json(requests.Query, listings.submissions),
            "/v1/workflow_nodes": taking_json(requests.NodesQuery, node_listings.nodes),
            "/v1/graph": taking_json(requests.GraphQuery, node_listings.graph),
            "/v1/wait": taking_json(requests.Wait, waiting.wait),
            "/v1/harvest": taking_json(requests.Harvest, waiting.harvest),
            "/v1/exec": taking_json(Exec, visiting.exec),
            "/v1/output": self._output,
            "/v1/short_outputs": taking_json(requests.ShortOutputs, self._outputs.read_short),
            "/v1/deliveries": taking_json(requests.Poll, deliveries.poll),
            "/v1/outputs": taking_json(requests.Query, deliveries.outputs),
            "/v1/download": routes.giving_pack(requests.Download, deliveries.download),
            "/v1/delivered": taking_json(requests.Receipts, deliveries.sign),
            "/v1/events": taking_json(requests.Poll, logs.poll),
            "/v1/writing": taking_json(requests.Beginnings, logs.begin),
            "/v1/written": taking_json(requests.PageReceipts, logs.sign),
            "/v1/announced": taking_json(requests.Announcement, waiting.announced),
            "/v1/nodes": taking_json(requests.NodeQuery, listings.nodes),
            "/v1/sites": self.gazetteer.list,
            "/v1/why": taking_json(requests.JobIds, stories.why),
            "/v1/failures": taking_json(requests.JobIds, partial(failures, catalog)),
            "/v1/holds": taking_json(
                requests.JobIds, partial(holds, catalog, conductor, undelivered)
            ),
            "/v1/pilots": taking_json(requests.Nothing, pilots.listing),
            "/v1/add_pilots": taking_json(Source, pilots.add),
            "/v1/remove_pilots": taking_json(Removal, pilots.remove),
            "/v1/pilot_sources": taking_json(SourcesAsked, pilots.sources),
            "/v1/pilot_errand": taking_json(ErrandAsked, pilots.errand),
            "/v1/shares": taking_json(requests.Nothing, admin.shares),
            **self.overview.routes,
            "/v1/metrics": Metrics(engine, ledger, yard, directory.path).tell,
            "/v1/openapi.json": partial(_openapi, routes),
            "/v1/usage": taking_json(UsageQuery, Reporting(engine, catalog).tell),
        }
        routes.for_admins = {
            "/v1/review": taking_json(requests.Nothing, self._review),
            "/v1/drain": taking_json(requests.Drain, admin.drain),
            "/v1/forget": taking_json(requests.NodeName, admin.forget),
        }
        routes.for_nodes = {
            "/node/download": routes.giving_pack(requests.NodePack, files.download),
            "/node/inspect": taking_json(requests.NodeSuspicion, files.inspect),
            "/node/upload": routes.taking_pack(requests.NodePack, files.upload),
            "/node/parcel": taking_json(requests.NodeParcel, files.parcel),
        }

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
