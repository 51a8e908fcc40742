import jax
import jax.numpy as jnp
import numpy as np
import pytest

from wmdistill.scene.agents import Agents
from wmdistill.sim import vehicle
from wmdistill.sim.vehicle import Action, Actuators, VehicleNoise


def car(speed):
    blank = Agents(*[jnp.zeros(())] * len(Agents._fields))
    return blank._replace(
        cos=jnp.ones(()), vx=jnp.float32(speed), length=jnp.float32(4), valid=True
    )


def after(start, action, steps):
    return jax.lax.fori_loop(0, steps, lambda _, state: vehicle.advance(state, action), start)


def test_the_rear_axle_follows_a_circle_of_the_given_curvature():
    end = after(car(10), Action(0.0, 0.05), 30)
    assert end.heading == pytest.approx(1.5, abs=1e-4)
    axle = np.array([end.x - end.cos, end.y - end.sin])
    assert np.linalg.norm(axle - (-1, 20)) == pytest.approx(20, abs=0.01)


def test_braking_stops_the_car_and_never_reverses_it():
    end = after(car(6), Action(-3.0, 0.0), 50)
    assert (end.speed, end.x) == pytest.approx((0, 6), abs=0.01)


@pytest.mark.parametrize("acceleration", [-1.0, 0.0, 1.0])
def test_gradients_are_finite_at_rest(acceleration):
    def outcome(speed, action):
        end = after(car(0)._replace(vx=speed), action, 5)
        return end.x + end.y + end.speed + end.heading + end.yaw_rate

    gradients = jax.grad(outcome, (0, 1))(0.0, Action(acceleration, 0.0))
    assert np.isfinite(jax.tree.leaves(gradients)).all()


def step_responses(noise):
    def response(key):
        def tick(actuators, _):
            return actuators.apply(Action(1.0, 0.0), 10.0)

        return jax.lax.scan(tick, Actuators.draw(noise, car(10), key, False), length=20)[1]

    return jax.vmap(response)(jax.random.split(jax.random.key(0), 200))


def test_delay_lag_gain_and_bias_differ_between_episodes():
    acceleration, curvature = map(np.asarray, step_responses(VehicleNoise()))
    delay = (acceleration > 0).argmax(axis=1)
    assert set(delay) == {0, 1, 2}
    assert np.ptp(acceleration[np.arange(200), delay] / acceleration[:, -1]) > 0.4
    assert np.ptp(acceleration[:, -1]) == pytest.approx(0.2, abs=0.02)
    assert np.ptp(100 * curvature[:, -1]) == pytest.approx(0.1, abs=0.01)


def test_the_ideal_vehicle_does_as_it_is_told():
    acceleration, curvature = step_responses(vehicle.IDEAL)
    assert (acceleration == 1).all()
    assert (curvature == 0).all()
