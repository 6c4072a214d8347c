"""The parts of a path that $F...() picks."""

import posixpath
import re


def pick(letters: str, text: str, directory: str = "", suffix: str | None = None) -> str:
    """`directory` is for the letter f. A `suffix` is left out, if the name ends in it."""
    path = text[1:-1] if len(text) > 1 and text[0] == text[-1] in "\"'" else text
    if "f" in letters:
        path = posixpath.join(directory, path.removeprefix("./") or path)
    if separator := next((letter for letter in reversed(letters) if letter in "uw"), ""):
        path = path.replace("\\", "/") if separator == "u" else path.replace("/", "\\")
    picked = _part(letters, path)
    if suffix and picked.lower().endswith(suffix.lower()):
        picked = picked[: -len(suffix)]
    quote = ("'" if "a" in letters else '"') * ("q" in letters)
    return f"{quote}{picked}{quote}"


def _part(letters: str, path: str) -> str:
    name_start = path.rfind("/") + 1
    dot = path.rfind(".", name_start + 1)  # The dot that hides a file begins no extension.
    extension_start = dot if dot >= 0 else len(path)
    wants_directory = "p" in letters or "d" in letters
    start = 0 if "p" in letters else name_start
    if "d" in letters and name_start:
        starts = [0, *(slash.end() for slash in re.finditer(r"[/\\]", path))]
        start = starts[max(0, len(starts) - 1 - letters.count("d"))]
    if "n" in letters:
        return path[start:] if "x" in letters else path[start:extension_start]
    if "x" in letters:
        if wants_directory and name_start:
            return path[start:]
        return path[extension_start + ("b" in letters) :]
    if wants_directory:
        return path[start : max(0, name_start - ("b" in letters))]
    return path
