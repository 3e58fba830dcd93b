# The hooks run what `make lint` runs, in the versions that pyproject.toml pins.
repos:
  - repo: local
    hooks:
      - id: format
        name: clang-format and ruff
        language: system
        entry: sh -c 'make format ONLY="$*"' --
        types_or: [c, c++, cuda, python, pyi]
        require_serial: true
      - id: lint-python
        name: ruff, import-linter and mypy
        language: system
        entry: make lint-python
        types_or: [python, pyi]
        pass_filenames: false
