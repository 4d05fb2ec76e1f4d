"""The labelling service: the web pages on which people label, and what is behind them.

- `server` runs the service, and `address` says where.
- `app` has the routes, which let a visitor in through `access` and serve `pages/`.
- `assigning` takes votes, and hands out pairs under `leases`. `offers` is what the page is told,
  and `states` decides who works, waits or is done.
- `teaching` shows the owner what their answers have done, with videos from `films`.
- `sealing` closes rounds and excludes annotators for the experiment's owner.

Of `workers`, this folder may import `stages` only.
"""
