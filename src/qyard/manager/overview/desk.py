"""The parts of the overview, and the path by which each is reached."""

from functools import partial

from qyard.manager.catalog import Caller, Catalog
from qyard.manager.doors.routes import Handler, taking_json
from qyard.manager.engine import Engine
from qyard.manager.overview import schemas
from qyard.manager.overview.attempts import attempts
from qyard.manager.overview.changes import Changes
from qyard.manager.overview.histograms import histograms
from qyard.manager.overview.history import History
from qyard.manager.overview.node_map import NodeMaps
from qyard.manager.overview.outlines import Outlines
from qyard.manager.overview.summaries import Summarising
from qyard.manager.workflows.node_names import NodeNames
from qyard.model.records import Record


class Overview:
    def __init__(self, engine: Engine, catalog: Catalog, names: NodeNames) -> None:
        self.history, self._changes = History(engine), Changes()
        self._summarising, maps = Summarising(engine, catalog), NodeMaps(engine)
        self.routes: dict[str, Handler[Caller]] = {
            "/v1/changes": taking_json(schemas.ChangesQuery, self._changes.wait),
            "/v1/history": taking_json(schemas.HistoryQuery, self.history.tell),
            "/v1/summaries": taking_json(schemas.SummariesQuery, self._summarising.tell),
            "/v1/histograms": taking_json(schemas.OneId, partial(histograms, catalog)),
            "/v1/attempts": taking_json(schemas.OneId, partial(attempts, catalog)),
            "/v1/outline": taking_json(schemas.OutlineQuery, Outlines(engine, names).tell),
            "/v1/node_map": taking_json(schemas.MapQuery, maps.map),
            "/v1/node": taking_json(schemas.OneName, maps.detail),
        }
        engine.on_commit = self._note

    def _note(self, records: list[Record]) -> None:
        self._summarising.note(records)
        self._changes.note()
