"""One made-up site in each of the three schemas, and reading LDIF without a process."""

import io

from qyard.classad import parse_expr
from qyard.formats.ldif import parse_ldif
from qyard.grid.glue.reading import Reading

NOW_S = 1_900_000_000  # 2030-03-17T17:46:40Z

# Each has 64 CPUs in nodes of 16 and 32 GiB, of which 24 are free, and a queue of two hours.
GLUE2 = """\
dn: GLUE2DomainID=urn:ad:two,o=glue
objectClass: GLUE2AdminDomain
GLUE2DomainID: urn:ad:two

dn: GLUE2ServiceID=ce,o=glue
objectClass: GLUE2ComputingService
GLUE2ServiceID: ce
GLUE2ServiceAdminDomainForeignKey: urn:ad:two

dn: GLUE2ShareID=s1,GLUE2ServiceID=ce,o=glue
objectClass: GLUE2ComputingShare
GLUE2ShareID: s1
GLUE2EntityCreationTime: 2030-03-17T18:45:40+01:00
GLUE2EntityValidity: 600
GLUE2ComputingShareMappingQueue: 007
GLUE2ComputingShareServingState: production
GLUE2ComputingShareMaxWallTime: 7200
GLUE2ComputingShareFreeSlots: 24
GLUE2ComputingShareRunningJobs: 40
GLUE2ComputingShareWaitingJobs: 3
GLUE2ComputingSharePreLRMSWaitingJobs: 2

dn: GLUE2ManagerID=m,GLUE2ServiceID=ce,o=glue
objectClass: GLUE2ComputingManager
GLUE2ComputingManagerTotalSlots: 64
GLUE2ComputingManagerWorkingAreaFree: 300

dn: GLUE2ResourceID=r,GLUE2ManagerID=m,GLUE2ServiceID=ce,o=glue
objectClass: GLUE2ExecutionEnvironment
GLUE2ExecutionEnvironmentPlatform: amd64
GLUE2ExecutionEnvironmentLogicalCPUs: 16
GLUE2ExecutionEnvironmentMainMemorySize: 32768

dn: GLUE2ApplicationEnvironmentID=a,GLUE2ManagerID=m,GLUE2ServiceID=ce,o=glue
objectClass: GLUE2ApplicationEnvironment
GLUE2ApplicationEnvironmentAppName: APPS/GAMESS
GLUE2ApplicationEnvironmentAppVersion: 2010

"""
GLUE1 = """\
dn: GlueSiteUniqueID=one,Mds-Vo-name=one,Mds-Vo-name=local,o=grid
objectClass: GlueSite
GlueSiteUniqueID: one

dn: GlueSubClusterUniqueID=sub,GlueClusterUniqueID=c,Mds-Vo-name=one,Mds-Vo-name=local,o=grid
objectClass: GlueSubCluster
GlueSubClusterLogicalCPUs: 64
GlueHostArchitectureSMPSize: 16
GlueHostArchitecturePlatformType: x86_64
GlueHostMainMemoryRAMSize: 32768
GlueHostApplicationSoftwareRunTimeEnvironment: APPS/GAMESS-2010

""" + "".join(
    f"""\
dn: GlueCEUniqueID={front}/007,Mds-Vo-name=one,Mds-Vo-name=local,o=grid
objectClass: GlueCE
GlueCEName: 007
GlueForeignKey: GlueClusterUniqueID=c
GlueCEStateStatus: Production
GlueCEStateFreeJobSlots: 24
GlueCEStateRunningJobs: 40
GlueCEStateWaitingJobs: {waiting}
GlueCEPolicyMaxWallClockTime: 120

"""
    for front, waiting in (("ce1", 5), ("ce2", 444444))
)
NORDUGRID = """\
dn: nordugrid-cluster-name=north,Mds-Vo-name=local,o=grid
objectClass: nordugrid-cluster
nordugrid-cluster-name: north
nordugrid-cluster-architecture: x86_64
nordugrid-cluster-totalcpus: 64
nordugrid-cluster-usedcpus: 40
nordugrid-cluster-cpudistribution: 8cpu:2 16cpu:3 32cpu:0
nordugrid-cluster-nodememory: 32768
nordugrid-cluster-sessiondir-free: 307200
nordugrid-cluster-runtimeenvironment: APPS/GAMESS-2010

dn: nordugrid-queue-name=007,nordugrid-cluster-name=north,Mds-Vo-name=local,o=grid
objectClass: nordugrid-queue
Mds-validfrom: 20300317174540Z
Mds-validto: 20300317174610Z
nordugrid-queue-name: 007
nordugrid-queue-status: active
nordugrid-queue-running: 40
nordugrid-queue-gridqueued: 1
nordugrid-queue-localqueued: 2
nordugrid-queue-prelrmsqueued: 2
nordugrid-queue-maxwalltime: 120

"""
ALL_THREE = GLUE2 + GLUE1 + NORDUGRID


def entries_of(data, warn=None):
    """Without `warn`, a warning fails the test."""
    file = io.BufferedReader(io.BytesIO(data.encode() if isinstance(data, str) else data))
    return parse_ldif(file, "f", warn or _unexpected)


def ads_of(data, where=None, warn=None, now_s=NOW_S):
    with Reading(warn or _unexpected, now_s) as reading:
        for entry in entries_of(data, warn):
            reading.add(entry)
        return [common | own for common, own in reading.ads((), where and parse_expr(where))]


def _unexpected(warning):
    raise AssertionError(warning)
