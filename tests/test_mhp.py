import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import special, stats

from wmdistill.nn.mhp import Hypotheses, LaplaceHead, mhp_nll


@pytest.mark.parametrize("count", [1, 5])
@pytest.mark.parametrize(("name", "law"), [("laplace", stats.laplace), ("gaussian", stats.norm)])
def test_loss_equals_an_independent_computation(count, name, law):
    rng = np.random.default_rng(0)
    location, log_scale = rng.normal(size=(2, 16, count, 7)) * 0.7
    logit, target = rng.normal(size=(16, count)), rng.normal(size=(16, 7))
    weight, in_distance = np.array([1, 1, 0, 2, 1, 6, 6.0]), np.array([1, 1, 0, 1, 0, 0, 0.0])
    hypotheses = Hypotheses(*map(jnp.asarray, (location, log_scale, logit)))
    weights = np.tile(weight, (16, 1)), np.tile(in_distance, (16, 1))
    losses, winners = mhp_nll(hypotheses, target, *weights, 0.05, name)

    for row in range(16):
        log_density = law.logpdf(target[row], location[row], np.exp(log_scale[row]))
        nll = -np.average(log_density, axis=1, weights=weight)
        winner = np.argmin(np.abs(location[row] - target[row]) @ in_distance)
        fit = (
            nll[winner] if count == 1 else 0.95 * nll[winner] + 0.05 * np.delete(nll, winner).mean()
        )
        assert winners[row] == winner
        assert losses[row] == pytest.approx(fit - special.log_softmax(logit[row])[winner], rel=1e-4)


def test_head_recovers_separate_modes_and_picks_the_likeliest():
    modes, shares = np.array([[-3.0, 1.0], [0.5, -2.0], [3.0, 2.0]]), np.array([0.2, 0.6, 0.2])
    rng = np.random.default_rng(0)
    data = modes[rng.choice(3, 2000, p=shares)] + rng.laplace(0, 0.05, (2000, 2))
    head, features = LaplaceHead(outputs=2), jnp.ones((len(data), 4))
    optimiser = optax.adam(optax.cosine_decay_schedule(0.05, 600))

    def loss(params):
        ones = jnp.ones_like(data)
        return mhp_nll(head.apply(params, features), data, ones, ones)[0].mean()

    def step(carry, _):
        changes, state = optimiser.update(jax.grad(loss)(carry[0]), carry[1])
        return (optax.apply_updates(carry[0], changes), state), None

    params = head.init(jax.random.key(0), features)
    (params, _), _ = jax.lax.scan(step, (params, optimiser.init(params)), length=600)
    fitted = head.apply(params, features[0])
    at_mode = np.linalg.norm(fitted.location[:, None] - modes, axis=-1) < 0.25
    np.testing.assert_allclose(jax.nn.softmax(fitted.logit) @ at_mode, shares, atol=0.04)
    # A mode may be shared among hypotheses, but what is executed is never a blend of modes.
    assert np.linalg.norm(fitted.most_probable() - modes, axis=-1).min() < 0.25
