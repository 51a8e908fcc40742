"""One cloned token model, fine-tuned in four ways for as many updates. See docs/results.md.

wmdistill study --name=tokens --data=data/womd --workdir=runs/matrix

All four meet the same scenes, stress pairs and seeds, so their differences are paired.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from etils.epath import Path
from tabulate import tabulate

from wmdistill import api, files
from wmdistill.data.loading import open_data
from wmdistill.evaluation.clips import clip_totals, clips
from wmdistill.evaluation.intervals import ratios, with_interval
from wmdistill.evaluation.probes import probe
from wmdistill.evaluation.realism.scoring import score_scene
from wmdistill.evaluation.sim_agents import simulate_rollouts
from wmdistill.evaluation.stress.manifest import manifest_content, mine
from wmdistill.evaluation.stress.summary import run_stress, stress_table, summarise_pairs
from wmdistill.evaluation.tokens import token_figures
from wmdistill.models.exports import load_export
from wmdistill.scene.episodes import is_episode
from wmdistill.scene.scene import FeatureKind, Scene
from wmdistill.training.experiment import Experiment, load_experiment
from wmdistill.training.pair import PairConfig

_PAIR_WEIGHT = 0.5  # λ, unless the experiment sets one.
_PROBE_SCENES = 128
_STRESS_ROLLOUTS = 2
_COMPARED = (("cat_k", "bc"), ("pair", "shuffled_pair"))
_FIGURES = {  # Format, and whether more is better.
    "loss": (".3f", False),
    "accuracy": (".2%", True),
    "ade": (".2f", False),
    "metametric": (".3f", True),
    "kinematic_metrics": (".3f", True),
    "interactive_metrics": (".3f", True),
    "map_based_metrics": (".3f", True),
    "forced_pair_collision_rate": (".1%", False),
}

# For each figure: scene ids, and each entry's total and count.
type Terms = dict[str, tuple[Any, ...]]


def default_experiment() -> Experiment:
    return load_experiment("tokens_small")


def variants(config: Experiment) -> dict[str, Experiment]:
    """Each ends at its last update, and not at its best checkpoint."""
    given = config.tokens.fine_tuning
    smoothing = config.tokens.cloning.label_smoothing
    cloning = replace(given, closest_among=0, label_smoothing=smoothing, pair=PairConfig())
    weight = given.pair.weight or _PAIR_WEIGHT
    stages = {
        "cat_k": replace(given, pair=PairConfig()),
        "bc": cloning,
        "pair": replace(cloning, pair=PairConfig(weight)),
        "shuffled_pair": replace(cloning, pair=PairConfig(weight, shuffled=True)),
    }
    config = replace(config, job="tokens", checkpoints=1)
    return {
        name: replace(config, tokens=replace(config.tokens, fine_tuning=stage))
        for name, stage in stages.items()
    }


def run(config: Experiment, data: str | None, workdir: Path) -> tuple[dict[str, Any], str]:
    train, validation = map(open_data(data).split, ("train", "validation"))
    pairs, models = mine(validation), dict[str, Any]()
    for name, variant in variants(config).items():
        cloned = [workdir / "cat_k" / "export" / "tokens_cloned"] * bool(models)
        api.train(variant, workdir / name, data or (), init_from=cloned)
        models[name] = load_export(workdir / name / "export" / "tokens")
    files.write_json(workdir / "manifest.json", manifest_content(pairs))

    held_out = list(clips(validation))
    seen = list(clips(train, np.unique(np.linspace(0, len(train) - 1, _PROBE_SCENES).astype(int))))
    ids, totals = clip_totals(token_figures, held_out, models)
    terms, rows = dict[str, Terms](), {}
    for name, model in models.items():
        measured, _ = run_stress(validation, pairs, model, rollouts=_STRESS_ROLLOUTS)
        tested = [one for one in measured if one.pair.intervention != "control"]
        terms[name] = {figure: (ids, *both) for figure, both in totals[name].items()}
        terms[name] |= _realism(validation, model)
        terms[name] |= _means([one.pair.scenario_id for one in tested], [o.figures for o in tested])
        rows[name] = {
            **_joined([ratios(own[0], {figure: own[1:]}) for figure, own in terms[name].items()]),
            "stress": summarise_pairs(measured),
            "probes": probe(model, seen, held_out),
        }
    differences = {f"{a} - {b}": _differences(terms[a], terms[b]) for a, b in _COMPARED}
    return {"models": rows, "differences": differences}, _report(rows, differences)


def _realism(scenes: Sequence[Scene], model: Any) -> Terms:
    """Data without Waymo's flags has the benchmark's vehicles evaluated."""
    scores = {}
    for scene, (_, rollouts) in zip(scenes, simulate_rollouts(scenes, model), strict=True):
        tracks = scene.tracks
        evaluated = None if tracks.to_predict.any() else tracks.id[is_episode(tracks)]
        if FeatureKind.ROAD_EDGE in scene.road_map.kind and (evaluated is None or len(evaluated)):
            scores[scene.id] = score_scene(scene, rollouts, evaluated=evaluated)
    return _means(list(scores), list(scores.values()))


def _means(ids: Sequence[str], entries: Sequence[dict[str, float]]) -> Terms:
    names = [name for name in _FIGURES if entries and name in entries[0]]
    return {name: (ids, np.array([e[name] for e in entries]), np.ones(len(ids))) for name in names}


def _joined(parts: list[dict[str, Any]]) -> dict[str, Any]:
    intervals = {name: own for part in parts for name, own in part["intervals"].items()}
    return {name: own for part in parts for name, own in part.items()} | {"intervals": intervals}


def _differences(one: Terms, other: Terms) -> dict[str, Any]:
    """The first is `better` or `worse` only where the whole interval says so."""
    found = _joined(
        [
            ratios(ids, {name: (own - other[name][1], count)})
            for name, (ids, own, count) in one.items()
        ]
    )
    verdicts = {}
    for name, bounds in found["intervals"].items():
        clear = bounds and bounds[0] * bounds[1] > 0
        gain = clear and (bounds[0] > 0) == _FIGURES[name][1]
        verdicts[name] = "better" if gain else "worse" if clear else "no effect"
    return found | {"verdicts": verdicts}


def _report(rows: dict[str, Any], differences: dict[str, Any]) -> str:
    figures = [
        {"": figure}
        | {name: with_interval(own, figure, style) for name, own in rows.items()}
        | {
            name: f"{with_interval(own, figure, '+' + style)}: {own['verdicts'][figure]}"
            for name, own in differences.items()
        }
        for figure, (style, _) in _FIGURES.items()
        if figure in rows["bc"]
    ]
    probes = [
        {"probe's AUC": event, "cases": first["cases"]}
        | {name: own["probes"][event]["auc"] for name, own in rows.items()}
        for event, first in rows["bc"]["probes"].items()
    ]
    tables = [tabulate(own, "keys", "github", ".3f", missingval="-") for own in (figures, probes)]
    tables += [
        f"{name} under stress:\n\n{stress_table(own['stress'])}" for name, own in rows.items()
    ]
    return "\n\n".join(tables)
