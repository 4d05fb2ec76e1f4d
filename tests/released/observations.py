"""What a user can see of pbrl. `freeze.py` records it of a release, and the tests of today's code.

The functions work in the current folder, into which a release has been unpacked. A set stands for
names to which later releases may add.
"""

import csv
import enum
import inspect
import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import typer

import cli
import pbrl_api
from tests.released.release import FROZEN_EXPORT, INLINE, STORE, pbrl, pbrl_json

EXPERIMENTS = (
    "finished",
    "interrupted",
    "rated",
    "shared",
    "ablation",
    "swept",
    "bandits",
    "human",
)
TABLES = ("runs", "returns", "metrics", "pairs", "ratings", "votes", "labels")
PENDULUM_DATA = "gym.Pendulum-v1/oracle"


def table_rows(table, columns):
    """Gives those columns as dictionaries, in an order that does not depend on the table's own."""
    rows = json.loads(table[list(columns)].to_json(orient="records", double_precision=15))
    keys = [column for column in columns if table[column].dtype.kind != "f"]
    return sorted(rows, key=lambda row: [str(row[key]) for key in keys])


def model_outputs(export):
    """Gives what the Pendulum run's exported policy and reward model make of fixed inputs."""
    import torch

    (run,) = json.loads((export / "export.json").read_text())["runs"]
    policy, reward = (
        torch.export.load(export / run[model]).module() for model in ("policy", "reward")
    )
    observation = torch.linspace(-1, 1, 12).reshape(4, 3)
    action = torch.linspace(-2, 2, 4).reshape(4, 1)
    return {
        "policy": policy(observation).flatten().tolist(),
        "reward": reward(observation, action).tolist(),
    }


def wrapped_step(model):
    """Gives the learned and the true reward of one fixed step of the Pendulum."""
    import gymnasium

    with closing(pbrl_api.LearnedReward(gymnasium.make("Pendulum-v1"), model)) as environment:
        environment.reset(seed=0)
        _, learned, _, _, info = environment.step([0.5])
    return [learned, float(info["true_reward"])]


def commands(command=None, words="pbrl"):
    """Gives each command's options by their flags, and its arguments by their places."""
    command = command or typer.main.get_command(cli.app)
    parameters, arguments = {}, 0
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            arguments += 1
            names = [f"argument {arguments}"]
        else:
            names = parameter.opts + parameter.secondary_opts
        parameters |= dict.fromkeys(names, _parameter(parameter))
    required = sorted(name for name, each in parameters.items() if each["required"])
    found = {words: parameters | {"required": required}}
    for name, inner in getattr(command, "commands", {}).items():
        found |= commands(inner, f"{words} {name}")
    return found


def _parameter(parameter):
    kind, default = parameter.type_descriptor.annotation, parameter.default
    found = {
        "type": kind.__name__,
        "default": str(default) if isinstance(default, Path) else default,
        "required": parameter.required,
    }
    if isinstance(kind, enum.EnumMeta):
        found |= {"type": "choice", "choices": {choice.value for choice in kind}}
    limits = {name: getattr(parameter, name) for name in ("min", "max", "envvar")}
    return found | {name: value for name, value in limits.items() if value is not None}


def python_api():
    experiment = pbrl_api.load("finished")
    callables = {
        name: getattr(pbrl_api, name)
        for name in ("spec", "plan", "run", "load", "LearnedReward", "Segments")
    }
    for name in ("Teacher", "Query", "RewardNetwork"):
        callables[name] = getattr(pbrl_api, name).__call__
    callables["Experiment.report"] = experiment.report
    return {
        "__all__": {name for name in pbrl_api.__all__ if hasattr(pbrl_api, name)},
        "signatures": {name: _signature(each) for name, each in callables.items()},
        "Experiment": {name for name in dir(experiment) if not name.startswith("_")},
        "columns": {name: set(getattr(experiment, name).columns) for name in TABLES},
        "spec": pbrl_api.spec("smoke", steps=2000),
        "plan": set(pbrl_api.plan("smoke")),
    }


def _signature(function):
    """The name of a parameter that is only positional is no part of it."""
    found, required = {}, []
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        name = str(place) if parameter.kind == parameter.POSITIONAL_ONLY else parameter.name
        if parameter.kind == parameter.VAR_KEYWORD:
            found["**"] = {}
            continue
        found[name] = {} if parameter.kind == parameter.KEYWORD_ONLY else {"place": place}
        if parameter.default is parameter.empty:
            required.append(name)
        else:
            found[name]["default"] = parameter.default
    return found | {"required": required}


def preset(name):
    plan = pbrl_json("plan", name)
    counts = {key: plan[key] for key in ("runs", "stages", "steps", "pairs", "human_votes")}
    return counts | plan["spec"]


def key_paths(value, prefix=""):
    """Gives the keys of a JSON value at all depths, such as `runs.seed`."""
    if isinstance(value, list):
        return set().union(*(key_paths(item, prefix) for item in value))
    if not isinstance(value, dict):
        return set()
    paths = {prefix + key for key in value}
    for key in value.keys() - {"left_out", "spec", "settings"}:  # Their keys are data.
        paths |= key_paths(value[key], f"{prefix}{key}.")
    return paths


def files_in(folder):
    """Gives the name of each file, with its columns or keys if it has any."""
    found = {}
    for path in sorted(path for path in Path(folder).rglob("*") if path.is_file()):
        name = re.sub(r"^answers-[0-9a-f]{6}", "answers-*", path.relative_to(folder).as_posix())
        assert path.stat().st_size, f"{path} is empty"
        if path.suffix == ".parquet":
            found[name] = set(pd.read_parquet(path).columns)
        elif path.suffix in (".csv", ".tsv"):
            lines = path.read_text("utf-8-sig").splitlines()
            found[name] = set(next(csv.reader(lines, delimiter=",\t"[path.suffix == ".tsv"])))
        elif path.suffix == ".json":
            found[name] = key_paths(json.loads(path.read_text()))
        else:
            found[name] = set()
    return found


def _keys(*arguments):
    return key_paths(pbrl_json(*arguments))


def _written(*arguments, out):
    return {"keys": _keys(*arguments, "--out", out), "files": files_in(out)}


def _status():
    outer_keys = {key for key in _keys("status") if key.count(".") < 2}
    return {
        "plan": _keys("plan", "human.yaml"),
        "status": {key for key in outer_keys if not key.startswith("labelling.")},
        "status NAME": _keys("status", "human"),
        "run": _keys("run", "finished.yaml", *INLINE),
        "resume": _keys("resume", "finished", *INLINE),
    }


def _labelling():
    exported = _written("label", "export", "human", out="open-rounds")
    pair_id = pd.read_csv("open-rounds/pairs.csv").pair_id[0]
    Path("votes.csv").write_text(f"pair_id,annotator,choice\n{pair_id},dee,left\n")
    Path("ratings.csv").write_text("pair_id,annotator,rating\na,x,1\na,y,2\nb,x,4\nb,y,5\n")
    votes = "open-rounds/private/votes.csv"
    return {
        "label export": exported,
        "label import": _keys("label", "import", "human", "votes.csv"),
        "label invite": _keys("label", "invite", "human"),
        "agreement": _keys("agreement", votes, "--against", votes),
        "agreement of ratings": _keys("agreement", "ratings.csv"),
    }


def _bandit():
    Path("ratings.csv").write_text("state,action,rating\ns,a,1\ns,a,2\ns,b,4\ns,b,5\n")
    Path("pairs.csv").write_text("state,left,right,choice\ns,a,b,left\ns,a,b,left\ns,a,b,right\n")
    return {
        "lcb": _keys("bandit", "lcb", "ratings.csv"),
        "pmle": _keys("bandit", "pmle", "pairs.csv"),
        "budget": _keys("bandit", "budget"),
    }


def _models():
    return {
        "export": _written("export", "shared", "--run", "walker-walk/simulated-crowd", out="out"),
        "play": _keys("play", "shared", "--round", 1, "--size", 32),
        "fit": _keys("fit", FROZEN_EXPORT / PENDULUM_DATA),
        "default files": {name for name in ("shared.mp4", "reward.pt2") if Path(name).exists()},
    }


def _report(name):
    """`parts` also has those that this experiment leaves out."""
    printed = pbrl_json("report", name)
    parts = {Path(file).stem for file in printed["files"]} | set(printed["left_out"])
    return {"keys": key_paths(printed), "parts": parts, "files": files_in(f"{name}-report")}


def _metrics():
    pbrl("run", "fresh.yaml", *INLINE)
    pbrl("run", "bandit", "--seeds", 0, "--set", "bandit={n: [20], trials: 2}", *INLINE)
    return {name: set(pbrl_api.load(name).metrics.metric) for name in ("fresh", "bandit")}


# Each kind of output: the function that observes it, and the stored experiments that it needs.
OUTPUTS = {
    "status": (_status, ["finished", "human"]),
    "labelling": (_labelling, ["human"]),
    "bandit": (_bandit, []),
    "models": (_models, ["shared"]),
    "report of a study": (lambda: _report("shared"), ["shared", "ablation"]),
    "report of ratings": (lambda: _report("rated"), ["rated"]),
    "report of bandits": (lambda: _report("bandits"), ["bandits"]),
    "metrics": (_metrics, []),
}


def mlflow_names():
    """Resumes the interrupted experiment, and gives the names that MLflow then has."""
    pbrl("resume", "interrupted", *INLINE)
    queries = {
        "runs": "select value from tags where key = 'pbrl.run'",
        "metrics": "select key from metrics where step <= 60",
        "metrics after resuming": "select key from metrics where step > 60",
        "params": "select key from params",
        "tags": "select key from tags where key in ('pbrl.state', 'pbrl.model')",
    }
    with closing(sqlite3.connect(STORE / "mlflow.db")) as database:
        return {name: {key for (key,) in database.execute(sql)} for name, sql in queries.items()}
