.PHONY: setup demo test lint bench

setup:
	@deploy/setup.sh

demo: setup
	@.venv/bin/pbrl run quickstart

test:
	@deploy/setup.sh dev
	PYTHONDONTWRITEBYTECODE= .venv/bin/python -m pytest -n 2 --dist loadgroup $(ARGS)

lint:
	@deploy/setup.sh dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

bench:
	@deploy/setup.sh bench
	@.venv/bin/python -m benchmarks.speed $(ARGS)
