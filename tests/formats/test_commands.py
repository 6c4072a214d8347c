"""No command of HTCondor's is dropped in silence, or taken for a macro of the user's."""

import re

import pytest

from qyard.model.errors import InputError
from tests.data import need
from tests.formats.jobs import read
from tests.formats.oracle import CONDOR_SUBMIT

# What condor_submit reads besides the commands in its manual page.
OTHERS = """
get_env interactive_executable interactive_args arguments2 environment2 shell disk_usage
memory_usage require_licence retry_request_disk retry_request_disk_max retry_request_disk_increase
exit_requirements node_count NodeCount use_scitoken rendezvousdir file_remaps buffer_files
buffer_size buffer_block_size fetch_files compress_files append_files local_files starter_debug
starter_log tool_daemon_cmd suspend_job_at_exec want_job_networking transfer_common_input
container_is_common jobset output_directory on_evict_checks dagman_job_id submit_event_notes_attrs
java_vm_arguments parallel_script_shadow want_ads erase_output_and_error_on_restart
primary_unix_group project_name docker_send_credentials web_container_port vm_vnc xen_root
ec2_tag_name cloud_label_names remote_universe allow_arguments_v1 skip_if_dataflow
box_oauth_permissions_a box_oauth_resource StreamOut StreamErr TransferOut TransferErr IsNoopJob
RemoteIwd JobNotification JobDescription TransferCheckpoint SuccessCheckpointExitCode JobPrio
SubmitFailEmptyMatches submit_match_directories"""
VALUES = ("2", "true", "false", "YES", "ON_SUCCESS", "a=b", "SIGUSR1", "4G", "0")
NO_EFFECT = {"universe"}  # Those that are accepted all run a plain process.


def in_the_manual():
    page = CONDOR_SUBMIT.parents[1] / "share" / "man" / "man1" / "condor_submit.1"
    need(page.exists(), "condor_submit's manual page, which .ci/run installs")
    text = re.sub(r"\\f[BIPR]|\\%|\\&", "", page.read_text())
    names = set(re.findall(r"^\.B (\w+)\1 += ", text, re.MULTILINE))  # The page has each twice.
    assert len(names) > 150
    return sorted(names)


def fate(folder, name):
    def parts(line):
        file = read(folder, f"executable = x\nRequestMemory = 1\n{line}\nqueue")
        return file.parts, "\n".join(file.warnings)

    without, refusals = parts("")[0], []
    for value in VALUES:
        try:
            with_it, said = parts(f"{name} = {value}")
        except InputError as error:
            refusals.append(error.cause)
            continue
        if with_it != without:
            return "supported"
        if re.search(rf"ignored.*\b{name}\b|\b{name}\b.*(ignored|no effect)", said):
            return "ignored"
    return (
        "refused" if any(re.search(rf"{name}.* not supported", one) for one in refusals) else None
    )


@pytest.mark.parametrize("names", [in_the_manual, OTHERS.split], ids=["manual", "others"])
def test_every_command_is_supported_or_ignored_aloud_or_refused(tmp_path, names):
    lost = [name for name in names() if name not in NO_EFFECT and not fate(tmp_path, name)]
    assert lost == []


def test_a_name_that_is_no_command_has_no_fate(tmp_path):
    assert fate(tmp_path, "colour") is None


@pytest.mark.parametrize(
    "line",
    [
        "transfer_input_files = a, osdf:///data/$(Process)",
        "transfer_input_files = $(Item)",
        'transfer_output_remaps = "a = osdf:///data/a"',
        "container_image = osdf:///data/a.sif",
        *(f"{name} = osdf:///data/a" for name in ("input", "output", "error", "log", "executable")),
    ],
)
def test_a_url_that_cannot_be_served_is_refused_with_its_line(tmp_path, line):
    with pytest.raises(InputError, match=r"job.sub:2: .* osdf:///data/.* is not supported") as got:
        read(tmp_path, f"executable = x\n{line}\nqueue in a, osdf:///data/b")
    assert got.value.fix


@pytest.mark.parametrize(
    ("attribute", "command"),
    [
        ("+SuccessCheckpointExitCode = 85", "checkpoint_exit_code = 85"),
        ('+TransferCheckpoint = "a, b"', "transfer_checkpoint_files = a, b"),
        ("+TransferExecutable = false", "transfer_executable = false"),
        ("+PreserveRelativePaths = true", "preserve_relative_paths = true"),
    ],
)
def test_an_attribute_does_what_its_command_does(tmp_path, attribute, command):
    first, second = (read(tmp_path, f"executable = x\n{x}\nqueue") for x in (attribute, command))
    assert first == second


@pytest.mark.parametrize(
    "lines",
    [
        '+Env = "A=1"',
        '+UserLog = "events"',
        "+JobUniverse = 12",
        "+TransferOut = false",
        "transfer_output_remaps = a = b\nuniverse = local",
        "checkpoint_exit_code = 85\nuniverse = scheduler",
    ],
)
def test_a_line_without_its_effect_is_named(tmp_path, lines):
    (warning,) = read(tmp_path, f"executable = x\n{lines}\nqueue").warnings
    assert re.match(rf"job.sub:2: {re.escape(lines.split()[0])} .*(no effect|ignored)", warning)
