"""The commands that turn what an experiment has stored into reports, models and videos."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from orchestrator.store.base import DEFAULT_STORE
from workers.commands.options import (
    JsonOption,
    NewestArgument,
    RunOption,
    StoreOption,
    console_for,
    open_named,
    stored_names,
)

_LONGEST_FOLDER = 200  # File systems take names of 255 bytes.


def report(
    name: Annotated[
        list[str] | None,
        typer.Argument(
            help="Default: the newest. Several are compared.", autocompletion=stored_names
        ),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The folder to write. Default: NAME-report.")
    ] = None,
    metric: Annotated[
        list[str] | None, Option(metavar="KEY", help="Add this metric's curves and final table.")
    ] = None,
    only: Annotated[
        list[str] | None, Option(metavar="GLOB", help="Show only these conditions or methods.")
    ] = None,
    rename: Annotated[
        list[str] | None,
        Option(metavar="OLD=NEW", help="Rename a condition, method, swept setting or metric."),
    ] = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Write the results so far as one page, with its tables and figures as files.

    Example: pbrl report noisy laptop --out comparison
    """
    from orchestrator.experiments import code_notices
    from orchestrator.results.comparison import compared
    from orchestrator.results.report.output import publish
    from orchestrator.results.report.study import Options

    experiments = [open_named(store, each) for each in name] if name else [open_named(store, None)]
    folder = out or Path(
        "-vs-".join(each.name for each in experiments)[:_LONGEST_FOLDER] + "-report"
    )
    say = console_for(as_json).print
    for experiment in experiments:
        code_notices.tell_changes(experiment, say)
    shown = compared(experiments) if experiments[1:] else experiments[0]
    written = publish(shown, folder, say, Options.parsed(metric or (), only or (), rename or ()))
    for experiment in experiments:
        code_notices.offer_for_pictures(experiment, say)
    if as_json:
        print(json.dumps(written))


def export(
    name: NewestArgument = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The folder to write. Default: NAME-export.")
    ] = None,
    only: RunOption = "",
    tensorboard: Annotated[
        bool, Option("--tensorboard", help="Add the metrics, for TensorBoard or `wandb sync`.")
    ] = False,
    replay: Annotated[
        bool, Option("--replay", help="Add each run's transitions, as a data set for `data`.")
    ] = False,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Write the policies, reward models and preference data, for use without pbrl.

    Example: pbrl export noisy --out results --tensorboard
    """
    experiment = open_named(store, name)  # First, so that a wrong name is refused at once.
    from orchestrator.experiments import code_notices
    from orchestrator.results.export import folder

    out = out or Path(f"{experiment.name}-export")
    say = console_for(as_json).print
    code_notices.tell_changes(experiment, say)
    with code_notices.offering_copies(experiment):
        index = folder.export(experiment, out, only, tensorboard=tensorboard, replays=replay)
    print(json.dumps(index) if as_json else folder.describe(index, out))
    if offer := code_notices.absent_in(experiment, " ".join(index["left_out"].values())):
        say(offer)


def play(
    name: NewestArgument = None,
    only: RunOption = "",
    number: Annotated[
        int | None,
        Option("--round", min=0, help="Whose policy; 0 is after exploration. Default: the latest."),
    ] = None,
    episodes: Annotated[
        int | None, Option(min=1, max=10_000, help="How many to evaluate on. Default: the spec's.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The video to write. Default: NAME.mp4.")
    ] = None,
    size: Annotated[int, Option(min=32, max=2048, help="The video's pixels, each way.")] = 480,
    video: Annotated[bool, Option(help="Film the first episode.")] = True,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Evaluate a run's policy at any round, and write a video of it.

    Example: pbrl play noisy --run seed-1 --round 5 --out walker.mp4
    """
    from orchestrator.experiments import code_notices
    from orchestrator.results.export import playback

    experiment = open_named(store, name)
    file = (out or Path(f"{experiment.name}.mp4")) if video else None
    code_notices.tell_changes(experiment, console_for(as_json).print)
    with code_notices.offering_copies(experiment):
        played = playback.play(experiment, only, number, episodes, file, size)
    print(json.dumps(played) if as_json else playback.describe(played))


def fit(
    data: Annotated[
        Path, typer.Argument(help="A folder that `pbrl export` wrote, or with --labels a data set.")
    ],
    labels: Annotated[
        Path | None, Option(metavar="FILE", help="Votes on pairs of the data set's rows.")
    ] = None,
    out: Annotated[Path, Option(metavar="FILE", help="The file to write.")] = Path("reward.pt2"),
    changes: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Change a setting, as in reward.epochs=100."),
    ] = None,
    seed: Annotated[int, Option(min=0, help="The seed of the networks and their batches.")] = 0,
    as_json: JsonOption = False,
) -> None:
    """Fit a reward model to exported preference data, or to labels on a data set.

    Example: pbrl fit results/walker-walk/noisy --set reward.epochs=100
    """
    from orchestrator.results.export import offline_fit

    fitted = offline_fit.fit(data, out, changes or [], seed, labels)
    print(json.dumps(fitted) if as_json else offline_fit.describe(fitted))
