"""Which names are commands, and whether each is supported, ignored or refused."""

import re
from collections.abc import Collection, Mapping

from qyard.formats.condor import policy, wishes
from qyard.formats.condor.macros import Macros
from qyard.formats.condor.settings import WITH_IMAGE, Command, boolean
from qyard.formats.condor.statements import Assignment
from qyard.model.errors import InputError, suggestion

# For each field, its spellings; where a file has several, the first one here wins.
_SPELLINGS = {
    "universe": "universe jobuniverse",
    "executable": "executable cmd",
    "arguments": "arguments args",
    "cwd": "initialdir initial_dir iwd job_iwd",
    "stdin": "input stdin",
    "stdout": "output stdout",
    "stderr": "error stderr",
    "log": "log userlog user_log",
    "log_notes": "submit_event_notes submiteventnotes",
    "log_user_notes": "submit_event_user_notes submiteventusernotes",
    "environment": "environment env",
    "getenv": "getenv get_env",
    "requirements": "my.requirements requirements",
    "rank": "my.rank rank preferences",
    "priority": "my.jobprio priority prio",
    "retries": "my.jobmaxretries max_retries jobmaxretries",
    "image": "container_image containerimage docker_image dockerimage my.singularityimage",
    "hold": "hold",
    "name": "my.jobbatchname batch_name jobbatchname",
}
_TRANSFER_SPELLINGS = {
    "sandbox": "should_transfer_files shouldtransferfiles",
    "output_on": "when_to_transfer_output whentotransferoutput",
    "inputs": "transfer_input_files transferinputfiles",
    "outputs": "transfer_output_files transferoutputfiles",
    "remaps": "transfer_output_remaps transferoutputremaps",
    "keep_paths": "preserve_relative_paths preserverelativepaths",
    "program": "transfer_executable transferexecutable",
    "image": "transfer_container transfercontainer",
    "pin_program": "copy_to_spool copytospool",
    "checkpoint_exit_code": "checkpoint_exit_code checkpointexitcode",
    "checkpoint_files": "transfer_checkpoint_files transfercheckpointfiles",
}
_GROWTH = {
    "retry_request_memory": "list",
    "retry_request_memory_increase": "increase",
    "retry_request_memory_max": "max",
}
_RESOURCES = ("cpus", "memory", "disk", "gpus")
_SUPPORTED = {
    **{key: (field, "") for field, keys in _SPELLINGS.items() for key in keys.split()},
    **{key: ("transfer", f) for f, keys in _TRANSFER_SPELLINGS.items() for key in keys.split()},
    **{
        prefix + resource: ("request", resource)
        for prefix in ("my.request", "request_", "request")
        for resource in _RESOURCES
    },
}
_SUPPORTED |= {
    spelling: ("growth", detail)
    for key, detail in _GROWTH.items()
    for spelling in (key, key.replace("_", ""))
}
_SUPPORTED |= policy.SPELLINGS
_SUPPORTED |= {key: ("wish", d) for d, keys in wishes.SPELLINGS.items() for key in keys.split()}
_PRECEDENCE = {key: place for place, key in enumerate(_SUPPORTED)}

_TRANSFER = """transfer_input transfer_output transfer_error stream_input stream_output stream_error
    max_transfer_input_mb max_transfer_output_mb encrypt_input_files encrypt_output_files
    dont_encrypt_input_files dont_encrypt_output_files public_input_files skip_filechecks"""
_BOOKKEEPING = """log_xml ulog_execute_attrs dagman_log notification notify_user
    email_attributes description job_lease_duration
    match_list_length job_machine_attrs job_machine_attrs_history_length
    job_ad_information_attrs keep_claim_idle image_size core_size manifest manifest_dir
    max_job_retirement_time want_graceful_removal run_as_owner load_profile batch_id
    docker_override_entrypoint delegate_job_gsi_credentials_lifetime"""
_REFUSALS = {
    "remove it; a container has the node's network, and the job's directories": """
        container_service_names container_target_dir docker_network_type docker_pull_policy
        mount_under_scratch""",
    "remove it, and use transfer_output_remaps": """output_destination output_directory
        transfer_plugins checkpoint_destination""",
    "remove it, and ask for enough at once": "retry_request_disk",
    "remove it, and use gpus_minimum_runtime": "cuda_version",
    "remove it, and give the job the path of its credential": """x509userproxy use_x509userproxy
        use_oauth_services use_scitokens scitokens_file send_credential""",
    "remove it, if the job can do without": """machine_count grid_resource jar_files java_vm_args
        vm_type skip_if_dataflow want_io_proxy
        remote_initialdir stack_size encrypt_execute_directory arguments2 environment2 shell
        interactive my.precmd my.postcmd""",
}
# The commands with these values are what happens anyway.
_DEFAULTS = {"machinecount": "1"}
_DEFAULTS |= {"dockernetworktype": "host"}
_ENTRY_POINT = "/.singularity.d/runscript"  # Where Apptainer keeps an image's own command.


def _squeezed(key: str) -> str:
    """Most commands can also be spelt as their attribute is: WhenToTransferOutput."""
    return key.replace("_", "")


_IGNORED = frozenset(map(_squeezed, f"{_TRANSFER} {_BOOKKEEPING}".split()))
_REFUSED = {_squeezed(key): fix for fix, keys in _REFUSALS.items() for key in keys.split()}
_SUGGESTED = [
    *(key for key in _SUPPORTED if not re.match(r"my\.|request[a-z]|job", key)),
    *" ".join([_TRANSFER, _BOOKKEEPING, *_REFUSALS.values()]).split(),
]


def in_force(
    macros: Macros, variables: Collection[str], where: str, warnings: dict[str, str]
) -> list[Command]:
    """The supported commands at a queue statement, whose variables can be commands too."""
    definitions = macros.definitions | {
        key: Assignment(key, key, f"$({key})", where) for key in variables
    }
    macros.spend(16 * len(definitions))
    chosen: dict[tuple[str, str], Assignment] = {}
    for key, definition in definitions.items():
        if not definition.text and not key.startswith("my."):
            continue
        _check_allowed(definition)
        if key in variables and _squeezed(key) in _IGNORED:
            warnings.setdefault(f"ignored as a command: {key}", where)
        if (meaning := _meaning(definition)) is None:
            continue
        if rival := chosen.get(meaning):
            winner, loser = sorted((rival, definition), key=lambda one: _PRECEDENCE[one.key])
            if loser.key not in macros.mentioned:
                message = f"{loser.name} is ignored, because {winner.name} is set"
                warnings.setdefault(message, loser.where)
            chosen[meaning] = winner
        else:
            chosen[meaning] = definition
    for lesser in (("growth", "increase"), ("growth", "max")):
        if lesser in chosen and (listed := chosen.get(("growth", "list"))):
            message = f"{chosen[lesser].name} is ignored, because {listed.name} is set"
            warnings.setdefault(message, chosen[lesser].where)
    if ("request", "gpus") not in chosen:
        for idle in (chosen[key] for key in wishes.ABOUT_GPUS if key in chosen):
            warnings.setdefault(f"{idle.name} has no effect without request_gpus", idle.where)
    _settle_container(chosen)
    if ("executable", "") not in chosen:
        unused = [one.name for key, one in definitions.items() if not _is_command(key)]
        close = [name for name in unused[:200] if suggestion(name, ["executable"])]
        fix = f"did you mean executable, not {close[0]}?" if close else "add executable = PATH"
        raise InputError("no executable is set before queue", fix=fix, where=where)
    if _runs_in_place(definitions, macros):
        chosen["executable", "in place"] = chosen.pop(("executable", ""))
    return [Command(*meaning, one.name, one.text, one.where) for meaning, one in chosen.items()]


def _settle_container(chosen: dict[tuple[str, str], Assignment]) -> None:
    """A program that is not named, or is named by an absolute path, is the image's."""
    if (image := chosen.get(("image", ""))) is None:
        if (universe := chosen.get(("universe", ""))) and universe.text.lower() in WITH_IMAGE:
            cause = f"the universe {universe.text} needs an image"
            raise InputError(cause, fix="add container_image = IMAGE", where=universe.where)
        return
    default = Assignment("executable", "executable", _ENTRY_POINT, image.where)
    program = chosen.setdefault(("executable", ""), default)
    if program.text.startswith("/"):
        stays = Assignment("transfer_executable", "transfer_executable", "false", program.where)
        chosen.setdefault(("transfer", "program"), stays)


def _meaning(definition: Assignment) -> tuple[str, str] | None:
    key = definition.key
    if key in _SUPPORTED:
        return _SUPPORTED[key]
    if key.startswith("my."):
        return "attribute", definition.name[1 if definition.name[0] == "+" else 3 :]
    if key.startswith("request_"):
        return "request", key.removeprefix("request_")
    return None


def _check_allowed(definition: Assignment) -> None:
    key, text = _squeezed(definition.key), definition.text.lower()
    if key in _REFUSED and text not in ("", _DEFAULTS.get(key, "false")):
        cause = f"{definition.name} is not supported"
        raise InputError(cause, fix=_REFUSED[key], where=definition.where)


def _runs_in_place(definitions: Mapping[str, Assignment], macros: Macros) -> bool:
    definition = definitions.get("transfer_executable") or definitions.get("transferexecutable")
    if not definition:
        return False
    text = macros.expand(definition.text, {}, definition.where)
    try:
        return bool(text) and not boolean(text, definition.name)
    except InputError as error:
        raise error.at(definition.where) from None


def _is_command(key: str) -> bool:
    squeezed = _squeezed(key)
    listed = squeezed in _IGNORED or squeezed in _REFUSED
    return listed or key in _SUPPORTED or key.startswith(("my.", "request_"))


def report_unused(macros: Macros, too_late: Collection[str], warnings: dict[str, str]) -> None:
    """Warns of every line that had no effect, and of custom resources that look like slips."""
    definitions = [
        one for key, one in macros.definitions.items() if one.text and key not in too_late
    ]
    if ignored := [one for one in definitions if _squeezed(one.key) in _IGNORED]:
        warnings["ignored: " + ", ".join(one.name for one in ignored)] = ignored[0].where
    for key, name, _, where, _ in definitions:
        if key.startswith("request_") and key not in _SUPPORTED:
            resource = key.removeprefix("request_")
            if hint := suggestion(resource, _RESOURCES).replace("mean ", "mean request_"):
                warnings[f"{name} asks for a custom resource named {resource}; {hint}"] = where
        elif not _is_command(key) and key not in macros.mentioned:
            hint = suggestion(name, _SUGGESTED) if len(warnings) < 100 else ""
            warnings[f"{name} is not a command, and nothing uses it" + f"; {hint}" * bool(hint)] = (
                where
            )
