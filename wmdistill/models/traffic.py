"""Any model that can move agents, as `Traffic`."""

from wmdistill.models.diffusion.model import DiffusionModel
from wmdistill.models.diffusion.traffic import DiffusionTraffic
from wmdistill.models.tokens.model import TokenModel
from wmdistill.models.tokens.traffic import TokenTraffic
from wmdistill.models.world_model import LearnedTraffic, WorldModel
from wmdistill.scene.log import Log
from wmdistill.sim.legs import TrafficConfig
from wmdistill.sim.protocols import Traffic

TrafficModel = WorldModel | TokenModel | DiffusionModel


def as_traffic(model: TrafficModel, log: Log | None, config: TrafficConfig | None) -> Traffic:
    """With no `config` it moves every agent, and with no `log` nothing sees the future."""
    if isinstance(model, TokenModel):
        return TokenTraffic(model, log, config)
    if isinstance(model, DiffusionModel):
        return DiffusionTraffic(model, log, config)
    return LearnedTraffic(model, log, config)
