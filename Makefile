# Each target installs what it needs into .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
SOURCES := pzkm schema converters netron_plugin

.PHONY: demo test lint generate bench zoo
.PRECIOUS: $(VENV)/.has-%

demo: $(VENV)/.has-base
	@mkdir -p build/demo
	$(BIN)/python examples/small_cnn.py build/demo/model.onnx
	$(BIN)/pzkm convert build/demo/model.onnx build/demo/model.pzkm
	$(BIN)/pzkm convert build/demo/model.pzkm build/demo/back.onnx
	$(BIN)/pzkm dump build/demo/model.pzkm -o build/demo/model.json
	@head -n 24 build/demo/model.json && echo "  ... (the rest is in build/demo/model.json)"
	cmp build/demo/model.onnx build/demo/back.onnx
	@echo "The bytes match: model.onnx and back.onnx are identical."
	@echo "To see the graph, run: $(VENV)/bin/pzkm view build/demo/model.pzkm"

test: $(VENV)/.has-test
	$(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal

lint: $(VENV)/.has-lint node_modules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	npm run --silent lint
	$(BIN)/mypy -p pzkm
	$(BIN)/lint-imports --no-cache
	rm -rf build/dist
	$(BIN)/python -m build --outdir build/dist > /dev/null

# Needs the flatc that schema/reflect.py pins.
generate: $(VENV)/.has-base
	$(BIN)/python -m pzkm.schema.generate
	$(BIN)/python -m pzkm.netron_plugin.generate

# PyTorch is large and only exports the zoo, so it gets an environment of its own.
zoo:
	$(MAKE) build/zoo-venv/.has-zoo VENV=build/zoo-venv
	build/zoo-venv/bin/python -m benchmarks.zoo

bench: $(VENV)/.has-bench
	$(BIN)/python -m compileall -q $(SOURCES)
	$(BIN)/python -m benchmarks $(PARTS)

$(VENV)/.has-%: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit("pzkm needs Python 3.11 or newer: make PYTHON=..." if sys.version_info < (3, 11) else 0)'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check -e '.$(if $(filter base,$*),,[$*])'
	@touch $@

node_modules: package.json
	npm install --no-package-lock --no-audit --no-fund
	@touch $@
