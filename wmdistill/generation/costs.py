"""Costs on a `Draft`. Each is written as a user gives it, and bound to a scene before use."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
import optax
from flax import struct

from wmdistill.errors import InputError
from wmdistill.generation.clearance import crowding, straying
from wmdistill.generation.selection import GROUPS, Selection, select
from wmdistill.models.diffusion.drafts import Draft
from wmdistill.scene import geometry
from wmdistill.scene.agents import Array
from wmdistill.scene.scene import DT, FUTURE, HORIZON, Scene

_TIMES = DT * np.arange(1, HORIZON + 1)


class Cost(struct.PyTreeNode, kw_only=True):
    """Once it is bound, its fields are arrays and `agents` is a mask of the scene's tracks."""

    agents: Any = "all"
    weight: Any = 1.0
    scene: str | None = None  # The id of the one scene in which it holds.

    def each(self, draft: Draft) -> Array:
        """[N], before the weight."""
        raise NotImplementedError

    def __call__(self, draft: Draft) -> Array:
        return self.weight * jnp.where(self.chosen(draft), self.each(draft), 0).sum()

    def chosen(self, draft: Draft) -> Array:
        return self.agents[draft.rows] & draft.start.valid

    def check(self, modes: int) -> None:
        """Refuses what no scene could make sense of."""
        self._require_selection("agents")
        self._require("weight", low=0)

    def named(self, scene: Scene) -> np.ndarray:
        """[A]: those that have to be among the generated."""
        return self.mask(scene, self.agents) & (self.agents not in GROUPS)

    def mask(self, scene: Scene, selection: Selection, places: int = 0) -> np.ndarray:
        own = select(scene, selection if self.scene in (None, scene.id) else ())
        return np.pad(own, (0, max(places - len(own), 0)))

    def bound(self, scene: Scene, places: int) -> Self:
        return self.replace(agents=self.mask(scene, self.agents, places), scene=None)

    def _require(
        self, name: str, *shape: int, low: float = -math.inf, high: float = math.inf
    ) -> Any:
        """A size of -1 is any."""
        value = np.asarray(getattr(self, name), object)
        numbers = all(isinstance(one, int | float | np.number) for one in value.flat)
        fits = len(shape) == value.ndim and all(
            wanted in (size, -1) for wanted, size in zip(shape, value.shape, strict=True)
        )
        if not (
            numbers and fits and all(low <= v <= high and math.isfinite(v) for v in value.flat)
        ):
            wanted = ("a number", "a pair of numbers", "rows of time, x and y")[len(shape)]
            bounds = f" from {low}" * (low > -math.inf) + f" to {high}" * (high < math.inf)
            raise self._fault(f"{name} is {getattr(self, name)!r}; expected {wanted}{bounds}")
        return value

    def _require_selection(self, name: str) -> None:
        value = getattr(self, name)
        listed = value if isinstance(value, list | tuple) else [value]
        if not (listed and all(isinstance(one, str | int | np.integer) for one in listed)):
            raise self._fault(
                f"{name} is {value!r}; expected a role, a track's id or a list of ids"
            )

    def _require_one_of(self, *names: str, modes: int) -> None:
        if sum(getattr(self, name) is not None for name in names) != 1:
            raise self._fault(f"give exactly one of: {', '.join(names)}")
        if (mode := getattr(self, "mode", None)) is not None and mode not in range(modes):
            raise self._fault(f"mode is {mode!r}; this model has 0, the likeliest, to {modes - 1}")

    def _fault(self, message: str) -> InputError:
        return InputError(f"in the {type(self).__name__} cost, {message}")


def _mode(draft: Draft, mode: Array) -> tuple[Array, Array]:
    assert draft.modes is not None
    path = draft.modes.take((..., jnp.int32(mode)))
    return path.x, path.y


class Goal(Cost, kw_only=True):
    """To be at one place at `time`."""

    agents: Any = "focus"
    at: Any = None  # x and y in the log's own frame; or
    offset: Any = None  # metres ahead and to the left of where each agent begins; or
    mode: Any = None  # where this one of the predictor's modes is then.
    time: Any = HORIZON * DT  # s

    def check(self, modes: int) -> None:
        super().check(modes)
        self._require_one_of("at", "offset", "mode", modes=modes)
        self._require("time", low=DT, high=HORIZON * DT)
        if self.mode is None:
            self._require("offset" if self.at is None else "at", 2)

    def bound(self, scene: Scene, places: int) -> Self:
        at = None if self.at is None else np.subtract(self.at, scene.origin[:2])
        return super().bound(scene, places).replace(at=at)

    def misses(self, draft: Draft) -> Array:
        step = jnp.round(self.time / DT).astype(int) - 1
        if self.mode is not None:
            x, y = (field[step] for field in _mode(draft, self.mode))
        else:
            x, y = geometry.to_world(draft.start, *self.offset) if self.at is None else self.at
        return geometry.norm(draft.agents.x[step] - x, draft.agents.y[step] - y)

    def each(self, draft: Draft) -> Array:
        return optax.huber_loss(self.misses(draft))


class Tracking(Cost, kw_only=True):
    """To follow a path in time."""

    agents: Any = "focus"
    path: Any = None  # Rows of time, x and y in the log's own frame, joined by lines; or
    mode: Any = None  # one of the predictor's modes; or
    log: Any = None  # True, for each agent's own logged future.

    def check(self, modes: int) -> None:
        super().check(modes)
        self._require_one_of("path", "mode", "log", modes=modes)
        if self.log not in (None, True):
            raise self._fault("log can only be true")
        if self.path is not None:
            times = self._require("path", -1, 3)[:, 0]
            if (np.diff(times) <= 0).any() or not _between(times).any():
                raise self._fault("the path's times must rise, and cover part of the next 8 s")

    def bound(self, scene: Scene, places: int) -> Self:
        """Either reference becomes x, y and a weight, at each step."""
        own = super().bound(scene, places)
        if self.path is not None:
            times, *place = (np.array(self.path, float) - [0, *scene.origin[:2]]).T
            path = [*(np.interp(_TIMES, times, values) for values in place), _between(times)]
            return own.replace(path=np.array(path)[..., None])
        if self.log:
            tracks = scene.tracks
            log = np.array([*tracks.position[:, FUTURE].T[:2], tracks.valid[:, FUTURE].T])
            return own.replace(log=np.pad(log, ((0, 0), (0, 0), (0, places - len(tracks.id)))))
        return own

    def each(self, draft: Draft) -> Array:
        if self.mode is not None:
            x, y, counts = *_mode(draft, self.mode), 1.0
        else:
            x, y, counts = self.path if self.log is None else self.log[..., draft.rows]
        misses = geometry.norm(draft.agents.x - x, draft.agents.y - y)
        return (counts * optax.huber_loss(misses)).sum(axis=0) * DT


def _between(times: np.ndarray) -> np.ndarray:
    return np.asarray((times[0] - DT / 2 <= _TIMES) & (times[-1] + DT / 2 >= _TIMES))


class Collision(Cost, kw_only=True):
    """To keep `margin` metres from everyone."""

    margin: Any = 0.5

    def check(self, modes: int) -> None:
        super().check(modes)
        self._require("margin", low=0.01)

    def each(self, draft: Draft) -> Array:
        return crowding(draft, self.margin)


class OnRoad(Collision, kw_only=True):
    """For vehicles, to keep `margin` metres from the road's edges."""

    margin: Any = 0.4

    def each(self, draft: Draft) -> Array:
        return straying(draft, self.margin)


class Speed(Cost, kw_only=True):
    """To drive between two speeds, in m/s."""

    low: Any = 0.0
    high: Any = 100.0

    def check(self, modes: int) -> None:
        super().check(modes)
        self._require("low", low=0)
        self._require("high", low=self.low)

    def each(self, draft: Draft) -> Array:
        speed = draft.agents.speed
        return optax.huber_loss(speed - speed.clip(self.low, self.high)).sum(axis=0) * DT


class Effort(Cost, kw_only=True):
    """To accelerate and turn little."""

    def each(self, draft: Draft) -> Array:
        return (draft.controls**2).sum(axis=(0, 2)) * DT


class Function(Cost, kw_only=True):
    """A user's own: from a draft to one number, or to one for each agent."""

    function: Callable[[Draft], Array] = struct.field(pytree_node=False)

    def each(self, draft: Draft) -> Array:
        value, count = jnp.asarray(self.function(draft)), len(draft.rows)
        if value.shape not in ((), (count,)):
            raise self._fault(f"the result has the shape {value.shape}, not () or ({count},)")
        return value if value.ndim else value / jnp.maximum(self.chosen(draft).sum(), 1)


def total(costs: Sequence[Callable[[Draft], Array]], draft: Draft) -> Array:
    return sum((cost(draft) for cost in costs), jnp.zeros(()))
