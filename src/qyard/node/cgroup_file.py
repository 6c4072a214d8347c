"""The site's cgroup configuration as this node sees it: from its own file, or from the pool's."""

import logging

import msgspec

from qyard.host.files import read_if_present, write_durably
from qyard.model.errors import InputError
from qyard.model.messages import SiteFile

_POOLS = "the pool's cgroup file"

log = logging.getLogger(__name__)


class CgroupFile:
    def __init__(self, own_path: str | None, copy_path: str) -> None:
        """`copy_path` keeps the pool's file, so that a restart never goes without."""
        self.settings = ""  # For qe.
        self.attributes: dict[str, object] = {}
        self.fences_gpus = True
        self.problem = ""
        self._own_path, self._copy_path = own_path, copy_path
        self._own: str | None = None
        self._pools = SiteFile("")
        self._machine: tuple[str, str | None] = "", None

    @property
    def digest(self) -> str | None:
        return None if self._own_path else self._pools.digest

    def read_own(self) -> None:
        """Raises InputError, and then nothing has changed."""
        if self._own_path:
            from qyard.cgroups.reading import read_config
            from qyard.formats.site_file import read_site_file

            read_config(text := read_site_file(self._own_path), self._own_path)
            self._own = text

    def recall_pools(self) -> None:
        self._pools = SiteFile((read_if_present(self._copy_path) or b"").decode(errors="replace"))

    def take(self, file: SiteFile) -> bool:
        """Returns whether it is news."""
        if self._own_path or file == self._pools:
            return False
        self._pools = file
        try:
            write_durably(self._copy_path, file.text.encode())
        except OSError as error:
            log.warning("cannot keep a copy of %s: %s", _POOLS, error.strerror)
        self.resolve(*self._machine)
        return True

    def resolve(self, host: str, vntype: str | None) -> None:
        self._machine, self.problem = (host, vntype), ""
        self.settings, self.fences_gpus, shows_vntype = "", True, True
        if text := self._own or self._pools.text:
            from qyard.cgroups import patterns, reading, resolving

            try:
                config = reading.read_config(text, self._own_path or _POOLS)
            except InputError as error:  # A later version's, which qm has let through.
                self.problem = str(error).splitlines()[0]
                return
            found = resolving.resolve(config, patterns.Machine(host, vntype))
            for warning in found.warnings:
                log.warning("%s", warning)
            self.settings = msgspec.json.encode(found.settings).decode()
            self.fences_gpus = found.settings.discover_gpus
            shows_vntype = found.settings.propagate_vntype_to_server
        self.attributes = {"vntype": vntype} if vntype and shows_vntype else {}
