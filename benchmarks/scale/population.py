"""The nodes and the submissions: as large as real ones, and as unlike each other."""

from random import Random

from qyard.classad import Ad, parse_expr, to_long
from qyard.model.messages import Profile

USERS, SHAPES = 200, 500
SHORT_PROGRAM = "/bin/true"  # On a stand-in it ends at once. Any other runs until it is told to.
CPUS = (16, 24, 32, 36, 48, 52)  # Room for a little over 300,000 of the jobs.

_SYSTEMS = (("AlmaLinux", 9), ("Rocky", 8), ("Debian", 12), ("Ubuntu", 24))
_POLICY = 'TARGET.RequestMemory <= MY.TotalMemory && TARGET.ProjectName =!= "banned{}"'
_REQUIREMENTS = (
    'TARGET.Arch == "X86_64" && TARGET.OpSys == "LINUX" && TARGET.Disk >= MY.RequestDisk'
    " && TARGET.Memory >= MY.RequestMemory && TARGET.HasFileTransfer && {}"
)
_WISHES = (
    "TARGET.has_avx2",
    'TARGET.OpSysName != "Ubuntu"',
    "TARGET.HasApptainer",
    "stringListMember(TARGET.Room, MY.DesiredRooms)",
)


def _words(rng: Random, count: int, pattern: str = "{}") -> list[str]:
    syllables = [first + second for first in "bcdfgklmnprstxz" for second in "aeiou"]
    made = ("".join(rng.choices(syllables, k=rng.randint(2, 5))) for _ in range(count))
    return [pattern.format(word) for word in made]


_LIBRARIES = sorted(_words(Random(0), 900, "lib{}.so.1"))
_FLAGS = sorted(_words(Random(1), 120))


def node_profile(number: int) -> Profile:
    """What qd says of a well-stocked machine: 13 KB, in which no two nodes' long lists agree."""
    rng, name, cpus = Random(number), f"n{number}", CPUS[number % len(CPUS)]
    (system, release), rack = rng.choice(_SYSTEMS), number // 40
    amounts = {"cpus": cpus, "memory": cpus * 4096 - rng.randrange(999)}
    amounts |= {"disk": rng.randrange(1 << 30, 1 << 31), "localjobs": 200}
    sizes = {key.capitalize(): amounts[key] for key in ("cpus", "memory", "disk")}
    facts = {
        **dict.fromkeys(("Name", "Machine", "FileSystemDomain"), name),
        **sizes,
        **{f"{kind}{key}": n for key, n in sizes.items() for kind in ("Total", "Detected")},
        "Arch": "X86_64",
        "OpSys": "LINUX",
        "OpSysName": system,
        "OpSysMajorVer": release,
        "OpSysAndVer": f"{system}{release}",
        "OpSysLongName": f"{system} Linux {release}",
        "UtsnameRelease": f"6.{rack % 12}.{rng.randrange(99)}",
        "GlibcVersion": "2.36",
        "CpuModel": f"Model {7000 + rack % 30} {cpus}-Core Processor",
        "CpuFamily": 25,
        "Mips": rng.randrange(4000, 7000),
        "Microarch": "x86_64-v3",
        "CpuCacheSize": 32768,
        "NumaNodes": 2,
        "NumaCpus": [cpus // 2] * 2,
        "NumaMemory": [sizes["Memory"] // 2] * 2,
        "CgroupVersion": 2,
        "CgroupControllers": ["cpu", "cpuset", "memory", "pids"],
        **{f"has_{flag}": True for flag in ("ssse3", "sse4_1", "sse4_2", "fma", "avx", "avx2")},
        "HasFileTransfer": True,
        "HasApptainer": rng.random() < 0.9,
        "RunsAsOwner": False,
        "GPUs": 0,
        "TotalGPUs": 0,
        "LocalJobs": 200,
        "CacheSize": 10240,
        "Rack": rack,
        "Room": f"room{number % 8}",
        "Serial": rng.randbytes(8).hex(),
        "CpuFlags": ",".join(flag for flag in _FLAGS if rng.random() < 0.9),
        "Libraries": ",".join(library for library in _LIBRARIES if rng.random() < 0.75),
        "Requirements": parse_expr(_POLICY.format(rack % 5)),
    }
    return Profile(to_long(Ad(facts)), amounts)


def readings(rng: Random) -> str:
    load, free_kib = rng.randrange(6400) / 100, rng.randrange(1 << 30)
    figures = f"LoadAvg = {load}; TotalLoadAvg = {load}; KeyboardIdle = {rng.randrange(1 << 20)}"
    return f"[{figures}; ScratchFree = {free_kib}]"


class User:
    """Submissions of 5 KB: 50 variables and 30 attributes, a few of which are new each time."""

    def __init__(self, number: int) -> None:
        rng, self.name = Random(-1 - number), f"user{number}"
        self._shapes = range(number, SHAPES, USERS)
        paths = _words(rng, 48, f"/home/{self.name}/software/{{0}}/lib")
        self._environment = dict(zip(_words(Random(2), 48, "ENV_{}"), paths, strict=True))
        values = _words(rng, 26, '"{0}/{0}/analysis-{0}"')
        self._attrs = dict(zip(_words(Random(3), 26, "Job_{}"), values, strict=True))
        self._attrs["ProjectName"] = f'"project{number % 40}"'
        self._attrs["DesiredRooms"] = f'"{",".join(f"room{n}" for n in rng.sample(range(8), 6))}"'

    def submission(
        self, number: int, jobs: int, program: str = "./analyse", rank: str = "0"
    ) -> dict[str, object]:
        shape = self._shapes[number % len(self._shapes)]
        directory, cpus = f"/home/{self.name}/runs/{number}", 4 if shape % 10 == 9 else 1
        job = {
            "argv": [program, "--input", [f"/data/set{number}/part", "item", ".root"]],
            "cwd": directory,
            "stdout": ["out/", "item", ".txt"],
            "inherit_env": True,
            "requests": {"cpus": cpus, "memory": cpus * (1000 + 2 * shape), "disk": 1 << 20},
            "requirements": _REQUIREMENTS.format(_WISHES[shape % len(_WISHES)]),
            "rank": rank,
            "attrs": self._attrs | {"Campaign": f'"{self.name}-{number}"', "Seed": str(number)},
            "name": f"set{number}",
        }
        return {
            "parts": [{"job": job, "array": [[0, jobs, 1]]}],
            "host": "login",
            "environment": self._environment | {"PWD": directory, "RUN": str(number)},
            "key": f"{self.name}-{number}-{program}",
        }
