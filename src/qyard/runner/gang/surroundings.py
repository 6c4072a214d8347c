"""What a member's processes find: names, host files, variables and the launcher."""

import os
import re
from collections.abc import Sequence

import psutil

from qyard.host import steps
from qyard.model.attempts import Member
from qyard.model.errors import InputError
from qyard.model.hostnames import member_names, shares
from qyard.model.spec import JobSpec
from qyard.runner import mpi
from qyard.runner.gang import programs
from qyard.runner.gang.messages import Command, Go
from qyard.runner.launch import Launch
from qyard.wire.addresses import is_loopback

SPARE_COMMANDS, COMMANDS_PER_SLOT = 64, 4
# These describe one member, or one shell, or would steer the Apptainer that runs the command.
_STAY_BEHIND = re.compile(
    rb"QYARD_(NODE|NODE_RANK|CPUS)|CUDA_VISIBLE_DEVICES|(OLD)?PWD|_|SHLVL|(APPTAINER|SINGULARITY).*"
)
_OWN_DIRECTORIES = (steps.VARIABLE.encode(), b"TMPDIR", b"QYARD_SCRATCH")


class Surroundings:
    def __init__(self, directory: bytes, member: Member, go: Go, job: JobSpec) -> None:
        self.directory, self._member, self._go = os.fsdecode(directory), member, go
        self.names = member_names(member.hosts)
        self.name = self.names[member.rank]
        self.cpus = [seat.cpus for seat in go.seats]
        self._machines = [seat.machine for seat in go.seats]
        self.slots = shares(job.script.tasks, len(self.names)) if job.script else self.cpus
        self.most_commands = SPARE_COMMANDS + COMMANDS_PER_SLOT * sum(self.cpus)
        self._launch = Launch([], b"", {})
        self._places: list[bytes] = []

    def dress(self, launch: Launch, sandbox: bytes) -> Launch:
        """`sandbox` is the top of all that the member was brought, if it runs there."""
        directory, inherited = self.directory, launch.environment
        own = self._own_variables()
        defaults = self._for_mpi(own, inherited)
        defaults |= {"MASTER_ADDR": own["QYARD_MASTER_ADDR"], "MASTER_PORT": str(self._go.port)}
        own = mpi.for_this_job_only(own, defaults, inherited)
        if sandbox and not launch.image:
            os.mkdir(f"{directory}/bin")
            for name in programs.MPIRUN_NAMES:
                self._write(f"bin/{name}", programs.MPIRUN, 0o700)
            own["PATH"] = f"{directory}/bin:{os.fsdecode(inherited[b'PATH'])}"
        added = {name.encode(): os.fsencode(value) for name, value in own.items()}
        self._places = [os.fsencode(directory), sandbox]
        self._places += (inherited.get(name, b"") for name in _OWN_DIRECTORIES)
        self._launch = launch._replace(
            environment=inherited | added,
            firm_variables=[*launch.firm_variables, *added],
            directories=[*launch.directories, os.fsencode(directory)],
        )
        return self._launch

    def rank_of(self, host: str) -> int:
        addresses = [seat.address for seat in self._go.seats]
        short_names = [name.partition(".")[0] for name in self.names]
        for known in (self.names, self._member.hosts, addresses, short_names):
            for name in (host, host.partition("@")[2]):
                if name in known:
                    return known.index(name)
        if host == "localhost":
            return self._member.rank
        raise InputError(f"{host} is not a member of this job", fix="see $QYARD_HOSTFILE")

    def describe(self, argv: list[bytes], cwd: bytes, environ: Sequence[bytes]) -> Command:
        given = {name: value for name, _, value in (one.partition(b"=") for one in environ)}
        usual = self._launch.environment
        # A container's environment is not the one that it was started with.
        names = given.keys() | (usual.keys() if given and not self._launch.image else set())
        changed = (name for name in names if given.get(name) != usual.get(name))
        changes = {name: given.get(name) for name in changed if not _STAY_BEHIND.fullmatch(name)}
        return Command(argv, cwd, changes, self._places)

    def launch_of(self, command: Command) -> Launch:
        """With this member's directories wherever the caller's are named."""
        pairs = zip(command.places, self._places, strict=True)
        twins = {theirs: ours for theirs, ours in pairs if theirs and ours}
        pattern = re.compile(b"|".join(map(re.escape, sorted(twins, key=len, reverse=True))))

        def here(text: bytes) -> bytes:
            return pattern.sub(lambda found: twins[found[0]], text)

        launch = self._launch
        cwd = here(command.cwd) if os.path.isdir(here(command.cwd)) else launch.cwd
        environment = self._apart() | launch.environment | {b"PWD": cwd}
        for name, value in command.changes.items():
            if value is not None:
                environment[name] = here(value)
            elif name != b"PATH":
                environment.pop(name, None)
        return launch._replace(
            argv=[*map(here, command.argv)],
            cwd=cwd,
            environment=environment,
            firm_variables={*launch.firm_variables, *command.changes} & environment.keys(),
        )

    def _own_variables(self) -> dict[str, str]:
        slotted = [pair for pair in zip(self.names, self.slots, strict=True) if pair[1]]
        rank, size = str(self._member.rank), str(len(self.names))
        return {
            "QYARD_LAUNCHER": self._write("launch", programs.launcher(self.directory), 0o700),
            "QYARD_HOSTFILE": self._write("hosts", "".join(f"{h} slots={n}\n" for h, n in slotted)),
            "QYARD_MACHINEFILE": self._write("machines", "".join(f"{h}:{n}\n" for h, n in slotted)),
            "QYARD_HOSTS": ",".join(self.names),
            "QYARD_MASTER_ADDR": self._go.seats[0].address,
            "QYARD_MASTER_PORT": str(self._go.port),
            **dict.fromkeys(("QYARD_NODES", "_CONDOR_NPROCS"), size),
            **dict.fromkeys(("QYARD_NODE_RANK", "_CONDOR_PROCNO"), rank),
        }

    def _for_mpi(self, own: dict[str, str], inherited: dict[bytes, bytes]) -> dict[str, str]:
        address = self._go.seats[self._member.rank].address
        interfaces = psutil.net_if_addrs().items()
        interface = next(
            (name for name, has in interfaces for a in has if a.address == address), ""
        )
        found = mpi.across_members(
            own["QYARD_LAUNCHER"], own["QYARD_HOSTFILE"], own["QYARD_MACHINEFILE"], interface
        )
        if is_loopback(address) and not any(b"_tcp_if_" in name for name in inherited):
            found |= mpi.ON_LOOPBACK
        if len(set(self._machines)) < len(self._machines):
            found |= mpi.WITH_NAMESAKES
        return found

    def _apart(self) -> dict[bytes, bytes]:
        """Only for launched commands, since mpirun itself would pass these on to all."""
        if self._machines.count(self._machines[self._member.rank]) == 1:
            return {}
        return dict.fromkeys(mpi.DIRECTORY_VARIABLES, os.fsencode(self.directory))

    def _write(self, name: str, text: str, mode: int = 0o600) -> str:
        with open(path := f"{self.directory}/{name}", "wb") as file:
            file.write(os.fsencode(text))
        os.chmod(path, mode)
        return path
