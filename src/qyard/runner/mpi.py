"""The variables with which a plain `mpirun` uses what its job was given, and nothing else."""

from collections.abc import Mapping

from qyard.runner.spawn import OF_A_GANG

# Other jobs may have the first cores.
_UNBOUND = dict.fromkeys(
    ("OMPI_MCA_hwloc_base_binding_policy", "PRTE_MCA_hwloc_default_binding_policy"), "none"
)
ON_LOOPBACK = dict.fromkeys(("OMPI_MCA_btl_tcp_if_include", "OMPI_MCA_oob_tcp_if_include"), "lo")
# Open MPI 5's hierarchical collectives fail or hang where two of its hosts have one name.
WITH_NAMESAKES = {"OMPI_MCA_coll_han_priority": "-1"}
# Open MPI names what it keeps there after the machine.
DIRECTORY_VARIABLES = (
    *(b"OMPI_MCA_orte_tmpdir_base", b"OMPI_MCA_btl_vader_backing_directory"),
    *(b"PRTE_MCA_prte_tmpdir_base", b"OMPI_MCA_btl_sm_backing_directory"),
)


def on_one_node(node_file: str) -> dict[str, str]:
    """In a script each would start its helpers with srun, which may be a real cluster's."""
    found = dict.fromkeys(("OMPI_MCA_plm", "PRTE_MCA_plm"), "^slurm,tm")
    found |= {"OMPI_MCA_orte_default_hostfile": node_file} if node_file else {}
    return _UNBOUND | found | {"HYDRA_LAUNCHER": "fork"}


def across_members(launcher: str, hosts: str, machines: str, interface: str) -> dict[str, str]:
    four = {
        "ras": "^slurm,tm,gridengine,lsf",  # Or it would believe the look-alikes' variables.
        "plm": "rsh",
        "plm_rsh_agent": launcher,
        "plm_rsh_no_tree_spawn": "1",
        "orte_default_hostfile": hosts,
        "orte_keep_fqdn_hostnames": "1",
        "regx": "naive",
    }
    five = {
        "ras": "^slurm,pbs,gridengine,lsf",
        "plm": "ssh",
        "plm_ssh_agent": launcher,
        "plm_ssh_no_tree_spawn": "1",
        "prte_default_hostfile": hosts,
        "prte_keep_fqdn_hostnames": "1",
    }
    # Hydra's helpers would otherwise call back by a name, which need not resolve.
    iface = {"IFACE": interface} if interface else {}
    hydra = iface | {
        "RMK": "user",
        "LAUNCHER": "rsh",
        "LAUNCHER_EXEC": launcher,
        "LAUNCHER_AUTOFORK": "0",
        "HOST_FILE": machines,
        "ENV": "none",  # Or all ranks would get the first member's GPUs and TMPDIR.
    }
    intel = iface | {"BOOTSTRAP": "rsh", "BOOTSTRAP_EXEC": launcher, "HOST_FILE": machines}
    families = {"OMPI_MCA_": four, "PRTE_MCA_": five, "HYDRA_": hydra, "I_MPI_HYDRA_": intel}
    return _UNBOUND | {
        prefix + name: value for prefix, named in families.items() for name, value in named.items()
    }


def for_this_job_only(
    firm: dict[str, str], defaults: Mapping[str, str], inherited: Mapping[bytes, bytes]
) -> dict[str, str]:
    """Both, but for defaults that the job has, and marked so that a job it submits gets none."""
    added = firm | {name: text for name, text in defaults.items() if name.encode() not in inherited}
    return added | {OF_A_GANG.decode(): " ".join(added)}
