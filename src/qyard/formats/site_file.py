"""The text of a site's cgroup configuration, however it was saved."""

from qyard.cgroups import syntax
from qyard.formats.decoding import decode, display_name
from qyard.host.accounts import unreadable


def read_site_file(path: str) -> str:
    """`-` is stdin."""
    name = display_name(path)
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            data = file.read(syntax.MAX_BYTES + 1)
    except OSError as error:
        raise unreadable(error, name or '""') from None
    syntax.check_size(len(data), name)
    return decode(data, name)
