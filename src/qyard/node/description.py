"""Keeps qe's terms and cgroups in step with what the node tells the pool about itself."""

import logging
import os
import socket
from collections.abc import Callable
from functools import lru_cache

from msgspec.structs import replace

from qyard.classad import parse_ad
from qyard.host import logs
from qyard.model import orders
from qyard.model.matching import domains_of
from qyard.model.messages import Profile
from qyard.node.cgroup_file import CgroupFile
from qyard.node.identity import Identity
from qyard.node.options import NodeOptions
from qyard.node.settings import NodeSettings
from qyard.node.survey import Survey
from qyard.wire.tokens import Token

log = logging.getLogger(__name__)


class Description:
    def __init__(
        self,
        options: NodeOptions,
        identity: Identity,
        cgroups: CgroupFile,
        survey: Survey,
        tell_agent: Callable[[orders.ToAgent], None],
    ) -> None:
        self.is_settled = False  # qe has answered the last `Fencing`.
        self._options, self._identity, self._cgroups = options, identity, cgroups
        self._survey, self._tell_agent = survey, tell_agent
        self._terms: orders.Terms | None = None
        self._fencing: orders.Fencing | None = None
        self._capacity = orders.Capacity()
        self._scratch_prefix = ""

    def configure(self, settings: NodeSettings) -> None:
        self._settings, options = settings, self._options
        logs.limit(settings.max_log_bytes)
        if not (options.account and self._scratch_prefix):  # qe has it from the charter.
            self._scratch_prefix = options.scratch_prefix(settings, self._identity.fingerprint)
        self._cgroups.resolve(options.name or socket.gethostname(), settings.declared_vntype)
        self._survey.begin(settings, self._scratch_prefix)

    def fence(self) -> None:
        gpus = self._survey.gpus.devices if self._cgroups.fences_gpus else {}
        fencing = orders.Fencing(self._identity.fingerprint, self._cgroups.settings, gpus)
        if fencing != self._fencing:
            self._fencing = fencing
            self.is_settled = False
            self._tell_agent(fencing)

    def hear(self, capacity: orders.Capacity) -> None:
        if capacity.offline != self._capacity.offline:
            log.warning(
                "%s", f"offline: {capacity.offline}" if capacity.offline else "online again"
            )
        self._capacity = capacity
        self.is_settled = True

    def compose(self, token: Token) -> tuple[Profile, str]:
        """Tells qe the terms, and returns the profile and the readings for the core."""
        name, settings, capacity = self._identity.name, self._settings, self._capacity
        is_shared, is_pilot = bool(self._options.account), bool(self._options.tenure)
        facts = {"Name": name, "RunsAsOwner": is_shared, **self._cgroups.attributes}
        profile, readings = self._survey.describe(capacity.attributes | facts, capacity.resources)
        terms = orders.Terms(
            profile.resources,
            name,
            settings.kill_grace_s,
            settings.max_output_bytes,
            relay=tuple(token.addresses),
            has_standby=token.has_standby,
            warning_signal=settings.warning_signal_number,
            scratch_prefix=os.fsencode(self._scratch_prefix),
            guards_gpus=self._survey.gpus.needs_guard,
            domains=_domains_in(profile.ad),
            is_pilot=is_pilot,
        )
        if terms != self._terms:
            self._terms = terms
            self._tell_agent(terms)
        offline, digest = self._cgroups.problem or capacity.offline, self._cgroups.digest
        if is_pilot:  # Its cgroups are the batch system's, whatever the pool's file says.
            profile, digest = replace(profile, is_pilot=True), None
        return replace(profile, offline=offline, is_shared=is_shared, site_file=digest), readings


@lru_cache(maxsize=1)
def _domains_in(ad: str) -> tuple[str, ...]:
    return tuple(map(str, domains_of(parse_ad(ad))))
