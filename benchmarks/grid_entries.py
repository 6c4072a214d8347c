"""Made-up GLUE 2 entries, of about the size of a real site's, as ads and as LDIF."""

from collections.abc import Iterator
from random import Random

from qyard.classad import Ad

ENTRIES_PER_SITE = 900
VOS = ("atlas", "cms", "lhcb", "alice", "belle", "dune", "ops", "dteam", "biomed", "icecube")
PACKAGES = ("ROOT", "Geant4", "Athena", "CMSSW", "Gaudi", "Python", "OpenMPI", "GROMACS")

Entry = tuple[str, str, dict[str, object]]  # Kind, the attribute that names it, and all of them.


def entries_of(site: str) -> Iterator[Entry]:
    """The first is the site itself."""
    rng, host = Random(site), f"ce.{site}.example.org"
    about = {"DomainID": site, "DomainWWW": f"https://www.{site}.example.org/"}
    yield "site", "DomainID", {"objectClass": ["GLUE2Domain", "GLUE2AdminDomain"], **about}
    makers = [_share] * 3 + [_policy] * 3 + [_software] * 3 + [_endpoint]
    for number in range(1, ENTRIES_PER_SITE):
        kind, naming, own = makers[number % len(makers)](rng, host, number)
        made = f"20260301{rng.randrange(24):02}{rng.randrange(60):02}{rng.randrange(60):02}Z"
        yield kind, naming, own | {"EntityCreationTime": made, "EntityValidity": 600}


def as_ad(entry: Entry) -> Ad:
    kind, naming, attributes = entry
    named = {_spelt(name): value for name, value in attributes.items()}
    return Ad({"Name": attributes[naming], "Kind": kind, **named})


def as_ldif(site: str, entry: Entry) -> str:
    kind, naming, attributes = entry
    above = "" if kind == "site" else f"GLUE2DomainID={site},"
    lines = [f"dn: GLUE2{naming}={attributes[naming]},{above}o=glue"]
    for name, value in attributes.items():
        lines += [f"{_spelt(name)}: {one}" for one in (value if type(value) is list else [value])]
    return "\n".join(lines) + "\n\n"


def _spelt(name: str) -> str:
    return name if name == "objectClass" else f"GLUE2{name}"


def _share(rng: Random, host: str, number: int) -> Entry:
    queue, running, waiting = f"queue{number}", rng.randrange(5_000), rng.randrange(2_000)
    own = {
        "ServingState": "production",
        "MappingQueue": queue,
        "MaxWallTime": rng.choice((86_400, 172_800, 345_600)),
        "MaxCPUTime": rng.choice((86_400, 172_800)),
        "MaxRunningJobs": 5_000,
        "MaxMainMemory": rng.choice((2_048, 4_096, 16_384)),
        "SchedulingPolicy": "fairshare",
        "TotalJobs": running + waiting,
        "RunningJobs": running,
        "WaitingJobs": waiting,
        "FreeSlots": 5_000 - running,
        "UsedSlots": running,
        "EstimatedAverageWaitingTime": rng.randrange(100_000),
        "EstimatedWorstWaitingTime": rng.randrange(1_000_000),
        "ComputingServiceForeignKey": f"urn:ogf:ComputingService:{host}",
    }
    attributes = {
        "objectClass": ["GLUE2Share", "GLUE2ComputingShare"],
        "ShareID": f"urn:ogf:ComputingShare:{host}:{queue}",
        "ShareServiceForeignKey": f"urn:ogf:ComputingService:{host}",
        "ShareDescription": f"Share of {queue} for {rng.choice(VOS)}",
    }
    return "share", "ShareID", attributes | {f"ComputingShare{k}": v for k, v in own.items()}


def _policy(rng: Random, host: str, number: int) -> Entry:
    vo = rng.choice(VOS)
    attributes = {
        "objectClass": ["GLUE2Policy", "GLUE2MappingPolicy"],
        "PolicyID": f"urn:ogf:MappingPolicy:{host}:{number}",
        "PolicyScheme": "org.glite.standard",
        "PolicyRule": [f"vo:{vo}", f"fqan:/{vo}/Role=production"],
        "PolicyUserDomainForeignKey": vo,
        "MappingPolicyShareForeignKey": f"urn:ogf:ComputingShare:{host}:queue{number - 3}",
    }
    return "policy", "PolicyID", attributes


def _software(rng: Random, host: str, number: int) -> Entry:
    own = {
        "ID": f"urn:ogf:ApplicationEnvironment:{host}:{number}",
        "AppName": rng.choice(PACKAGES),
        "AppVersion": f"{rng.randrange(25)}.{rng.randrange(40)}.{rng.randrange(10)}",
        "State": "installedverified",
        "License": "opensource",
        "ComputingManagerForeignKey": f"urn:ogf:ComputingManager:{host}:slurm",
        "ExecutionEnvironmentForeignKey": f"urn:ogf:ExecutionEnvironment:{host}:{number % 4}",
    }
    named = {f"ApplicationEnvironment{name}": value for name, value in own.items()}
    classes = {"objectClass": ["GLUE2ApplicationEnvironment"]}
    return "software", "ApplicationEnvironmentID", classes | named


def _endpoint(rng: Random, host: str, number: int) -> Entry:
    own = {
        "ID": f"urn:ogf:ComputingEndpoint:{host}:{number}",
        "URL": f"https://{host}:{8_000 + number}/rest",
        "InterfaceName": "org.nordugrid.arcrest",
        "QualityLevel": "production",
        "HealthState": rng.choice(("ok", "ok", "ok", "warning")),
        "ServingState": "production",
        "Technology": "rest",
        "Capability": ["executionmanagement.jobcreation", "executionmanagement.jobmanagement"],
        "ImplementationVersion": f"6.{rng.randrange(20)}.0",
        "IssuerCA": "/DC=org/DC=example/CN=Example Grid Certification Authority",
        "ServiceForeignKey": f"urn:ogf:ComputingService:{host}",
    }
    classes = {"objectClass": ["GLUE2Endpoint", "GLUE2ComputingEndpoint"]}
    return "endpoint", "EndpointID", classes | {f"Endpoint{k}": v for k, v in own.items()}
