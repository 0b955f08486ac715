PYTHON ?= python3
BIN := .venv/bin
# One stamp for each ROS, so that sourcing another one sets up anew.
READY := .venv/.ready-$(or $(ROS_DISTRO),wheels)

# Through the environment and unexpanded, so that a path stays text whatever it holds.
unexport DATA WEIGHTS MODEL
export GIVEN_DATA := $(value DATA)
export GIVEN_WEIGHTS := $(value WEIGHTS)
export GIVEN_MODEL := $(value MODEL)

.PHONY: demo setup test lint gpu-check

demo: $(READY)
	@$(BIN)/cascade-fusion demo --overwrite $${GIVEN_DATA:+"--data=$$GIVEN_DATA"} \
		$${GIVEN_WEIGHTS:+"--weights=$$GIVEN_WEIGHTS"} $${GIVEN_MODEL:+"--model=$$GIVEN_MODEL"} $(if $(OFFLINE),--no-download)

setup: $(READY)

test: $(READY)
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

# With the Python at hand, which needs PyTorch for CUDA, pytest and the requirements, but no ROS.
gpu-check:
	REQUIRE_GPU=1 $(PYTHON) -m pytest test/inference/test_gpu.py
	$(PYTHON) -m cascade_fusion_ros.cli.main benchmark --compile $${GIVEN_WEIGHTS:+"--weights=$$GIVEN_WEIGHTS"}

$(READY): setup.py $(wildcard requirements/*.txt scripts/*.py)
	$(PYTHON) scripts/set_up.py
	@touch $@
