"""The commands of `pbrl`, which `cli.py` puts together.

The `*_commands` modules declare them, by topic, with the shared `options`. A command's docstring
is its help. Each reads its arguments, calls the module that does the work and prints the result.
It imports that module inside its body, so that `pbrl --help` answers at once.

The work that belongs to no other folder is here too: `launch` runs a coordinator, `stopping` stops
one, `hosting` surrounds the labelling service, `briefing` says how an experiment stands, and
`doctor` tries this machine.

This folder may import any other, and only `cli.py` imports it. No other folder imports typer.
"""
