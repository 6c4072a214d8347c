"""Which names are commands, and whether each is supported, ignored or refused."""

import re

from qyard.formats.condor.meanings import policy, wishes
from qyard.formats.condor.meanings.settings import RESOURCES

# For each field, its spellings; where a file has several, the first one here wins.
_SPELLINGS = {
    "universe": "universe jobuniverse",
    "executable": "executable cmd",
    "shell": "shell",
    "arguments": "arguments2 arguments args",
    "cwd": "initialdir initial_dir iwd job_iwd",
    "stdin": "input stdin",
    "stdout": "output stdout",
    "stderr": "error stderr",
    "log": "log userlog user_log",
    "log_notes": "submit_event_notes submiteventnotes",
    "log_user_notes": "submit_event_user_notes submiteventusernotes",
    "environment": "environment2 environment env",
    "getenv": "getenv get_env",
    "requirements": "my.requirements requirements",
    "rank": "my.rank rank preferences",
    "priority": "my.jobprio priority prio jobprio",
    "retries": "my.jobmaxretries max_retries jobmaxretries",
    "image": """my.containerimage container_image containerimage my.dockerimage docker_image
        dockerimage my.singularityimage""",
    "hold": "hold",
    "name": "my.jobbatchname batch_name jobbatchname",
}
_TRANSFER_SPELLINGS = {
    "sandbox": "my.shouldtransferfiles should_transfer_files shouldtransferfiles",
    "output_on": "my.whentotransferoutput when_to_transfer_output whentotransferoutput",
    "inputs": "my.transferinput transfer_input_files transferinputfiles",
    "outputs": "my.transferoutput transfer_output_files transferoutputfiles",
    "remaps": "my.transferoutputremaps transfer_output_remaps transferoutputremaps",
    "keep_paths": "my.preserverelativepaths preserve_relative_paths preserverelativepaths",
    "program": "my.transferexecutable transfer_executable transferexecutable",
    "image": "transfer_container transfercontainer",
    "pin_program": "copy_to_spool copytospool",
    "checkpoint_exit_code": """my.successcheckpointexitcode checkpoint_exit_code checkpointexitcode
        successcheckpointexitcode""",
    "checkpoint_files": """my.transfercheckpoint transfer_checkpoint_files transfercheckpointfiles
        transfercheckpoint""",
}
_GROWTH = {
    "retry_request_memory": "list",
    "retry_request_memory_increase": "increase",
    "retry_request_memory_max": "max",
}
SUPPORTED = {
    **{key: (field, "") for field, keys in _SPELLINGS.items() for key in keys.split()},
    **{key: ("transfer", f) for f, keys in _TRANSFER_SPELLINGS.items() for key in keys.split()},
    **{
        prefix + resource: ("request", resource)
        for prefix in ("my.request", "request_", "request")
        for resource in RESOURCES
    },
}
SUPPORTED |= {
    spelling: ("growth", detail)
    for key, detail in _GROWTH.items()
    for spelling in (key, key.replace("_", ""))
}
SUPPORTED |= policy.SPELLINGS
SUPPORTED |= {key: ("wish", d) for d, keys in wishes.SPELLINGS.items() for key in keys.split()}
PRECEDENCE = {key: place for place, key in enumerate(SUPPORTED)}

# A job does the same work without these.
_IGNORED_NAMES = """
    transfer_input transfer_output transfer_error stream_input stream_output stream_error
    max_transfer_input_mb max_transfer_output_mb encrypt_input_files encrypt_output_files
    dont_encrypt_input_files dont_encrypt_output_files public_input_files skip_filechecks
    skip_if_dataflow erase_output_and_error_on_restart want_io_proxy want_ads

    log_xml ulog_execute_attrs dagman_log dagman_job_id submit_event_notes_attrs notification
    notify_user email_attributes description project_name jobset batch_id job_lease_duration
    match_list_length job_machine_attrs job_machine_attrs_history_length job_ad_information_attrs
    keep_claim_idle image_size disk_usage memory_usage core_size manifest manifest_dir
    max_job_retirement_time want_graceful_removal run_as_owner load_profile rendezvousdir
    starter_debug starter_log delegate_job_gsi_credentials_lifetime allow_arguments_v1
    allow_environment_v1 interactive_executable interactive_args submit_warn_empty_matches
    submit_fail_empty_matches submit_warn_duplicate_matches submit_warn_empty_fields
    submit_fail_empty_fields

    container_service_names container_is_common docker_pull_policy docker_override_entrypoint
    docker_send_credentials"""
# These, and the names that the pattern matches, mean something only in one universe.
_OF_OTHER_UNIVERSES = """
    machine_count node_count parallel_script_shadow parallel_script_starter jar_files java_vm_args
    java_vm_arguments java_vm_arguments2 grid_resource remote_universe batch_extra_submit_args
    batch_project batch_queue batch_runtime want_name_tag file_remaps buffer_files buffer_size
    buffer_block_size fetch_files compress_files append_files local_files"""
_IGNORED_PATTERN = re.compile(
    r"(?:ec2|gce|azure|arc|vm|xen|cloud_label|require)_.+|.+_container_port"
    r"|.+_oauth_(?:permissions|resource).*|aws_region|(?:aws|gs|s3)_(?:secret_)?access_key.*"
)
_IGNORED_ATTRIBUTES = """TransferIn TransferOut TransferErr StreamIn StreamOut StreamErr
    UserLogUseXML JobNotification JobDescription JobBatchId JobSetName LastMatchListLength
    ManifestDesired DAGManNodesLog"""
# HTCondor obeys these also when they are set with a plus. Here only their commands count.
_MERE_ATTRIBUTES = {
    "my.args": "arguments",
    "my.env": "environment",
    "my.environment": "environment",
    "my.jobuniverse": "universe",
    "my.userlog": "log",
    "my.niceuser": "nice_user",
    **dict.fromkeys(
        (f"my.{name.lower()}" for name in _IGNORED_ATTRIBUTES.split() if name != "JobDescription"),
        "",
    ),
    **dict.fromkeys(("my.wantioproxy", "my.x509userproxy", "my.outputdestination"), ""),
}
_REFUSALS = {
    "remove it; a container has the node's network, and the job's directories": """
        container_target_dir docker_network_type mount_under_scratch""",
    "remove it, and use transfer_output_remaps": """output_destination output_directory
        transfer_plugins checkpoint_destination""",
    "use transfer_input_files; a node keeps what several jobs share": "transfer_common_input",
    "remove it, and ask for enough at once": """retry_request_disk retry_request_disk_increase
        retry_request_disk_max on_evict_checks""",
    "remove it, and use gpus_minimum_runtime": "cuda_version",
    "remove it, and use on_exit_remove": "exit_requirements",
    "write queue matching files, or matching dirs": """submit_match_directories
        submit_allow_duplicate_matches""",
    "remove it, and give the job the path of its credential": """x509userproxy use_x509userproxy
        use_oauth_services use_scitokens use_scitoken scitokens_file send_credential""",
    "remove it, if the job can do without": """remote_initialdir remote_iwd stack_size
        encrypt_execute_directory primary_unix_group want_job_networking suspend_job_at_exec
        tool_daemon_cmd tool_daemon_args tool_daemon_arguments tool_daemon_input tool_daemon_output
        tool_daemon_error my.precmd my.postcmd my.wantparallelscheduling""",
}
# With these values, or else with false, a refused command asks for what happens anyway.
_DEFAULTS = {
    "dockernetworktype": "host",
    "wantjobnetworking": "true",
    "submitmatchdirectories": "true",
}


def _squeezed(key: str) -> str:
    """Most commands can also be spelt as their attribute is: WhenToTransferOutput."""
    return key.replace("_", "").lower()


_IGNORED = frozenset(
    map(_squeezed, f"{_IGNORED_NAMES} {_OF_OTHER_UNIVERSES} {_IGNORED_ATTRIBUTES}".split())
)
_REFUSED = {_squeezed(key): fix for fix, keys in _REFUSALS.items() for key in keys.split()}
SUGGESTED = [
    *(key for key in SUPPORTED if not re.match(r"my\.|request[a-z]|job|.*2$", key)),
    *" ".join([_IGNORED_NAMES, *_REFUSALS.values()]).split(),
]


def is_ignored(key: str, *, is_used_as_macro: bool) -> bool:
    if key in SUPPORTED:
        return False
    fits = not is_used_as_macro and _IGNORED_PATTERN.fullmatch(key) and not key.startswith("my.")
    return _squeezed(key) in _IGNORED or bool(fits)


def command_behind(key: str) -> str | None:
    """For an attribute that is kept and not obeyed: the command that would be, if there is one."""
    return _MERE_ATTRIBUTES.get(key)


def refusal(key: str) -> tuple[str, str] | None:
    """The fix, and the one value that is allowed."""
    fix = _REFUSED.get(_squeezed(key))
    return None if fix is None else (fix, _DEFAULTS.get(_squeezed(key), "false"))


def is_command(key: str) -> bool:
    is_listed = is_ignored(key, is_used_as_macro=False) or _squeezed(key) in _REFUSED
    return is_listed or key in SUPPORTED or key.startswith(("my.", "request_"))
