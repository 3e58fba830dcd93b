# The stress harness and what is built on it. docs/testing.md describes each target.
.PHONY: stress stress-gpu soak faults mutants sanitize fuzz coverage stranding

STRESS_SECONDS ?= 60
SOAK_OPERATIONS ?= 100000000
FAULT_SCENARIOS ?= 24
SANITIZE_OPERATIONS ?= 100000
FUZZ_SECONDS ?=
# Where SEED is not given, stress and soak take a new one, and the checks of CI a fixed one.
SEED ?=
seed_option = $(addprefix --seed ,$(SEED))
fixed_seed = $(or $(SEED),1)

# $(call stress_tree,NAME,TARGETS,CMAKE OPTIONS) builds them, and the simulator, in build/NAME.
stress_tree = $(CMAKE) -S . -B build/$(1) $(CMAKE_OPTIONS) --log-level=WARNING \
    -DTREERING_BUILD_STRESS=ON -DCMAKE_TARGET_MESSAGES=OFF -DCMAKE_RULE_MESSAGES=OFF $(3) && \
  $(CMAKE) --build build/$(1) --parallel $(JOBS) --target treering_simulator $(2)
simulated_stress = build/$(1)/stress/treering_stress \
  --simulator build/$(1)/simulator/libcuda.so.1

stress: $(VENV)/has-build ## stress the allocator on the simulator (STRESS_SECONDS, SEED)
	@$(call stress_tree,stress,treering_stress)
	@$(call simulated_stress,stress) --seconds $(STRESS_SECONDS) $(seed_option)

# Installs nothing, so that it works offline.
stress-gpu: ## the same on this machine's GPUs
	@cmake -S . -B build/stress-gpu --log-level=WARNING -DTREERING_BUILD_STRESS=ON
	@cmake --build build/stress-gpu --parallel $(JOBS) --target treering_stress
	@build/stress-gpu/stress/treering_stress --seconds $(STRESS_SECONDS) $(seed_option)

soak: $(VENV)/has-build ## keep one allocator for 100 million operations (SOAK_OPERATIONS, SEED)
	@$(call stress_tree,stress,treering_stress)
	@$(call simulated_stress,stress) --soak --operations $(SOAK_OPERATIONS) $(seed_option)

faults: $(VENV)/has-build ## fail every driver call and host allocation in turn
	@$(call stress_tree,stress,treering_faults)
	@build/stress/stress/treering_faults --scenarios $(FAULT_SCENARIOS) $(seed_option)

mutants: $(VENV)/has-build $(VENV)/has-c-libraries ## plant bugs in a copy of the allocator, and show that each is caught
	@$(PYTHON) stress/mutants/run.py --jobs $(JOBS) --only "$(MUTANT)" $(CMAKE_OPTIONS)

comma := ,
# $(call sanitized,LIST). Compiling takes longer than these short runs, hence -Og.
sanitized = -DTREERING_SANITIZE=$(subst $() ,$(comma),$(1)) -DCMAKE_BUILD_TYPE=None \
  -DCMAKE_C_FLAGS="-Og -g1"

sanitize: $(VENV)/has-build ## short runs under the address, undefined and thread sanitizers
	@$(call stress_tree,asan,treering_stress treering_faults,$(call sanitized,address undefined))
	$(call simulated_stress,asan) --seed $(fixed_seed) --operations $(SANITIZE_OPERATIONS)
	build/asan/stress/treering_faults --seed $(fixed_seed) --scenarios 1
	@$(call stress_tree,tsan,treering_stress,$(call sanitized,thread))
	$(call simulated_stress,tsan) --seed $(fixed_seed) --operations $(SANITIZE_OPERATIONS) --threads

# $(call run_fuzzer,NAME,COMMAND,RUNS,OPTIONS) tries that many inputs from an empty corpus, or
# builds on the corpus for FUZZ_SECONDS.
run_fuzzer = $(if $(FUZZ_SECONDS),,rm -rf build/corpus/$(1);) mkdir -p build/corpus/$(1); \
  echo "Fuzzing $(1), with the log in build/fuzz/$(1).log"; \
  $(2) build/corpus/$(1) -seed=$(fixed_seed) -artifact_prefix=build/fuzz/$(1)- -timeout=120 $(4) \
    $(if $(FUZZ_SECONDS),-max_total_time=$(FUZZ_SECONDS),-runs=$(3)) >build/fuzz/$(1).log 2>&1 && \
  grep ^Done build/fuzz/$(1).log || { tail -n 60 build/fuzz/$(1).log; exit 1; }

fuzz: $(VENV)/has-fuzz build ## fuzz call sequences and the trace readers (FUZZ_SECONDS, SEED)
	@command -v clang >/dev/null || { \
	  echo "Fuzzing needs clang and libFuzzer. On Debian, install clang and libclang-rt-dev."; exit 1; }
	@$(call stress_tree,fuzz,treering_fuzz_api treering_fuzz_trace,-DCMAKE_C_COMPILER=clang \
	  $(call sanitized,fuzzer-no-link address undefined))
	@$(call run_fuzzer,api,build/fuzz/stress/treering_fuzz_api,500,-max_len=1024 -len_control=0)
	@$(call run_fuzzer,trace,build/fuzz/stress/treering_fuzz_trace,5000,-max_len=512)
	@$(call run_fuzzer,readers,$(PYTHON) stress/fuzz/readers.py,10000)

coverage: $(VENV)/has-coverage $(VENV)/has-c-libraries ## fail unless the C tests reach 95% of allocator/
	@$(call stress_tree,coverage,all,-DTREERING_BUILD_TESTS=ON -DCMAKE_BUILD_TYPE=None \
	  -DCMAKE_C_FLAGS="-Og --coverage -fprofile-update=atomic")
	@find build/coverage -name '*.gcda' -delete
	$(BIN)/ctest --test-dir build/coverage --output-on-failure --parallel $(JOBS)
	$(BIN)/gcovr --filter allocator/ --merge-lines --fail-under-line 95 build/coverage

stranding: build $(VENV)/has-torch ## the worst case of partly used pages, beside PyTorch's allocators
	@$(PYTHON) bench/stranding.py
