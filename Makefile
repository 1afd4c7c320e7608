# Each target sets up the environment that it needs, in .venv/.

PYTHON ?= python3
MODEL ?= llava7b
DATA ?= pope
IMAGES ?=
ARGS ?=

BIN := .venv/bin
EXTRACT = $(BIN)/extract --model "$(MODEL)" $(addprefix --data ,$(DATA)) $(addprefix --images ,$(IMAGES)) $(ARGS)

.PHONY: demo extract decode setup test lint bench

demo: .venv/.extract
	$(BIN)/extract --model smolvlm --data sample
	$(BIN)/decode --model smolvlm --data sample
	$(BIN)/decode report --model smolvlm --data sample --out report
	@printf '%s\n' '' \
	  'The sample shows the workflow, and is too small to support a conclusion.' \
	  'Open report/index.html, or type next:' \
	  '  source .venv/bin/activate' \
	  '  decode audit                                         is each gain real?' \
	  '  decode --decoder vcd --alpha 0:2:0.5 --beta 0.1      a sweep' \
	  '  make extract MODEL=llava7b                           all of POPE, on a GPU'

extract: .venv/.extract
	$(BIN)/extract fetch $(addprefix --data ,$(DATA)) $(if $(IMAGES),--no-images)
	$(EXTRACT)
	$(EXTRACT) --preset mirage

decode: .venv/.decode
	@$(BIN)/decode $(ARGS)

setup: .venv/.dev

test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers 2

bench: .venv/.extract
	$(BIN)/python -m benchmarks.extract_speed smolvlm
	$(BIN)/python -m benchmarks.extract_speed llava
	$(BIN)/python -m benchmarks.extract_memory
	$(BIN)/extract --model smolvlm --data sample --cache .venv/bench-cache
	$(BIN)/python -m benchmarks.decode_speed --cache .venv/bench-cache
	$(BIN)/python -m benchmarks.report_speed --cache .venv/bench-cache

$(BIN)/python:
	$(PYTHON) -m venv .venv

# pip writes to standard error, so that `make decode` prints only its results.
INSTALL = $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.venv/.decode: pyproject.toml constraints.txt | $(BIN)/python
	@$(INSTALL) . >&2 && touch $@

.venv/.extract: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[extract]"
	@touch .venv/.decode $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[extract,dev]"
	@touch .venv/.decode .venv/.extract $@
