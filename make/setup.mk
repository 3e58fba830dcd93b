# Fills the virtual environment on demand. $(VENV)/has-NAME stands for the dependency group NAME
# of pyproject.toml. uv links every environment to one cache, so a second PyTorch costs little.

# $(call install,VENV,ARGUMENTS). uv does not read pip's configuration, so a mirror is passed on.
# `make build` builds the C parts, and the editable install need not do so again.
PIP_MIRROR = $(or $(PIP_INDEX_URL),$(shell $(PYTHON) -m pip config get global.index-url 2>/dev/null))
install = @$(if $(UV_DEFAULT_INDEX)$(UV_INDEX_URL),,$(addprefix UV_DEFAULT_INDEX=,$(PIP_MIRROR))) \
  _TREERING_SKIP_CMAKE=1 UV_HTTP_TIMEOUT=600 $(UV) pip install --python $(1)/bin/python $(2)

$(UV):
	@echo "==> Creating $(VENV)"
	@sh make/bootstrap.sh venv $(VENV) $(SYSTEM_PYTHON)

$(VENV)/has-build: pyproject.toml | $(UV)
	@echo "==> Installing the build tools"
	$(call install,$(VENV),--group build --editable .)
	@touch $@

$(VENV)/has-torch: NOTE := (about 3 GB the first time)
$(VENV)/has-%: pyproject.toml | $(VENV)/has-build
	@echo "==> Installing the packages for: $* $(NOTE)"
	$(call install,$(VENV),--group $*)
	@touch $@

$(VENV)/has-c-libraries: make/bootstrap.sh | $(UV)
	@CC="$(CC)" sh $< c-libraries $(VENV)
	@touch $@
