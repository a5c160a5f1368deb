PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALLED := .venv/installed
PACKAGES := bridge daemon presets reaper_scripts

.PHONY: install demo test kernels bytecode lint wheel-test

install: .venv/runnable

$(INSTALLED): EXTRAS := [dev]
$(INSTALLED) .venv/runnable: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable '.$(EXTRAS)'
	touch .venv/runnable $@

# To check GPU code without a GPU: mamba-ssm's Python for its reference scan, and Triton for its interpreter.
build/reference: | $(INSTALLED)
	MAMBA_FORCE_BUILD=TRUE MAMBA_SKIP_CUDA_BUILD=TRUE $(BIN)/python -m pip install --quiet --no-deps \
		--no-build-isolation --no-compile --target $@ mamba-ssm 'triton==3.9.*'

demo: .venv/runnable
	$(BIN)/nexttake demo -o demo.wav

# Two processes of one thread each use two cores better than one of two.
test: $(INSTALLED)
	OMP_NUM_THREADS=1 NUMBA_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

# Once, rather than in each test process.
kernels: $(INSTALLED)
	$(BIN)/python -c 'import nexttake.daemon.workers.piano_jobs, nexttake.daemon.polyphonia.attend'

bytecode: $(INSTALLED)
	$(BIN)/python -c 'import demucs.htdemucs, librosa.core.spectrum, ray, torchmetrics.image'
	$(BIN)/python -c 'from diffusers import AutoencoderKL; from transformers import ClapModel, T5EncoderModel'

# mypy cannot follow setuptools' folder mapping, so it reads the packages through links.
lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/types/nexttake
	for package in $(PACKAGES); do ln -sfn ../../../$$package build/types/nexttake/$$package; done
	MYPYPATH=build/types $(BIN)/mypy --strict -p nexttake
	luacheck reaper_scripts tests docs

# Of the last commit, in an environment of its own.
wheel-test:
	PYTHON=$(PYTHON) bash .ci/try-install "git+file://$(CURDIR)"
