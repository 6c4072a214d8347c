"""Where a job may name a URL, and of which kinds."""

from qyard.model.errors import InputError
from qyard.model.paths import is_url

_FETCHED = ("http://", "https://", "file:///")
# HTCondor's transfer plugins bring an image from these, and Apptainer cannot.
_OF_PLUGINS = ("osdf://", "pelican://", "stash://", "s3://", "gs://", "dav://", "davs://")


def check_input_url(url: str) -> None:
    if not url.lower().startswith(_FETCHED):
        fix = "a node fetches only http and https, and copies its own file:///PATH"
        raise InputError(f"an input from {url[:200]} is not supported", fix=fix)


def check_image_url(image: str) -> None:
    if image.lower().startswith(_OF_PLUGINS):
        fix = "download it and give its path, or give a docker:// or oras:// name"
        raise InputError(f"an image from {image[:200]} is not supported", fix=fix)


def refuse_url(place: str, what: str) -> None:
    if is_url(place):
        fix = "name a file, and let the job itself reach the URL"
        raise InputError(f"a URL such as {place[:200]} is not supported for {what}", fix=fix)
