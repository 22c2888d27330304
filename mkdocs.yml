site_name: Fedgrove
strict: true
exclude_docs: generate.py
theme:
  name: readthedocs
  highlightjs: false # It would be loaded from another host.
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - tutorial.md
  - How to:
      - training.md
      - pytorch.md
      - analytics.md
      - fedrecon.md
      - dashboard.md
      - moving.md
      - deploy.md
      - operations.md
  - Reference:
      - reference/sdk.md
      - reference/cli.md
      - reference/settings.md
      - reference/operations.md
      - reference/refusals.md
      - limits.md
      - reference/protocol.md
  - How it works:
      - architecture.md
      - reliability.md
      - security.md
      - performance.md
