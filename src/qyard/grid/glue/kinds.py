"""What an entry is, what it is called, and to which site and cluster it says that it belongs."""

from functools import lru_cache
from typing import NamedTuple

from qyard.grid.glue.values import Row
from qyard.model.ldap_entries import components

GLUE2, GLUE1, NORDUGRID = "GLUE2", "GLUE1", "NorduGrid"
SITE, CLUSTER, QUEUE, SUBCLUSTER = "site", "cluster", "queue", "subcluster"

# An object class, its kind, and the attributes that may name it. The first class that fits counts.
_CLASSES = """
    GLUE2UserDomain vo GLUE2DomainID
    GLUE2AdminDomain site GLUE2DomainID
    GLUE2Domain site GLUE2DomainID
    GLUE2ComputingService cluster GLUE2ServiceID
    GLUE2StorageService storage GLUE2ServiceID
    GLUE2Service service GLUE2ServiceID
    GLUE2ComputingShare queue GLUE2ComputingShareMappingQueue GLUE2ShareID
    GLUE2StorageShare area GLUE2ShareID
    GLUE2ComputingManager manager GLUE2ManagerID
    GLUE2ExecutionEnvironment subcluster GLUE2ResourceID
    GLUE2ApplicationEnvironment software GLUE2ApplicationEnvironmentAppName
    GLUE2ComputingActivity job GLUE2ActivityID
    GLUE2Endpoint endpoint GLUE2EndpointID
    GLUE2ComputingEndpoint endpoint GLUE2EndpointID
    GLUE2StorageEndpoint endpoint GLUE2EndpointID
    GLUE2AccessPolicy policy GLUE2PolicyID
    GLUE2MappingPolicy policy GLUE2PolicyID
    GLUE2Policy policy GLUE2PolicyID
    GLUE2Group group GLUE2GroupID
    GlueSite site GlueSiteName GlueSiteUniqueID
    GlueCluster cluster GlueClusterName GlueClusterUniqueID
    GlueSubCluster subcluster GlueSubClusterName GlueSubClusterUniqueID
    GlueCE queue GlueCEName GlueCEUniqueID
    GlueVOView view GlueVOViewLocalID
    GlueSE storage GlueSEName GlueSEUniqueID
    GlueSA area GlueSAName GlueSALocalID
    GlueService service GlueServiceName GlueServiceUniqueID
    nordugrid-cluster site nordugrid-cluster-name
    nordugrid-queue queue nordugrid-queue-name
    nordugrid-job job nordugrid-job-jobname nordugrid-job-globalid
    nordugrid-authuser user nordugrid-authuser-name
    nordugrid-se storage nordugrid-se-name
    nordugrid-info-group group nordugrid-info-group-name
"""
_TABLE = [line.split() for line in _CLASSES.lower().strip().splitlines()]
_SERVICE_KEYS = (
    "glue2serviceid",
    "glue2shareserviceforeignkey",
    "glue2managerserviceforeignkey",
    "glue2endpointserviceforeignkey",
)
_NO_SITES = ("local", "resource")


class Identity(NamedTuple):
    schema: str
    kind: str
    name: str
    site: str  # Empty if the entry does not say.
    cluster: str
    tree: str  # In GLUE 1.3, where it stands. One site there owns all that names none.


def identify(dn: str, values: Row) -> Identity:
    parts = components(dn) or [("", "")]
    # A search for a few attributes leaves out the classes.
    schema, kind, namers = _class_of(tuple(values.get("objectclass", ())), parts[0][0])
    name = next(filter(None, map(values.get, ("glue2entityname", *namers))), parts[0][1])
    named = dict(reversed(parts))
    if schema == GLUE2:
        own = values.get("glue2domainid") or named.get("glue2domainid")
        site = own or values.get("glue2serviceadmindomainforeignkey", [""])[0]
        service = next(filter(None, map(values.get, _SERVICE_KEYS)), named.get("glue2serviceid"))
        return Identity(schema, kind, name, site.removeprefix("urn:ad:"), service or "", "")
    if schema == NORDUGRID:
        cluster = values.get("nordugrid_cluster_name") or named.get("nordugrid-cluster-name", "")
        return Identity(schema, kind, name, cluster, cluster, "")
    if schema == GLUE1:
        for key in (*values.get("glueforeignkey", ()), *values.get("gluechunkkey", ())):
            other, _, value = key.partition("=")
            named.setdefault(other.strip().lower(), value.strip())
        tree = named.get("mds-vo-name", "")
        site = values.get("gluesiteuniqueid") or named.get("gluesiteuniqueid")
        cluster = values.get("glueclusteruniqueid") or named.get("glueclusteruniqueid", "")
        site = site or ("" if tree.lower() in _NO_SITES else tree)
        return Identity(schema, kind, name, site, cluster, tree.lower())
    return Identity(schema, kind, name, "", "", "")


@lru_cache(256)
def _class_of(classes: tuple[str, ...], naming: str) -> tuple[str, str, tuple[str, ...]]:
    lower = [name.lower() for name in classes]
    marks = " " + " ".join([*lower, naming])
    schemas = ((" glue2", GLUE2), (" glue", GLUE1), (" nordugrid-", NORDUGRID))
    schema = next((schema for mark, schema in schemas if mark in marks), "")
    for name, kind, *namers in _TABLE:
        if name in lower:
            return schema, kind, tuple([namer.replace("-", "_") for namer in namers])
    fitting = [row for row in _TABLE if naming == row[-1] and not lower]
    if fitting:  # GLUE 2 names computing and storage alike, and a share is then taken for a queue.
        return _class_of((fitting[0 if naming == "glue2shareid" else -1][0],), naming)
    return schema, "group" if naming in ("o", "mds-vo-name") else "other", ()
