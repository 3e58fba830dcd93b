VENV ?= .venv
BUILD ?= build/cmake
PYTHON := $(VENV)/bin/python

.PHONY: build
build:
	cmake -S . -B $(BUILD) -DTREERING_BUILD_TESTS=ON -DTREERING_WERROR=ON
	cmake --build $(BUILD) --parallel 2
	cmake --install $(BUILD) --component python --prefix torch_plugin/treering

include $(wildcard make/*.mk)
