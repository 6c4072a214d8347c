"""The routes by which an admin acts on nodes, and by which anyone sees the pool's shares."""

from collections.abc import Callable

from qyard.manager.catalog import Caller
from qyard.manager.engine import Engine
from qyard.manager.queue.listings import Json, is_silent
from qyard.manager.requests import Drain, NodeName, Nothing
from qyard.model.errors import RefusedError, suggestion
from qyard.scheduling.manager import Drained, Forgotten
from qyard.scheduling.node_view import NodeView
from qyard.scheduling.quotas import POOL


class Administering:
    def __init__(self, engine: Engine) -> None:
        self.on_forget: Callable[[str], None] = lambda name: None
        self._engine, self._core = engine, engine.core

    async def forget(self, request: NodeName, caller: Caller) -> Json:
        node = self._node(request.name)
        is_lost = request.lost and node.is_site
        if (node.attempts and not is_lost) or not is_silent(node, self._engine):
            fix = "stop it, or wait until its lease has run out"
            if node.is_site and is_silent(node, self._engine):
                fix = "if you know that they have stopped, --lost runs them elsewhere"
            raise RefusedError(f"{node.name} may still be running jobs", fix=fix)
        self._engine.step(Forgotten(node.name, is_lost))
        self.on_forget(node.name)
        await self._engine.journal.durable()
        return {}

    async def drain(self, request: Drain, caller: Caller) -> Json:
        nodes = [self._node(name) for name in dict.fromkeys(request.names)]
        for node in nodes:
            self._engine.step(Drained(node.name, request.drained, request.now))
        running = sum(len(node.occupants()) for node in nodes)
        await self._engine.journal.durable()
        return {"running": running}

    async def shares(self, request: Nothing, caller: Caller) -> Json:
        core = self._core
        waiting = dict.fromkeys(core.accounts.by_owner.values(), 0)
        for line in core.backlog.lines:
            waiting[line.account] += sum(len(o.waiting) for f in line.files.values() for o in f)
        users = [
            {
                "user": account.owner,
                "group": account.group_name,
                "weight": account.weight,
                "usage_cpu_s": round(account.usage() / 1000, 3),
                "running": account.open_attempts,
                "waiting": waiting[account],
            }
            for account in sorted(waiting, key=lambda account: account.standing())
        ]
        drawn = [quota for quota in core.quotas.all.values() if quota.holder == POOL and quota.used]
        used = {q.what: q.used / q.unit if q.used % q.unit else q.used // q.unit for q in drawn}
        resources = [
            {"name": name, "limit": core.rules.limit_of(name), "used": used.get(name, 0)}
            for name in core.rules.resources | used
        ]
        return {"users": users, "resources": resources}

    def _node(self, name: str) -> NodeView:
        nodes = self._core.roster.nodes
        if name not in nodes:
            raise RefusedError(f"no node is called {name[:200]}", fix=suggestion(name, nodes))
        return nodes[name]
