# Each target makes a virtual environment of its own. Pass options as ARGS:
#   make demo ARGS="--no-jit"    make test ARGS="-k softmax"    make bench ARGS="-s steps"
PYTHON ?= python3

.PHONY: demo test fuzz fuzz-sizes fuzz-derivatives lint bench clean

demo: .venv-demo/installed
	.venv-demo/bin/plugrad demo $(ARGS)

test: .venv-test/installed
	PATH="$(CURDIR)/.venv-test/bin:$$PATH" .venv-test/bin/pytest -n 2 $(ARGS)

fuzz: .venv-test/installed
	.venv-test/bin/python -m tests.fuzz.compiled $(ARGS)

fuzz-sizes: .venv-test/installed
	.venv-test/bin/python -m tests.fuzz.sizes $(ARGS)

fuzz-derivatives: .venv-test/installed
	.venv-test/bin/python -m tests.fuzz.run $(ARGS)

# mypy sees the folders as one package only through a strict install, which links file by file.
lint: .venv-lint/installed
	.venv-lint/bin/ruff check .
	.venv-lint/bin/ruff format --check .
	.venv-lint/bin/pip install -q --disable-pip-version-check --no-deps -e . --config-settings editable_mode=strict
	.venv-lint/bin/mypy -p plugrad
	.venv-lint/bin/mypy tests/typing/right.py tests/typing/wrong.py

# ARGS="--chart docs/headline.svg" replaces the README's chart; add --redraw to measure nothing.
# --no-deps leaves out OpenVINO's telemetry, and the torchvision that no model here needs.
bench: .venv-bench/installed
	.venv-bench/bin/pip install -q --disable-pip-version-check --no-deps openvino timm
	.venv-bench/bin/python -m benchmarks --fresh $(ARGS)

clean:
	rm -rf .venv-demo .venv-test .venv-lint .venv-bench .venv-newest .venv-oldest build *.egg-info

# .venv-NAME holds the extra NAME.
.venv-%/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q --disable-pip-version-check -e ".[$*]"
	touch $@
