"""DTensors, on two gloo ranks."""

import os

import pytest
import torch
import torch.distributed as dist

import trollfn
from tests.support.cases import CASES, arrivals, assert_matches, differentiable, gappy, gradients, needs_torch, packed
from tests.support.steps import damped


def calls():
    """Functions of x, y, times and ids, and whether each has a gradient."""
    for case in CASES:
        yield case.id, lambda x, y, times, ids, case=case: case(x, y, **case.options(5)), differentiable(case)
        if case.name in ("std", "median", "shift"):
            yield case.id, lambda x, y, times, ids, case=case: case(x, y, **case.options(5), segments=ids), True
        if case.name in ("std", "median") and case.takes_times:
            yield case.id, lambda x, y, times, ids, case=case: case(x, y, **case.timed(times), segments=ids), True
    others = {
        "stats": lambda x, y, *_: sum(trollfn.rolling_stats(x, 3, ("mean", "max", "count")).values()),
        "quantiles": lambda x, y, *_: trollfn.rolling_quantile(x, 3, [0.2, 0.7]).sum(0),
        "learned decay": lambda x, y, *_: trollfn.ewm_var(x, span=y * y + 2),
        "plain times": lambda x, y, *_: trollfn.rolling_mean(x, 9, times=torch.arange(12) ** 2),
        "several windows": lambda x, y, *_: trollfn.rolling_std(x, [3, 5]).sum(0),
        "a window for each step": lambda x, y, times, ids: trollfn.rolling_std(x, ids + 4),
        "at": lambda x, y, times, ids: trollfn.rolling_median(x, 9, times=times, at=times + ids),
        "groups": lambda x, y, times, ids: trollfn.ewm_var(x, 0.3, groups=ids),
        "affine_scan": lambda x, y, *_: trollfn.affine_scan(y, y * y, initial=y[..., 0]),
        "affine_scan of numbers": lambda x, y, *_: trollfn.affine_scan(0.5, y, initial=1.0),
        "scan": lambda x, y, times, ids: damped(x, y.sigmoid(), segments=ids, nan_policy="omit"),
        "weights": lambda x, y, times, ids: trollfn.rolling_std(x, 5, sample_weights=y * y, segments=ids),
        "fit": lambda x, y, *_: trollfn.ewm_ols(x, [y, y * y], 0.1, ridge=0.1).coefficients[1],
        "wide fit": lambda x, y, *_: trollfn.rolling_ols(x, [(y * k).cos() for k in range(6)], 5, ridge=0.1).r2,
        "starting value": lambda x, y, *_: trollfn.ewm_mean(x, 0.1, adjust=False, initial=1.0),
        "across": lambda x, y, times, ids: trollfn.cross_zscore(x, across=-1, groups=ids),
        "shared across": lambda x, y, *_: trollfn.cross_corr(x, y, across=-1),
        "quantiles across": lambda x, y, *_: trollfn.cross_quantile(x, [0.2, 0.7], across=-1).sum(0),
        "plain groups": lambda x, y, *_: trollfn.cross_std(x, across=-1, groups=torch.arange(12) % 3),
        "time first": lambda x, y, *_: trollfn.rolling_cov(x.permute(2, 0, 1), y.permute(2, 0, 1), 3, dim=0).permute(
            1, 2, 0
        ),
    }
    yield from ((name, call, True) for name, call in others.items())


def on_each_rank(rank, rendezvous):
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
    from torch.distributed.tensor.debug import CommDebugMode

    import trollfn.distributed

    os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "TROLLFN_BACKEND": "tensor"}
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{rendezvous}", rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    torch.manual_seed(0)
    shape = (4, 3, 12)  # Three series do not divide evenly.
    plain = [gappy(*shape), gappy(*shape, missing=0), arrivals(*shape), packed(*shape), torch.randn(shape).double()]

    def run(call, x, y, times, ids, cotangent):
        return [call(x, y, times, ids), *gradients(lambda x, y: call(x, y, times, ids), [x, y], cotangent)]

    for dim in range(3):
        sharded = [distribute_tensor(each, mesh, [Shard(dim)]) for each in plain]
        for name, call, has_gradient in calls():
            with CommDebugMode() as traffic:
                got = run(call, *sharded)
            assert (traffic.get_total_counts() > 0) == (dim == 2), (name, dim)
            assert got[0].placements == (Replicate() if dim == 2 else Shard(dim),), (name, dim)
            for each, want in zip(got[: 3 if has_gradient else 1], run(call, *plain), strict=False):
                assert_matches(each.full_tensor() if hasattr(each, "full_tensor") else each, want)

    # A parameter that all series share gets a term of its gradient from each rank.
    x, cotangent = (distribute_tensor(each, mesh, [Shard(0)]) for each in (plain[0], plain[4]))
    for call, parameter in ((trollfn.rolling_weighted_mean, torch.rand(3)), (trollfn.ewm_mean, torch.tensor(0.3))):
        replica = distribute_tensor(parameter.double(), mesh, [Replicate()])
        with CommDebugMode() as traffic:
            got = gradients(call, [x, replica], cotangent)[1]
        assert traffic.get_total_counts() == 0
        assert_matches(got.full_tensor(), gradients(call, [plain[0], parameter.double()], plain[4])[1])
    compiled = torch.compile(trollfn.rolling_std, fullgraph=True, backend="aot_eager")
    assert_matches(compiled(x, 3).full_tensor(), trollfn.rolling_std(plain[0], 3))
    dist.destroy_process_group()


@pytest.mark.slow
@needs_torch("2.11", "for the DTensor operations around an op")
@pytest.mark.skipif(not dist.is_available(), reason="this torch has no distributed package")
def test_sharded_by_series_without_communication_and_by_time_with_it(tmp_path):
    torch.multiprocessing.spawn(on_each_rank, (tmp_path / "rendezvous",), nprocs=2)
