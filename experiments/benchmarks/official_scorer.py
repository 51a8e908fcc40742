"""Validates and scores one scene with Waymo's package. It runs in that package's own environment.

python official_scorer.py SCENARIO_MESSAGE ROLLOUTS_MESSAGE
"""

import json
import os
import sys
import time
from pathlib import Path

from waymo_open_dataset.protos import scenario_pb2, sim_agents_submission_pb2
from waymo_open_dataset.utils.sim_agents import submission_specs
from waymo_open_dataset.wdl_limited.sim_agents_metrics import metrics

challenge = submission_specs.ChallengeType.SIM_AGENTS
scenario = scenario_pb2.Scenario.FromString(Path(sys.argv[1]).read_bytes())
rollouts = sim_agents_submission_pb2.ScenarioRollouts.FromString(Path(sys.argv[2]).read_bytes())
submission_specs.validate_scenario_rollouts(rollouts, scenario, challenge)
os.chdir(Path(metrics.__file__).parents[3])  # It opens its settings by a relative path.
config, start = metrics.load_metrics_config(challenge), time.process_time()
result = metrics.compute_scenario_metrics_for_bundle(config, scenario, rollouts, challenge)
fields = {field.name: getattr(result, field.name) for field in result.DESCRIPTOR.fields}
print(json.dumps({"cpu_seconds": time.process_time() - start, **fields}))
