"""One history, sharded over time on two and three gloo ranks."""

import contextlib
import datetime
import functools
import os

import pytest
import torch
import torch.distributed as dist
from torch.utils._python_dispatch import TorchDispatchMode

import trollfn
from tests.api.test_custom import COMPOSED, unfusable
from tests.streaming.test_stream import streams
from tests.streaming.test_stream_functions import features
from tests.support.cases import CASES, arrivals, assert_matches, gappy, gradients, packed
from tests.support.steps import damped
from trollfn._streaming.lockstep import MESSAGE_BYTES

pytestmark = pytest.mark.skipif(not dist.is_available(), reason="this torch has no distributed package")
LABELLED = ("rolling_std", "rolling_median", "expanding_residual", "expanding_argmax", "ewm_corr", "shift", "ffill")


def functions():
    """Of x, y, times and ids."""
    for case in filter(streams, CASES):
        yield case.id, lambda x, y, times, ids, case=case: case(x, y, **case.options(9))
        if case.id in LABELLED:
            yield case.id, lambda x, y, times, ids, case=case: case(x, y, **case.options(9), segments=ids)
        if case.id in LABELLED and case.takes_times:
            yield case.id, lambda x, y, times, ids, case=case: case(x, y, **case.timed(times, 9), segments=ids)
    untraced = unfusable()
    yield from {
        "gaps": lambda x, y, times, ids: trollfn.ewm_var(x, halflife=3, times=times, adjust=False, segments=ids),
        "learned decay": lambda x, y, *_: trollfn.ewm_std(x, span=y * y + 2, adjust=False),
        "own": lambda x, *_: trollfn.expanding_statistic(COMPOSED, x) + trollfn.rolling_statistic(COMPOSED, x, 4),
        "untraced": lambda x, *_: trollfn.expanding_statistic(untraced, x),
        "no limit": lambda x, *_: trollfn.ffill(x) + trollfn.rolling_mean(x, 10**12, min_periods=1),
        "far back": lambda x, *_: trollfn.shift(x, 10**12, mode="clamp"),
        "integers": lambda x, y, times, ids: trollfn.diff(times) * x,
        "weights": lambda x, y, times, ids: trollfn.expanding_std(x, sample_weights=y * y, segments=ids),
        "fits": lambda x, y, *_: sum(
            fit(x, [(y * k).cos() for k in range(1, size)], ridge=0.1).r2
            for fit in (trollfn.expanding_ols, functools.partial(trollfn.ewm_ols, alpha=0.1))
            for size in (3, 8)
        ),
        "starting value": lambda x, *_: trollfn.ewm_mean(x, 0.1, adjust=False, initial="mean", min_periods=9),
        "matrices": lambda x, *_: sum(
            each[..., 0].mT for each in (trollfn.rolling_cov_matrix(x, 9), trollfn.expanding_cov_matrix(x))
        ),
        "scan": lambda x, y, times, ids: damped(x, 0.2, segments=ids, nan_policy="omit"),
        "affine": lambda x, y, *_: trollfn.affine_scan(y.tanh(), y) + trollfn.affine_scan(0.5j, y, initial=1.0).real,
        "composed": lambda x, y, times, ids: features(x, y, times)["calm"] + features(x, y, times)["flow"],
    }.items()


class Traffic(TorchDispatchMode):
    """The bytes that this rank gives to collectives."""

    sent = 0

    def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
        if any(each.__name__ == "DTensor" for each in types):
            return NotImplemented
        if "c10d" in op.namespace:
            self.sent += arguments[op.__name__.startswith("allgather")][0].nbytes
        return op(*arguments, **keywords or {})


def check_answers(mesh, length, chosen):
    from torch.distributed.tensor import Shard, distribute_tensor

    plain = [
        gappy(2, length, missing=0.25),
        gappy(2, length, missing=0),
        arrivals(2, length),
        packed(2, length, mean=9),
    ]
    cotangent = torch.randn(2, length, dtype=torch.float64)
    *sharded, its_cotangent = (distribute_tensor(each, mesh, [Shard(1)]) for each in (*plain, cotangent))
    for name, fn in chosen:

        def spread(x, y, fn=fn):
            return trollfn.distributed.over_time(fn, x, y, *sharded[2:], capacity=30)

        got = spread(*sharded[:2])
        assert got.placements == (Shard(1),), name
        assert_matches(got.full_tensor(), fn(*plain), 1e-9)
        wanted = gradients(lambda x, y, fn=fn: fn(x, y, *plain[2:]), plain[:2], cotangent)
        for each, want in zip(gradients(spread, sharded[:2], its_cotangent), wanted, strict=True):
            assert_matches(each.full_tensor(), want, 1e-8)


def bytes_sent(mesh, length):
    """Forward and backward, for 2 series with time first and a learned span."""
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor

    def fn(x, span):
        return trollfn.expanding_mean(trollfn.ewm_mean(trollfn.rolling_std(x, 10, dim=0), span=span, dim=0), dim=0)

    x, span = gappy(length, 2, missing=0), torch.tensor(5.0, dtype=torch.float64, requires_grad=True)
    shards = distribute_tensor(x, mesh, [Shard(0)]).requires_grad_()
    replica = distribute_tensor(span.detach(), mesh, [Replicate()]).requires_grad_()
    with Traffic() as forward:
        result = trollfn.distributed.over_time(fn, shards, span=replica, out_dims=0)
    with Traffic() as backward:
        by_span = torch.autograd.grad(result.to_local().nansum(), [replica, shards])[0]
    assert_matches(by_span.full_tensor(), *torch.autograd.grad(fn(x, span).nansum(), span), 1e-9)
    return forward.sent, backward.sent


def check_errors(mesh):
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor

    x = distribute_tensor(gappy(2, 12), mesh, [Shard(1)])
    for error, fn, series, message in [
        (TypeError, trollfn.diff, [gappy(12)], "each of series must be a DTensor"),
        (ValueError, trollfn.diff, [x.redistribute(mesh, [Replicate()])], "placements of each of series"),
        (ValueError, torch.add, [x, distribute_tensor(gappy(2, 9), mesh, [Shard(1)])], "of one length"),
        (ValueError, trollfn.bfill, [x], "bfill cannot stream"),
        (ValueError, lambda x: x.T, [x], "as long as the shard"),
    ]:
        with pytest.raises(error, match=message):
            trollfn.distributed.over_time(fn, *series)


def joined(rank, ranks, rendezvous):
    from torch.distributed.tensor import init_device_mesh

    import trollfn.distributed  # noqa: F401

    os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "TROLLFN_BACKEND": "tensor" if ranks == 3 else "llvm"}
    torch.set_num_threads(1)
    dist.init_process_group(
        "gloo", f"file://{rendezvous}", rank=rank, world_size=ranks, timeout=datetime.timedelta(seconds=60)
    )
    torch.manual_seed(0)
    return init_device_mesh("cpu", (ranks,))


def on_each_rank(rank, ranks, rendezvous):
    mesh = joined(rank, ranks, rendezvous)
    if ranks == 2:  # Each rank compiles its own kernels, so here one statistic stands for its engine.
        others = {case.id for case in CASES} - {*LABELLED}
        check_answers(mesh, 41, [each for each in functions() if each[0] not in others])
    else:  # Each shard is shorter than the window, and then the last rank has nothing.
        check_answers(mesh, 17, functions())
        check_answers(mesh, 4, [each for each in functions() if each[0] in LABELLED or "rolling" not in each[0]])
    # A window of 10; five maps of three numbers; and the four fields of a mean. Each is a float64 for each series.
    # A message announces each of those seven exchanges, and one more the end.
    forward, backward = bytes_sent(mesh, 60)
    assert forward == (10 + 5 * 3 + 4) * 8 * 2 + (7 + 1) * MESSAGE_BYTES
    assert 0 < backward <= ranks * forward
    assert bytes_sent(mesh, 6000) == (forward, backward)
    check_errors(mesh)
    dist.destroy_process_group()


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [2, 3])
def test_answers_gradients_and_traffic(ranks, tmp_path):
    torch.multiprocessing.spawn(on_each_rank, (ranks, tmp_path / "rendezvous"), nprocs=ranks)


def fail_on_one_rank(rank, ranks, rendezvous):
    from torch.distributed.tensor import Shard, distribute_tensor

    mesh, plain = joined(rank, ranks, rendezvous), gappy(2, 30)
    x, over_time = distribute_tensor(plain, mesh, [Shard(1)]), trollfn.distributed.over_time

    def job(x, fails_at=None, error=None):
        for step, call in enumerate([lambda x: trollfn.rolling_sum(x, 3), lambda x: trollfn.ewm_mean(x, 0.5), abs]):
            if step == fails_at:
                raise error
            x = call(x)
        return x

    def all_raise(kind, message, fn, *others, **options):
        with pytest.raises(kind, match=message):
            over_time(fn, x, *others, **options)
        assert_matches(over_time(job, x).full_tensor(), job(plain), 1e-9)

    def carries_on(x):
        with contextlib.suppress(ValueError):
            x = trollfn.diff(x)
        return trollfn.diff(x)

    for culprit in range(ranks):
        for step in range(3):  # before, between and after the exchanges
            all_raise(
                ValueError, "no data", job, fails_at=step if rank == culprit else None, error=ValueError("no data")
            )
    fails = rank == 1
    kind, message = (KeyError, "é{600}") if fails else (RuntimeError, "rank 1 raised KeyError: 'é")
    all_raise(kind, message, job, fails_at=1 if fails else None, error=KeyError("é" * 600))
    all_raise(ValueError, "no data", job, fails_at=rank, error=ValueError("no data"))
    all_raise(
        ValueError, "no data", functools.partial(job, fails_at=0, error=ValueError("no data")) if fails else carries_on
    )
    all_raise(TypeError, "fn must be", None if fails else job)
    all_raise(ValueError, "as long as the shard", lambda x: job(x)[:, fails:])
    all_raise(RuntimeError, "the same calls", abs if fails else job)
    all_raise(RuntimeError, "the same calls", lambda x: trollfn.rolling_sum(x, 3 + fails))
    crowded = distribute_tensor((10 * torch.arange(30)).clamp(max=240), mesh, [Shard(0)])  # in the last shard alone
    all_raise(ValueError, "capacity", lambda x, times: trollfn.rolling_sum(x, 15, times=times), crowded, capacity=3)

    # A rank that leaves out a backward pass meets the others' at its next job.
    total = over_time(job, x.detach().requires_grad_()).to_local().nansum()
    with pytest.raises(RuntimeError, match="backward pass"):
        over_time(job, x) if fails else total.backward()
    assert_matches(over_time(job, x).full_tensor(), job(plain), 1e-9)
    dist.destroy_process_group()


@pytest.mark.slow
def test_an_error_on_one_rank_is_raised_on_all_and_the_next_job_works(tmp_path):
    torch.multiprocessing.spawn(fail_on_one_rank, (3, tmp_path / "rendezvous"), nprocs=3)
