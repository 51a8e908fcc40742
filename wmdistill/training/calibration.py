"""Whether a student's predicted scales mean what they say."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats

from wmdistill.models.planner import flatten, unflatten
from wmdistill.models.student import Student
from wmdistill.scene.agents import Array
from wmdistill.training.distillation import Distillation
from wmdistill.training.samples import TrainingPool

LEVELS = (0.5, 0.8, 0.95)
_ROLLOUTS = 256


def coverage(
    student: Student, objective: Distillation, data: TrainingPool
) -> dict[str, dict[str, float]]:
    """The share of labels in the mixture's central intervals, at the states the student reaches."""
    ranks, usable = jax.device_get(_ranks(student, objective, data))
    target = unflatten(np.abs(2 * ranks[usable] - 1))
    parts = {"action": np.array(target.action), "plan": np.array(target.plan)}
    return {
        name: {f"{level:.0%}": float((values <= level).mean()) for level in LEVELS}
        for name, values in parts.items()
    }


@jax.jit
def _ranks(student: Student, objective: Distillation, data: TrainingPool) -> tuple[Array, Array]:
    """The predicted chance of a value below each label. Calibrated, it is uniform."""
    cdf = stats.laplace.cdf if student.config.likelihood == "laplace" else stats.norm.cdf

    def one_rollout(key: Array) -> tuple[Array, Array]:
        examples, _ = objective.collect(student.params, data, key)
        location, log_scale, logit = jax.vmap(student.hypotheses)(examples.observation)
        below = cdf(jax.vmap(flatten)(examples.target)[:, None], location, jnp.exp(log_scale))
        return (jax.nn.softmax(logit)[..., None] * below).sum(axis=1), examples.weight > 0

    return jax.vmap(one_rollout)(jax.random.split(jax.random.key(0), _ROLLOUTS))
