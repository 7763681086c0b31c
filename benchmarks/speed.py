"""Time pyqad and its peers in one run, and print the tables of docs/speed.md.

    python benchmarks/speed.py [--device cuda] [--threads N] [section ...]

Both sides get the same threads, depth, width, batch size, learning rate and steps, with no batch norm and no
training noise. Our times are whole calls of the public interface, set-up included; the peers' are bare loops.
"""

import argparse
import contextlib
import io
from functools import partial

import numpy as np
import studies
import torch
from measure import Problem, heading, on_cores, ratio, row, timed
from peers import AFFINE_PEERS, AdjointFFJORD, Peer
from threadpoolctl import threadpool_limits

import pyqad

QUALITY = ("log-likelihood / AUC", "peer's")
AFFINE_CASES = [  # Each case has the features, the width, the linear layers, the batch size and the steps.
    (13, 16, 2, 128, 1000),
    (13, 64, 3, 64, 600),
    (21, 128, 3, 128, 400),
    (21, 1024, 2, 128, 200),
    (21, 512, 3, 128, 150),
    (21, 1024, 3, 128, 60),
]


def fit_stack(kind, problem, members, steps, **settings):
    """Fit `members` detectors together. Return the seconds per member, and the detectors."""
    settings = {"max_iter": steps, "patience": None, "noise": 0.0, "schedule": "constant"} | settings
    settings |= {"warp": 0.0} if hasattr(kind, "warp") else {}  # the peers have no map of the columns
    detectors = [kind(random_state=seed, **settings) for seed in range(members)]
    fit = partial(pyqad.fit_many, detectors, [problem.train] * members, [problem.validation] * members)
    return timed(fit)[0] / members, detectors


def fastest_affine_peer(kind, problem, hdim, nlayers, batchsize, steps, device):
    """Train each peer. Return the fastest one's seconds, its name and its model."""
    results = []
    for name, build in AFFINE_PEERS.items():
        peer = Peer(partial(build, kind, 4, hdim, nlayers), problem.train, lr=1e-3, batchsize=batchsize, device=device)
        results.append((timed(partial(peer.train, steps))[0], name, peer))
    return min(results)


def peak_flops(device):
    matrix = torch.randn(2048, 2048, device=device)
    products = [partial(torch.mm, matrix, matrix), partial(np.matmul, *[matrix.cpu().numpy()] * 2)]
    return 2 * 2048**3 / min(timed(product, 3)[0] for product in products)


def affine(device, members):
    peak = peak_flops(device)
    columns = ("model (features, width, layers, batch)", "peer ms", "alone", f"stack of {members}", "of peak")
    heading(f"Training, per model and step (peak {peak / 1e9:.0f} GFLOP/s)", *columns, *QUALITY)
    for kind in (pyqad.MAF, pyqad.RealNVP):
        for features, hdim, nlayers, batchsize, steps in AFFINE_CASES:
            problem = Problem.make(features)
            theirs, name, peer = fastest_affine_peer(kind.__name__, problem, hdim, nlayers, batchsize, steps, device)
            settings = {"hdim": hdim, "nlayers": nlayers, "batchsize": batchsize, "lr": 1e-3, "device": device}
            fit = partial(fit_stack, kind, problem, **settings)
            alone, (detector,) = fit(1, steps)
            # A CPU trains wide members one after another, so two take as long each as fifteen.
            stacked, _ = fit(members if hdim <= 128 else 2 if device == "cpu" else 15, steps)
            weights = sum(parameter.numel() for parameter in detector.scorer_.model.parameters())
            row(
                f"{kind.__name__} ({features}, {hdim}, {nlayers}, {batchsize})",
                f"{1e3 * theirs / steps:.2f} ({name})",
                ratio(theirs, alone),
                ratio(theirs, stacked),
                f"{6 * weights * batchsize * steps / stacked / peak:.0%}",
                problem.quality(detector),
                problem.quality(peer),
            )


def jax_maf(device, members):
    from jax_peers import MAF, JaxPeer

    columns = ("features, width, layers", "members", "JAX µs", "its compiling, s", "our µs", "speed")
    heading("MAF against compiled JAX, per model and step", *columns, *QUALITY)
    wide = 2 if device == "cpu" else 15
    cases = (13, 16, 2, 1), (13, 16, 2, 15), (13, 64, 2, members), (21, 128, 3, members), (21, 1024, 3, wide)
    for features, hdim, nlayers, count in cases:
        problem, steps = Problem.make(features, 2000), 1500 if device != "cpu" or hdim < 128 else 64_000 // hdim
        peer = JaxPeer(MAF(features, hdim, nlayers), problem.train, members=count, steps=steps, lr=1e-3)
        settings = {"hdim": hdim, "nlayers": nlayers, "lr": 1e-3, "device": device}
        fits = [fit_stack(pyqad.MAF, problem, count, steps, **settings) for _ in range(2)]
        theirs, ours = 1e6 * peer.seconds_per_member / steps, 1e6 * min(seconds for seconds, _ in fits) / steps
        qualities = problem.quality(fits[0][1][0]), problem.quality(peer)
        row(
            f"{features}, {hdim}, {nlayers}", count, theirs, peer.compile_seconds, ours, ratio(theirs, ours), *qualities
        )


def jax_ffjord(device, members):
    from jax_peers import FFJORD, JaxPeer

    columns = ("members", "diffrax s", "its compiling, s", "our s", "speed", "our steps")
    heading("FFJORD (13, 64): time per model to the log-likelihood of 300 steps on diffrax", *columns, *QUALITY)
    problem = Problem.make(13)
    for count in (1, members):
        peer = JaxPeer(FFJORD(13, 64, 1), problem.train, members=count, steps=300, lr=5e-3)
        steps, detector = steps_to_reach(problem.quality(peer), problem, hdim=64, device=device)
        theirs, (ours, _) = (
            peer.seconds_per_member,
            fit_stack(pyqad.FFJORD, problem, count, steps, hdim=64, device=device),
        )
        row(
            count,
            theirs,
            peer.compile_seconds,
            ours,
            ratio(theirs, ours),
            steps,
            *map(problem.quality, (detector, peer)),
        )


def steps_to_reach(goal, problem, **settings):
    """The steps after which our FFJORD has the held-out log-likelihood of `goal`, and that model."""
    for steps in (50, 75, 100, 150, 200, 300, 450, 700, 1000):
        _, (detector,) = fit_stack(pyqad.FFJORD, problem, 1, steps, **settings)
        if problem.quality(detector)[0] >= goal[0]:
            break
    return steps, detector


def jax_scoring(device, members):
    from jax_peers import FFJORD, MAF, JaxPeer

    problem = Problem.make(13, rows=1_000_000)
    small = problem._replace(train=problem.train[:20_000])
    heading("Scoring against compiled JAX, 13 features, width 64", "model", "rows", "ms", "JAX ms", "speed")
    for kind, model, many in ((pyqad.MAF, MAF(13, 64, 2), 1_000_000), (pyqad.FFJORD, FFJORD(13, 64, 1), 50_000)):
        _, (detector,) = fit_stack(kind, small, 1, 100, hdim=64, device=device)
        peer = JaxPeer(model, small.train, members=1, steps=100, lr=detector.lr)
        for rows, repeats in ((many, 2), (1, 30)):
            chunk = {"chunk": 2000 if device == "cpu" else 50_000}
            ours = timed(partial(detector.score_samples, problem.train[:rows]), repeats)[0]
            theirs = timed(partial(peer.score_samples, problem.train[:rows], **chunk), repeats)[0]
            row(kind.__name__, f"{rows:,}", 1e3 * ours, 1e3 * theirs, ratio(theirs, ours))


def variants(device, members):
    problem = Problem.make(21)
    heading("Our own variants, MAF (21, 64, 3), stack of 5", "variant", "ms per model and step", "speed", QUALITY[0])
    for batchsize, settings in ((128, {"act_scl": "relu"}), (1000, {"interval": (0.05, 0.1), "warmup": 0})):
        fit = partial(fit_stack, pyqad.MAF, problem, 5, 500, nlayers=3, batchsize=batchsize, device=device)
        (plain, plain_detectors), (varied, detectors) = fit(), fit(**settings)
        row(f"batch {batchsize}", 2 * plain, "1×", problem.quality(plain_detectors[0]))
        row(f"batch {batchsize}, {settings}", 2 * varied, ratio(plain, varied), problem.quality(detectors[0]))


def ffjord(device, members):
    columns = ("features, hidden layers", "peer s", "alone", f"stack of {members}", "our steps")
    heading("FFJORD, width 64: time to the log-likelihood of 300 adjoint steps", *columns, *QUALITY)
    for features, nhidden in ((2, 1), (13, 1), (60, 1), (13, 3)):
        problem = Problem.make(features)
        peer = Peer(partial(AdjointFFJORD, 64, nhidden), problem.train, lr=5e-3, batchsize=128, device=device)
        theirs, _ = timed(partial(peer.train, 300))
        goal = problem.quality(peer)
        steps, detector = steps_to_reach(goal, problem, nhidden=nhidden, hdim=64, device=device)
        fit = partial(fit_stack, pyqad.FFJORD, problem, steps=steps, nhidden=nhidden, hdim=64, device=device)
        row(
            f"{features}, {nhidden + 1}",
            theirs,
            ratio(theirs, fit(1)[0]),
            ratio(theirs, fit(members)[0]),
            steps,
            problem.quality(detector),
            goal,
        )


def scoring(device, members):
    problem = Problem.make(13, rows=1_000_000)
    small = problem._replace(train=problem.train[:20_000])
    heading("Scoring, 13 features, width 64", "model", "rows", "ms", "peer ms", "speed")
    for kind, many in ((pyqad.MAF, 1_000_000), (pyqad.RealNVP, 1_000_000), (pyqad.FFJORD, 50_000)):
        _, (detector,) = fit_stack(kind, small, 1, 100, hdim=64, device=device)
        affine_builds = [partial(build, kind.__name__, 4, 64, 2) for build in AFFINE_PEERS.values()]
        builds = [partial(AdjointFFJORD, 64, 1)] if kind is pyqad.FFJORD else affine_builds
        peers = [Peer(build, small.train, lr=detector.lr, batchsize=128, device=device).train(100) for build in builds]
        for rows, repeats in ((many, 1), (1, 30)):
            ours, *theirs = (
                timed(partial(m.score_samples, problem.train[:rows]), repeats)[0] for m in [detector, *peers]
            )
            row(kind.__name__, f"{rows:,}", 1e3 * ours, 1e3 * min(theirs), ratio(min(theirs), ours))


def sptn(device, members):
    heading("SPTN, 13 features, ms per model and step", "ncomp × nlayers, sharing", "alone", f"stack of {members}")
    for ncomp, nlayers, sharing in ((4, 2, "dense"), (8, 2, "all"), (4, 3, "none"), (16, 3, "dense")):
        steps = 20 if ncomp == 16 else 400
        settings = {"ncomp": ncomp, "nlayers": nlayers, "sharing": sharing, "device": device}
        seconds = (fit_stack(pyqad.SPTN, Problem.make(13), count, steps, **settings)[0] for count in (1, members))
        row(f"{ncomp} × {nlayers}, {sharing}", *(1e3 * each / steps for each in seconds))


def svdd(device, members):
    from pyod.models.deep_svdd import DeepSVDD

    problem = Problem.make(21, rows=12_800)
    peer = DeepSVDD(21, hidden_neurons=[64, 32], epochs=10, batch_size=128, dropout_rate=0.0, verbose=0, random_state=0)
    with contextlib.redirect_stdout(io.StringIO()):
        theirs, _ = timed(partial(peer.fit, problem.train))
    peer.score_samples = lambda X: -peer.decision_function(X)
    settings = {"hdim": 64, "zdim": 32, "nlayers": 2, "lr": peer.learning_rate, "device": device}
    fit = partial(fit_stack, pyqad.DeepSVDD, problem, steps=1000, **settings)
    (alone, (detector,)), (stacked, _) = fit(1), fit(members)
    heading("Deep SVDD, 1,000 steps", "PyOD s", "alone", f"stack of {members}", "AUC", "PyOD's")
    row(theirs, ratio(theirs, alone), ratio(theirs, stacked), problem.quality(detector)[1], problem.quality(peer)[1])


def wide_ffjord(device, members):
    problem = Problem.make(649)
    seconds, (detector,) = fit_stack(pyqad.FFJORD, problem, 1, 200, hdim=256, lr=1e-3, device=device)
    heading("FFJORD on 649 features, width 256", "ms per step", QUALITY[0])
    row(5 * seconds, problem.quality(detector))


SECTIONS = {
    each.__name__: each
    for each in (
        jax_maf,
        jax_ffjord,
        jax_scoring,
        affine,
        variants,
        ffjord,
        wide_ffjord,
        scoring,
        sptn,
        svdd,
        studies.study,
        studies.scale,
        studies.files,
    )
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)} (default: all)")
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N (default: %(default)s)")
    parser.add_argument("--threads", type=int, default=1, help="the threads of each side (default: %(default)s)")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    print(f"torch {torch.__version__}, {options.device}, {options.threads} thread(s)")
    with threadpool_limits(options.threads):
        warm_up = Problem.make(2)
        fit_stack(pyqad.MAF, warm_up, 1, 5, device=options.device)
        fastest_affine_peer("MAF", warm_up, 8, 2, 8, 5, options.device)
        for name in options.sections or SECTIONS:
            with on_cores(options.threads if name.startswith("jax") and options.device == "cpu" else None):
                SECTIONS[name](options.device, 15 if options.device == "cpu" else 300)


if __name__ == "__main__":
    main()
