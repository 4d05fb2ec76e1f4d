from dataclasses import replace

import pytest
import torch

from benchmarks import gpu
from pbrl.compute.device import prepare
from pbrl.settings import SacSettings, Settings
from tests.support import finished, series

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no GPU")
SMALL = SacSettings(width=64, batch=64, layer_norm=True, policy_every=2)


def test_the_gpu_benchmark_s_check_tells_another_update_from_the_same():
    expected = gpu.sac_movement(SMALL, gpu.CPU)
    assert gpu.difference(gpu.sac_movement(SMALL, gpu.CPU), expected) == 0
    other = replace(SMALL, policy_every=1)
    assert gpu.difference(gpu.sac_movement(other, gpu.CPU), expected) > gpu.TOLERANCE


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_without_a_gpu_auto_is_the_cpu_and_cuda_is_refused():
    assert prepare(Settings(device="auto")).type == "cpu"
    with pytest.raises(RuntimeError, match="pbrl doctor"):
        prepare(Settings(device="cuda"))


@needs_cuda
def test_captured_updates_equal_the_cpu_s():
    cuda = prepare(Settings(device="cuda"))
    sac = gpu.sac_movement(SMALL, cuda), gpu.sac_movement(SMALL, gpu.CPU)
    assert gpu.difference(*sac) < gpu.TOLERANCE
    assert gpu.difference(gpu.reed_movement(cuda), gpu.reed_movement(gpu.CPU)) < gpu.TOLERANCE


@needs_cuda
@pytest.mark.parametrize("precision", ["fp32", "tf32", "bf16"])
def test_an_experiment_finishes_on_a_gpu(tmp_path, precision):
    experiment = finished(tmp_path, "device=cuda", f"precision={precision}")
    assert series(experiment, "labels/total")[-1] == (80, 8)
