PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

# Containers often set this, and each process that a test starts would then compile torch afresh.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo check test lint browser dist

install: $(INSTALLED)

# mmengine requires OpenCV's desktop build, which needs libGL. The headless one runs anywhere.
$(INSTALLED): setup.py pyproject.toml $(wildcard requirements/*.txt)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --no-compile --editable '.[onnx,parquet,tensorboard,tests]'
	$(BIN)/pip uninstall --yes --quiet opencv-python opencv-python-headless
	$(BIN)/pip install --no-deps opencv-python-headless
	touch $@

demo: $(INSTALLED)
	$(BIN)/mmrs demo

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

# The review page is tested in Chromium: one on the PATH, or Debian's, or Playwright's own.
browser: $(INSTALLED)
	command -v chromium || command -v chromium-browser || command -v google-chrome \
	  || { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -qq --no-install-recommends chromium; } \
	  || $(BIN)/playwright install chromium

test: lint browser
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

check: lint
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile -m 'not slow'

# A build keeps the files of earlier ones, even those that have since been deleted.
dist: $(INSTALLED)
	rm -rf build lite/build
	$(BIN)/python -m build --wheel --no-isolation --outdir dist .
	$(BIN)/python -m build --wheel --no-isolation --outdir dist lite
