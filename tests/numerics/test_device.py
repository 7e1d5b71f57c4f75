import sys
from types import SimpleNamespace

import numpy as np
import pytest

from bidsapp.numerics.device import free_bytes, resolve_device, to_device, to_host


def test_arrays_return_from_every_device(device):
    values = np.arange(6, dtype=np.float32).reshape(2, 3)
    doubled = to_host(2 * to_device(values, resolve_device(device)))
    np.testing.assert_array_equal(doubled, 2 * values, strict=True)
    assert free_bytes(device) > 0


def test_the_stand_in_gpu_refuses_host_arrays(strict_gpu):
    assert resolve_device("auto") == "cuda"
    with pytest.raises((TypeError, ValueError, RuntimeError)):
        to_device(np.ones(2), "cuda") + np.ones(2)


def no_driver(*args):
    raise RuntimeError("cudaErrorInsufficientDriver")


@pytest.mark.parametrize(
    ("cupy", "reason"),
    [(None, "not installed"), (SimpleNamespace(exp=no_driver, ones=no_driver), "Driver")],
)
def test_without_a_gpu_auto_takes_the_cpu_and_cuda_says_why(monkeypatch, cupy, reason):
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    assert resolve_device("auto") == "cpu"
    with pytest.raises(ValueError, match=reason):
        resolve_device("cuda")


@pytest.mark.parametrize(("limit", "expected"), [(0, 1030), (500, 300), (9000, 1030)])
def test_free_memory_counts_the_pool_and_respects_its_limit(monkeypatch, limit, expected):
    pool = SimpleNamespace(free_bytes=lambda: 30, used_bytes=lambda: 200, get_limit=lambda: limit)
    cuda = SimpleNamespace(Device=lambda: SimpleNamespace(mem_info=(1000, 4000)))
    cupy = SimpleNamespace(cuda=cuda, get_default_memory_pool=lambda: pool)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    assert free_bytes("cuda") == expected


def test_unknown_device():
    with pytest.raises(ValueError, match="auto, cpu, cuda"):
        resolve_device("gpu")
