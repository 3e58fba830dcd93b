name: Bug report
description: A wrong result, a crash, a wrong diagnosis, or a job that is worse off on treering
labels: [bug]
body:
  - type: textarea
    id: what
    attributes:
      label: What happened, and what did you expect?
      description: Give the command, and a small script if you can.
    validations:
      required: true
  - type: dropdown
    id: native
    attributes:
      label: Does it also happen with `treering run --allocator native`?
      options: ["I have not tried", "Yes", "No"]
  - type: textarea
    id: doctor
    attributes:
      label: The output of `treering doctor`
      render: text
    validations:
      required: true
  - type: textarea
    id: files
    attributes:
      label: Files
      description: >-
        Attach what `--report` or `--trace` wrote and, from a GPU, the file of
        `treering doctor --thorough`. A report holds your command line, paths and lines of source.
