PYTHON ?= python3
BIN := .venv/bin
BUNDLE := needstream/report/assets/bundle.js
ESBUILD := npx --yes esbuild@0.28.2 needstream/report/assets/scripts/main.js --bundle --minify --format=esm \
	--banner:js="// Generated from scripts/ by make bundle. Do not edit."

.PHONY: demo test test-deep test-lowest lint bundle docs services chaos bench

demo: .venv/installed
	@$(BIN)/needstream demo

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

test-deep: .venv-deep/installed
	OMP_NUM_THREADS=1 .venv-deep/bin/pytest -m deep

# The lowest version of each dependency that pyproject.toml allows. Run it after a change to them.
test-lowest: .venv-lowest/installed
	OMP_NUM_THREADS=1 .venv-lowest/bin/pytest --numprocesses 2 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(ESBUILD) | cmp - $(BUNDLE) || { echo "$(BUNDLE) is stale: run make bundle"; exit 1; }

bundle:
	$(ESBUILD) --outfile=$(BUNDLE)

docs: .venv/installed-docs
	$(BIN)/mkdocs build --strict

services: .venv/installed
	$(BIN)/python -m deploy.services

chaos: .venv/installed
	$(BIN)/python -m tests.chaos

# The peers have their own environment: spaCy loads torch wherever it is installed, which would count against us.
bench: .venv/installed-dev .venv-deep/installed-bench $(if $(DATA),.cache/spacy-lg)
	PEERS_PYTHON=.venv-deep/bin/python PYTHONPATH=.cache/spacy-lg $(BIN)/python -m benchmarks $(DATA) $(PARTS)

# Passwords for docker-compose.yml, which reads this file. `. ./.env` gives them to the needstream command too.
.env:
	@umask 077 && $(PYTHON) -c 'from secrets import token_hex; print(\
	f"export NEEDSTREAM_KAFKA_PASSWORD={token_hex()}", f"export NEEDSTREAM_REDIS_PASSWORD={token_hex()}", \
	"export NEEDSTREAM_KAFKA_USER=needstream", "export NEEDSTREAM_KAFKA_MECHANISM=PLAIN", \
	"export NEEDSTREAM_KAFKA_TLS=false", sep="\n")' > $@.tmp && mv $@.tmp $@

# The peer. spaCy's models are not on PyPI.
.cache/spacy-lg:
	micromamba create --yes --quiet --no-deps --channel conda-forge --prefix $(CURDIR)/$@ spacy-model-en_core_web_lg

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@

.venv/installed-docs: .venv/installed
	$(BIN)/pip install --quiet --editable '.[docs]'
	@touch $@

# The test tools have no lower bounds, so they come second, at their latest, with the rest pinned.
.venv-lowest/installed: pyproject.toml
	$(PYTHON) -m venv --clear .venv-lowest
	.venv-lowest/bin/pip install --quiet uv
	.venv-lowest/bin/python -m uv pip compile --quiet --resolution lowest-direct pyproject.toml -o .venv-lowest/constraints.txt
	.venv-lowest/bin/python -m uv pip install --quiet --constraint .venv-lowest/constraints.txt --editable '.[dev]'
	@touch $@

.venv-deep/installed: pyproject.toml
	$(PYTHON) -m venv .venv-deep
	.venv-deep/bin/pip install --quiet --editable '.[dev,deep]'
	@touch $@

.venv-deep/installed-bench: .venv-deep/installed
	.venv-deep/bin/pip install --quiet --editable '.[bench]'
	@touch $@
