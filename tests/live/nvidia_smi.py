"""A stand-in for nvidia-smi, for machines without a GPU."""

import os
import sys

UUIDS = ("GPU-0a1b2c3d-0000-4000-8000-00000000000a", "GPU-9f8e7d6c-0000-4000-8000-00000000000b")
_PROGRAM = """
import pathlib, sys
here = pathlib.Path(__file__).parent
if (here / "broken").exists():
    sys.exit(255)
if sys.argv[1:] == ["-q", "-d", "COMPUTE"]:
    print("Driver Version      : 550.90.12\\nCUDA Version        : 12.4")
    sys.exit()
subject, fields = sys.argv[1].split("=")
if "compute_cap" in fields and (here / "old").exists() or sys.argv[2:] != [FORMAT]:
    sys.exit(2)
if subject == "--query-gpu":
    rows = GPUS
else:
    rows = [{"gpu_uuid": p.name, "pid": p.read_text().strip()} for p in here.glob("GPU-*")]
for row in rows:
    print(", ".join(str(row[field]) for field in fields.split(",")))
"""


class NvidiaSmi:
    """Two GPUs. A file named after one holds the id of the process that computes on it."""

    def __init__(self, directory):
        self.directory = directory
        directory.mkdir()
        common = {"name": "Model X", "driver_version": "550.90.12"}
        gpus = [
            {"index": 0, "uuid": UUIDS[0], "memory.total": 81_920, "compute_cap": 9.0, **common},
            {"index": 1, "uuid": UUIDS[1], "memory.total": 40_960, "compute_cap": 8.0, **common},
        ]
        head = f"#!{sys.executable} -IS\nGPUS, FORMAT = {gpus}, '--format=csv,noheader,nounits'"
        (directory / "nvidia-smi").write_text(head + _PROGRAM)
        (directory / "nvidia-smi").chmod(0o755)
        (directory / "pynvml.py").write_text("raise ImportError")  # Or a real GPU would be found.

    def environment(self, lab, visible="0,1"):
        path = f"{self.directory}{os.pathsep}{lab.env['PATH']}"
        return {"PATH": path, "PYTHONPATH": str(self.directory), "CUDA_VISIBLE_DEVICES": visible}
