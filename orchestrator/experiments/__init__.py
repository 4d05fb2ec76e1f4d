"""An experiment in a store, and what can be read of it.

    experiment     its spec, plan and ledger
    sessions       each coordinator's time in charge of it, held by a `lease`
    status         how far it is: a `snapshot`, which `progress` works out from the commits
    metrics        its logged values, and their spread over seeds
    stored_report  its latest report
    versions       the code and libraries that it ran with

Of `orchestrator`, it may import `errors`, `system`, `formats`, `plan` and `storage`. `pbrl status`
loads it, so no module here imports Arrow, pydantic or torch at its top.
"""
