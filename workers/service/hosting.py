"""What a command does around the labelling service: choosing its address and giving its links."""

import signal
from collections.abc import Callable
from contextlib import closing, suppress

from orchestrator.experiments.experiment import Experiment
from orchestrator.labelling import annotators
from orchestrator.submitting.forecast import human_votes
from orchestrator.system import live, signals
from workers.service import address

_OWNER_LINKS: dict[annotators.Kind, str] = {
    "personal": "Label at",
    "overview": "Watch the votes at",
}

Say = Callable[[str], None]


def serve(
    experiment: Experiment,
    say: Say,
    *,
    serve_command: str,
    host: str | None,
    port: int | None,
    url: str | None,
) -> None:
    """Take votes until interrupted, whether or not anything is training."""
    from workers.service.server import Service  # Not every coordinator needs a web server.

    live.require_server()
    chosen = choose_address(
        experiment, say, serve_command=serve_command, host=host, port=port, url=url
    )
    with suppress(KeyboardInterrupt), signals.interruptible(), live.server() as redis:
        assert redis
        with closing(Service(experiment, redis)) as service:
            announce(experiment, chosen, say)
            if service.standing_by:
                say("Another process is serving these; this one takes over when it stops.")
            say("Ctrl-C stops it; every vote is in the store already.")
            while True:
                signal.pause()


def choose_address(
    experiment: Experiment,
    say: Say,
    *,
    serve_command: str,
    host: str | None = None,
    port: int | None = None,
    url: str | None = None,
) -> address.Address:
    """Record the service's address, with a warning if that shuts other machines out.

    The warning quotes `serve_command`, which is how the user would type `pbrl label serve`.
    """
    before = address.recorded(experiment)
    chosen = address.choose(experiment, host, port, url)
    if not host and before.host != chosen.host:
        say(
            "warning: other machines can no longer reach their links. For that, first start: "
            f"{serve_command} --host {before.host}"
        )
    return chosen


def announce(experiment: Experiment, where: address.Address, say: Say) -> None:
    """Give the owner's own links, and say how much labelling there is to do."""
    for kind, text in _OWNER_LINKS.items():
        (link,) = annotators.invite(experiment, kind, [annotators.OWNER])
        say(f"{text}: {link.url(where.url)}")
    say(f"Its rounds take {human_votes(experiment):,} votes in all.")
    people = max(settings.votes_per_pair for settings in experiment.spec.conditions.values())
    if people > 1:
        say(f"Each pair needs up to {people} people. `pbrl label invite` makes their links.")
