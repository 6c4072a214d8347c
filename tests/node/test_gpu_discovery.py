"""Finding and choosing GPUs. NVIDIA's real bindings run here, over a stand-in for its library."""

import pynvml
import pytest

from qyard.node.machine.gpus import choose
from qyard.node.machine.nvidia import Gpu, find_gpus

FOUND = [Gpu("GPU-aa11", 0), Gpu("GPU-aa22", 1), Gpu("GPU-bb33", 2)]


@pytest.mark.parametrize(
    ("found", "declared", "visible", "offered"),
    [
        (FOUND, None, None, "GPU-aa11 GPU-aa22 GPU-bb33"),
        (FOUND, None, "", ""),
        (FOUND, None, "2, 0,2", "GPU-bb33 GPU-aa11"),
        (FOUND, None, "0,-1,1", "GPU-aa11"),
        (FOUND, None, "GPU-b,GPU-aa,0", "GPU-bb33"),
        (FOUND, None, "MIG-cc44", "MIG-cc44"),
        (FOUND, 2, None, "GPU-aa11 GPU-aa22"),
        (FOUND, 8, "1", "GPU-aa22"),
        (FOUND, ["1", "GPU-aa22", "MIG-cc44"], None, "GPU-aa22 MIG-cc44"),
        (FOUND, ["0", "1"], "GPU-aa2", "GPU-aa22"),
        ([], None, "0", ""),
        ([], 2, None, "0 1"),
        ([], 2, "3,5,7", "3 5"),
        ([], ["GPU-x", "GPU-y"], "GPU-y", "GPU-y"),
    ],
)
def test_the_settings_and_the_daemons_own_environment_narrow_the_choice(
    found, declared, visible, offered
):
    assert [gpu.uuid for gpu in choose(found, declared, visible)] == offered.split()


def put(*pairs):
    for place, value in pairs:
        getattr(place, "_obj", place).value = value
    return pynvml.NVML_SUCCESS


class Library:
    """libnvidia-ml with two devices, of which the first has fallen off the bus."""

    users = 0

    def nvmlInitWithFlags(self, flags):
        self.users += 1
        return put()

    def nvmlShutdown(self):
        self.users -= 1
        return put()

    def nvmlDeviceGetCount_v2(self, count):
        return put((count, 2))

    def nvmlDeviceGetHandleByIndex_v2(self, index, handle):
        return put() if index.value else pynvml.NVML_ERROR_GPU_IS_LOST

    def nvmlDeviceGetUUID(self, handle, text, size):
        return put((text, b"GPU-aa22"))

    def nvmlDeviceGetName(self, handle, text, size):
        return put((text, b"Model X"))

    def nvmlSystemGetDriverVersion(self, text, size):
        return put((text, b"550.90.12"))

    def nvmlSystemGetCudaDriverVersion(self, version):
        return put((version, 12_040))

    def nvmlDeviceGetCudaComputeCapability(self, handle, major, minor):
        return put((major, 8), (minor, 6))

    def nvmlDeviceGetMemoryInfo(self, handle, memory):
        memory._obj.total = 24 << 30
        return put()

    def nvmlDeviceGetComputeRunningProcesses_v3(self, handle, count, processes):
        put((count, 1))
        if processes is None:
            return pynvml.NVML_ERROR_INSUFFICIENT_SIZE
        processes[0].pid = 4321
        return put()


def test_nvml_gives_the_devices_that_answer_and_is_let_go(monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlLib", library := Library())
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    assert find_gpus() == [Gpu("GPU-aa22", 1, "Model X", 24_576, 8.6, "550.90.12", (4321,), 12_040)]
    assert library.users == 0
