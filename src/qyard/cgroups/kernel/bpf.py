"""v2's device filter: a small BPF program, attached to the job's group."""

import ctypes
import errno
import os
import struct

from qyard.cgroups.kernel.device_access import Access
from qyard.cgroups.settings import DeviceNumber

_SYSCALLS = {"x86_64": 321, "aarch64": 280, "riscv64": 280, "ppc64le": 361}
_PROG_LOAD, _PROG_ATTACH = 5, 8
_PROG_TYPE_CGROUP_DEVICE, _ATTACH_CGROUP_DEVICE = 15, 6
_ALLOW_MULTI = 2  # Filters above and below ours apply as well.
_MOST_PROGRAMS = 64

_LOAD_WORD, _MOVE, _AND, _SHIFT_RIGHT = 0x61, 0xB7, 0x57, 0x77
_SKIP_UNLESS_EQUAL, _EXIT = 0x55, 0x95
_RESULT, _CONTEXT, _TYPE, _WANTED, _MAJOR, _MINOR = range(6)  # Registers.
_TYPES = {"b": 1, "c": 2}
_ACCESS_BITS = {"m": 1, "r": 2, "w": 4}


class Filters:
    """Loading a program costs far more than attaching it, so they are kept."""

    def __init__(self) -> None:
        self._loaded: dict[Access, int] = {}  # The least recently used first.

    def load(self, access: Access) -> int:
        if (program := self._loaded.pop(access, None)) is None:
            code = assemble(access)
            buffer, licence = ctypes.create_string_buffer(code), ctypes.create_string_buffer(1)
            addresses = ctypes.addressof(buffer), ctypes.addressof(licence)
            head = _PROG_TYPE_CGROUP_DEVICE, len(code) // 8
            program = _bpf(_PROG_LOAD, struct.pack("=IIQQ", *head, *addresses))
        self._loaded[access] = program
        if len(self._loaded) > _MOST_PROGRAMS:
            os.close(self._loaded.pop(next(iter(self._loaded))))
        return program

    def attach(self, group: str, access: Access) -> None:
        """The kernel detaches it when the group is removed."""
        program = self.load(access)
        target = os.open(group, os.O_RDONLY | os.O_DIRECTORY)
        try:
            how = _ATTACH_CGROUP_DEVICE, _ALLOW_MULTI
            _bpf(_PROG_ATTACH, struct.pack("=IIII", target, program, *how))
        finally:
            os.close(target)

    def close(self) -> None:
        while self._loaded:
            os.close(self._loaded.popitem()[1])


def assemble(access: Access) -> bytes:
    """Each rule that matches strikes its letters from those wanted, until none is left."""
    code = [_step(_LOAD_WORD, _WANTED, source=_CONTEXT), _step(_SHIFT_RIGHT, _WANTED, 16)]
    for major, minor in access.forbidden:
        code += _if_device("c", major, minor, _verdict(0))
    for rule in access.allowed:
        kept = 7 & ~sum(_ACCESS_BITS[letter] for letter in rule.access)
        body = [_step(_AND, _WANTED, kept), _step(_SKIP_UNLESS_EQUAL, _WANTED, 0, offset=2)]
        code += _if_device(rule.type, rule.major, rule.minor, body + _verdict(1))
    return b"".join(code + _verdict(0))


def _if_device(
    kind: str, major: DeviceNumber, minor: DeviceNumber, body: list[bytes]
) -> list[bytes]:
    """Loads the numbers afresh, or the verifier would follow every path with what it has learnt."""
    for register, offset, number in (_MINOR, 8, minor), (_MAJOR, 4, major):
        if number != "*":
            load = _step(_LOAD_WORD, register, source=_CONTEXT, offset=offset)
            body = [load, _step(_SKIP_UNLESS_EQUAL, register, number, offset=len(body)), *body]
    load_type = [_step(_LOAD_WORD, _TYPE, source=_CONTEXT), _step(_AND, _TYPE, 0xFFFF)]
    return [*load_type, _step(_SKIP_UNLESS_EQUAL, _TYPE, _TYPES[kind], offset=len(body)), *body]


def _verdict(value: int) -> list[bytes]:
    return [_step(_MOVE, _RESULT, value), _step(_EXIT, 0)]


def _step(opcode: int, target: int, value: int = 0, *, source: int = 0, offset: int = 0) -> bytes:
    return struct.pack("<BBhi", opcode, target | source << 4, offset, value)


_libc = ctypes.CDLL(None, use_errno=True)


def _bpf(command: int, attributes: bytes) -> int:
    if (number := _SYSCALLS.get(machine := os.uname().machine)) is None:
        raise OSError(errno.ENOSYS, f"qyard has no BPF device filter for {machine}")
    buffer = ctypes.create_string_buffer(attributes, 128)
    arguments = ctypes.c_long(number), ctypes.c_long(command), buffer, ctypes.c_long(len(buffer))
    if (result := int(_libc.syscall(*arguments))) < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"the kernel refuses the BPF device filter: {os.strerror(code)}")
    return result
