PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

# Containers often set this, and each process that a test starts would then compile torch afresh.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test lint browser

install: $(INSTALLED)

# mmengine requires OpenCV's desktop build, which needs libGL. The headless one runs anywhere.
$(INSTALLED): setup.py pyproject.toml $(wildcard requirements/*.txt)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --no-compile --editable '.[geo,onnx,parquet,review,tensorboard,tests]'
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
