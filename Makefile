.PHONY: setup demo check test lint bench dev docs

PYTEST = .venv/bin/python -m pytest -n 2

setup:
	@deploy/setup.sh

dev:
	@deploy/setup.sh dev

demo: setup
	@.venv/bin/pbrl run fast

# The quick loop: the linters, and the tests that are not marked slow.
check: lint
	$(PYTEST) -m "not slow" $(ARGS)

test: dev
	$(PYTEST) $(ARGS)

lint: dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# The tables of settings, presets and commands, and the schema, from the code.
docs: dev
	.venv/bin/python -m docs.generate

# OTHER=FOLDER times the start beside that of another version of pbrl.
bench:
	@deploy/setup.sh bench
	@.venv/bin/python -m benchmarks.speed $(ARGS)
	@.venv/bin/python -m benchmarks.system start $(OTHER)
	@.venv/bin/python -m benchmarks.system overhead
	@.venv/bin/python -m benchmarks.rollouts
	@.venv/bin/python -m benchmarks.pictures
