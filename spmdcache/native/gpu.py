"""Whether a command leaves the GPU architecture to the machine, and what this machine has.

Every rank asks, so no process is started and no context is made.
"""

from __future__ import annotations

import ctypes
import functools
import os
import re
from pathlib import Path
from typing import NamedTuple

VARIABLES = (
    *("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"),
    *("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "HSA_OVERRIDE_GFX_VERSION"),
)
NONE = "no GPU"

_NATIVE = re.compile(
    r" --?(arch|gpu-architecture|offload-arch|cuda-gpu-arch|amdgpu-target)[= ]+(\S*,)?native\b"
    r"| -gpu=\S*\bccnative\b| -Xopenmp-target\S* -march=native\b"
)
# hipcc, clang's OpenMP and NVIDIA's HPC compilers look at the machine unless they are told.
_OFFLOADS = re.compile(
    r"[ /]hipcc(\.\w+)? | -fopenmp-targets=\S*(nvptx|amdgcn)"
    r"| -(acc|stdpar|cuda) | -(acc|stdpar|mp|target)=\S*\bgpu\b"
)
_NAMED = re.compile(r" -\S+[= ](\S*\W)?(gfx\d|sm_\d|compute_\d)| -gpu=\S*\bcc(\d|all)")

_AMD_NODES = "/sys/class/kfd/kfd/topology/nodes"
_NO_PERMISSION = 4  # NVML's answer for a device that the scheduler has given to another job
_CAPABILITY = (75, 76)  # the driver's attributes for its major and minor number


class _Device(NamedTuple):
    architecture: str
    uuid: str = ""
    model: str = ""


def is_left_to_machine(command_line: str) -> bool:
    text = " ".join(["", *re.sub("[\"']", "", command_line).split(), ""])
    return bool(_NATIVE.search(text) or (_OFFLOADS.search(text) and not _NAMED.search(text)))


def visible() -> str:
    """The architectures that a compiler would find if this process started it now."""
    return " ".join((*_nvidia(), *_amd())) or NONE


def _nvidia() -> list[str]:
    choice = os.environ.get("CUDA_VISIBLE_DEVICES")
    if choice is not None and not re.match(r"\s*(\d|GPU-|MIG-)", choice):
        return []
    if (devices := _from_nvml()) is None:
        seen, first_choice = _from_driver()
        return seen if choice == first_choice else [*seen, f"{first_choice} then {choice}"]
    if choice is None:
        return _architectures(devices)
    is_uniform = len(_architectures(devices)) <= 1
    is_in_bus_order = os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    chosen: list[_Device] = []
    for word in map(str.strip, choice.split(",")):
        if word.startswith("GPU-"):
            found = [each for each in devices if each.uuid.startswith(word)]
        elif word.isdecimal() and (is_uniform or is_in_bus_order):
            found = devices[int(word) :][:1]
        elif word.startswith("MIG-") and is_uniform:
            found = devices[:1]
        elif word.isdecimal() or word.startswith("MIG-"):
            # CUDA numbers the fastest first, by its own rule. The same models give the same order.
            order = "by bus" if is_in_bus_order else "by speed"
            return [f"{choice} {order} of", *(f"{d.architecture} ({d.model})" for d in devices)]
        else:
            found = []
        if len(found) != 1:  # CUDA ignores the rest of the list
            break
        chosen += found
    return _architectures(chosen)


def _architectures(devices: list[_Device]) -> list[str]:
    return sorted({each.architecture for each in devices})


@functools.cache
def _from_nvml() -> list[_Device] | None:
    """All devices, in the order of the bus. CUDA is not started, so a fork can still use it."""
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        _check(nvml.nvmlInit_v2())
        try:
            count = ctypes.c_uint()
            _check(nvml.nvmlDeviceGetCount_v2(ctypes.byref(count)))
            return [*filter(None, (_nvml_device(nvml, index) for index in range(count.value)))]
        finally:
            nvml.nvmlShutdown()
    except (OSError, AttributeError):
        return None


def _nvml_device(nvml: ctypes.CDLL, index: int) -> _Device | None:
    handle, major, minor = ctypes.c_void_p(), ctypes.c_int(), ctypes.c_int()
    status = nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(handle))
    if status == _NO_PERMISSION:
        return None
    _check(status)
    _check(nvml.nvmlDeviceGetCudaComputeCapability(handle, *map(ctypes.byref, (major, minor))))
    uuid, model = ctypes.create_string_buffer(96), ctypes.create_string_buffer(96)
    _check(nvml.nvmlDeviceGetUUID(handle, uuid, len(uuid)))
    _check(nvml.nvmlDeviceGetName(handle, model, len(model)))
    return _Device(f"sm_{major.value}{minor.value}", *map(os.fsdecode, (uuid.value, model.value)))


def _from_driver() -> tuple[list[str], str | None]:
    """What CUDA itself sees, and the choice of devices, which it reads once in a process."""
    try:
        return _ask_driver()
    except (OSError, AttributeError):
        return [], os.environ.get("CUDA_VISIBLE_DEVICES")


@functools.cache
def _ask_driver() -> tuple[list[str], str | None]:
    driver, count, found = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), []
    if not driver.cuInit(0):
        _check(driver.cuDeviceGetCount(ctypes.byref(count)))
    for index in range(count.value):
        device, numbers = ctypes.c_int(), (ctypes.c_int(), ctypes.c_int())
        _check(driver.cuDeviceGet(ctypes.byref(device), index))
        for number, attribute in zip(numbers, _CAPABILITY, strict=True):
            _check(driver.cuDeviceGetAttribute(ctypes.byref(number), attribute, device))
        found.append(_Device(f"sm_{numbers[0].value}{numbers[1].value}"))
    return _architectures(found), os.environ.get("CUDA_VISIBLE_DEVICES")


def _check(status: int) -> None:
    if status:
        raise OSError(f"status {status}")


def _amd() -> list[str]:
    """ROCm's tools differ in which variables they obey, so each counts wherever it could."""
    found = []
    for node in sorted(Path(_AMD_NODES).glob("*/properties")):
        try:
            version = re.search(r"^gfx_target_version ([1-9]\d*)", node.read_text(), re.MULTILINE)
        except OSError:  # another job's device
            continue
        if version:
            major, rest = divmod(int(version[1]), 10_000)
            found.append(f"gfx{major}{rest // 100:x}{rest % 100:x}")
    values = {name: os.environ[name] for name in VARIABLES if found and name in os.environ}
    if len(set(found)) == 1:  # a choice among equals matters only if it leaves none
        choice = re.compile(r"\d+(,\d+)*|GPU-.*|PCI_BUS_ID|FASTEST_FIRST")
        values = {name: value for name, value in values.items() if not choice.fullmatch(value)}
        del found[1:]
    return [*found, *(f"{name}={value}" for name, value in values.items())]
