PYTHON ?= python3
BIN := .venv/bin
# Without cached bytecode, every Ray worker would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-slow test-long test-cluster test-gpu lint bench

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "uq-study needs Python 3.11 or later: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev,explain,hf,itk,mlflow,onnx,s3,seg,sftp]'
	touch $@

demo: install
	$(BIN)/study run digits --out runs/digits
	$(BIN)/study run digit-angles --out runs/digit-angles --set search.epochs=15

test: install
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

test-slow: install
	$(BIN)/pytest -m slow

test-long: install
	$(BIN)/pytest -m long

test-cluster: install
	$(BIN)/pytest -m lab -s

# It takes the environment of `make install`, or else the one that is active, which needs no Ray.
test-gpu: GPU_PYTHON = $(firstword $(wildcard $(BIN)/python) $(PYTHON))
test-gpu:
	$(GPU_PYTHON) -m benchmarks.gpu
	$(GPU_PYTHON) -m pytest -q -m gpu --real-card tests/trainables/test_on_a_card.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: install
	@test -f benchmarks/$(NAME).py || { echo "Name one of benchmarks/*.py, as in: make bench NAME=report"; exit 2; }
	$(BIN)/python -m benchmarks.$(NAME) $(ARGS)
