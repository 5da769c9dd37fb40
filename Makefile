# The tasks are in make.py, which also runs where there is no make.
PYTHON ?= python3
TASKS = demo test lint docs notebook benchmark

.PHONY: $(TASKS)
$(TASKS):
	@$(PYTHON) make.py $@
