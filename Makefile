PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
PACKAGES := catalog cli clouds components config deploy dynamic_providers importers jobs kinds plan sandbox
DEMO := examples/lab/fleet.yaml
export PATH := $(PATH):$(BIN)
# Only the modules in use are compiled, on first import. They must be kept for the next process.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick suite judges lint style install live-test bench docs clean FORCE

# Sell out the first choice of one of the lab's pools, and deploy the lab to the sandbox.
demo: install
	"$(BIN)/accelfleet" sandbox inject sold-out a2-ultragpu-8g
	"$(BIN)/accelfleet" up $(DEMO) --sandbox --yes
	@printf '\n%s\n' 'Before those, run `. .venv/bin/activate`. For a fleet of your own, see docs/tutorial.md.'

test: install
	$(MAKE) -j2 lint suite

quick: style
	"$(BIN)/pytest" -n 2 --dist worksteal -m "not engine and not judge and not long" $(ARGS)

# Engine tests spend some of their time waiting, so four workers suit two cores too.
suite: install judges
	"$(BIN)/pytest" -n 4 --dist loadgroup --no-loadscope-reorder $(ARGS)

# This runs every time, so that a judge is built once its toolchain has been installed.
judges: install .tools/judges/.installed
	"$(BIN)/python" scripts/install_tools.py built

style: install
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .

lint: style
	"$(BIN)/lint-imports" --no-logo
	"$(BIN)/mypy" $(addprefix -p accelfleet.,$(PACKAGES))
	"$(BIN)/mypy" __main__.py scripts benchmarks
	for example in examples/*/__main__.py; do "$(BIN)/mypy" $$example || exit; done

# An engine on PATH comes first. Ours is linked alone, since its folder also holds a Python.
install: .venv/.linked
	@command -v pulumi > /dev/null || { "$(BIN)/python" scripts/install_tools.py engine && \
		ln -sf ../../.tools/engine/bin/pulumi .venv/bin/; }

# This one reaches real accounts, unless ARGS has --sandbox. `ARGS=--help` lists the options.
live-test: install
	PYTHONPATH=scripts exec "$(BIN)/python" -m live $(ARGS)

bench: install
	status=0; for script in benchmarks/*.py; do "$(BIN)/python" $$script || status=1; done; exit $$status

docs: install
	"$(BIN)/python" scripts/generate_docs.py

clean:
	rm -rf .venv .tools .accelfleet build *.egg-info

.venv/.installed:
	$(PYTHON) -m venv .venv
	"$(BIN)/pip" install -q -c constraints.txt uv
	touch $@

# A strict editable install links file by file, which lets mypy and editors follow the
# `accelfleet.` namespace. It is made again whenever the list of files changes.
.venv/.files: .venv/.installed FORCE
	@find $(PACKAGES) -type f ! -name '*.pyc' | sort > $@.new
	@cmp -s $@.new $@ || cp $@.new $@

# uv is several times faster than pip. Where only pip is set up to reach an index, pip does the work.
WANTED = -q -c constraints.txt -e ".[dev]" --config-settings editable_mode=strict
.venv/.linked: .venv/.files pyproject.toml constraints.txt
	"$(BIN)/uv" pip install --python .venv --reinstall-package accelfleet $(WANTED) || \
		"$(BIN)/pip" install --no-compile $(WANTED)
	touch $@

.tools/judges/.installed: scripts/install_tools.py | .venv/.linked
	"$(BIN)/python" scripts/install_tools.py judges commands training
	touch $@
