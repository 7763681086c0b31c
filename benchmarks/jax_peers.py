"""The fastest peers that we know: models in plain JAX, mapped over their seeds, with all steps in one compiled loop."""

import os
from functools import partial
from itertools import pairwise

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # PyTorch needs the GPU too

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import optax
from measure import timed

jax.config.update("jax_default_matmul_precision", "highest")  # float32, as in PyTorch


def compiled(function, *arguments):
    """Return the seconds that compiling takes, and a call that waits for its result."""
    seconds, program = timed(lambda: jax.jit(function).lower(*arguments).compile())
    return seconds, lambda: jax.block_until_ready(program(*arguments))


def new_network(key, sizes):
    """Glorot weights, and a last layer of zeros."""
    keys = jax.random.split(key, len(sizes) - 1)
    weights = [jax.nn.initializers.glorot_uniform()(k, shape) for k, shape in zip(keys, pairwise(sizes), strict=True)]
    return [(weight, jnp.zeros(weight.shape[1])) for weight in (*weights[:-1], 0 * weights[-1])]


def standard_normal(z):
    return -0.5 * (z * z + np.log(2 * np.pi)).sum(-1)


class MAF:
    def __init__(self, features, hdim, nlayers, nflows=4):
        self.sizes, self.nflows = [features, *[hdim] * (nlayers - 1), 2 * features], nflows
        degrees = [np.arange(features), *[np.arange(hdim) % (features - 1)] * (nlayers - 1)]
        self.masks = [a[:, None] <= b for a, b in pairwise(degrees)] + [degrees[-1][:, None] < np.tile(degrees[0], 2)]

    def initial(self, key):
        return [new_network(each, self.sizes) for each in jax.random.split(key, self.nflows)]

    def log_density(self, networks, x, key=None):
        total = 0.0
        for network in networks:
            h = x
            for index, ((weight, bias), mask) in enumerate(zip(network, self.masks, strict=True)):
                h = (jax.nn.relu(h) if index else h) @ (weight * mask) + bias
            shift, scale = h[:, : x.shape[1]], h[:, x.shape[1] :].clip(-5, 5)
            x, total = ((x + shift) * jnp.exp(scale))[:, ::-1], total + scale.sum(1)
        return standard_normal(x) + total


class FFJORD:
    """On diffrax's Tsit5, with Hutchinson's estimate in training and the exact trace in scoring."""

    def __init__(self, features, hdim, nhidden):
        self.sizes = [features, *[hdim] * (nhidden + 1), features]

    def initial(self, key):
        return new_network(key, self.sizes)

    def log_density(self, network, x, key=None):
        def field(z):
            for weight, bias in network[:-1]:
                z = jnp.tanh(z @ weight + bias)
            return z @ network[-1][0] + network[-1][1]

        def derivative(_time, state, probes):
            velocity, push = jax.linearize(field, state[0])
            return velocity, (jax.vmap(push)(probes) * probes).sum((0, 2))

        if key is None:
            probes = jnp.broadcast_to(jnp.eye(x.shape[1])[:, None], (x.shape[1], *x.shape))
        else:
            probes = jax.random.rademacher(key, (1, *x.shape), x.dtype)
        tolerance = 1e-5 if key is None else 1e-3  # training needs less, and this is its fastest setting
        z, change = diffrax.diffeqsolve(
            diffrax.ODETerm(derivative),
            diffrax.Tsit5(),
            t0=0.0,
            t1=1.0,
            dt0=0.25,
            y0=(x, jnp.zeros(len(x))),
            args=probes,
            stepsize_controller=diffrax.PIDController(tolerance, tolerance),
            max_steps=256 if key is None else 16,
            throw=False,
        ).ys
        return standard_normal(z[0]) + change[0]


class JaxPeer:
    """Trains `members` models at once, by Adam on standardised rows, and scores with the first."""

    def __init__(self, model, X, *, members, steps, lr, batchsize=128):
        self.model, self.mean, self.std = model, X.mean(0), X.std(0)
        adam = optax.adam(lr)

        def step(rows, state, draw):
            (weights, moments), (batch, key) = state, draw
            gradient = jax.grad(lambda each: -model.log_density(each, rows[batch], key).mean())(weights)
            updates, moments = adam.update(gradient, moments)
            return (optax.apply_updates(weights, updates), moments), None

        def fit(key, rows):
            weights = model.initial(key)
            draws = jax.random.randint(key, (steps, batchsize), 0, len(rows)), jax.random.split(key, steps)
            return jax.lax.scan(partial(step, rows), (weights, adam.init(weights)), draws)[0][0]

        keys = jax.random.split(jax.random.key(0), members)
        self.compile_seconds, train = compiled(jax.vmap(fit, (0, None)), keys, self._scaled(X))
        seconds, weights = timed(train, 2)
        self.seconds_per_member, self.weights = seconds / members, jax.tree.map(lambda each: each[0], weights)
        self._score = jax.jit(model.log_density)

    def score_samples(self, X, chunk=2000):
        parts = [self._score(self.weights, self._scaled(X[i : i + chunk])) for i in range(0, len(X), chunk)]
        return np.concatenate(parts) - np.log(self.std).sum()

    def _scaled(self, X):
        return ((X - self.mean) / self.std).astype(np.float32)
