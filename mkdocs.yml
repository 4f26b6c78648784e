site_name: django_agents
site_description: Schedules, durable workflows with human approval, and checkpointed fibers for Django.

nav:
  - Start:
      - Overview: index.md
      - tutorial.md
      - Choosing: choosing.md
      - from-celery.md
      - from-cloudflare.md
  - Build:
      - agents.md
      - schedules.md
      - workflows.md
      - replay.md
      - parallel.md
      - long-runs.md
      - approvals.md
      - inbox.md
      - fibers.md
      - tasks.md
      - flow.md
      - async.md
      - isolation.md
      - live.md
      - llm.md
      - chat.md
      - assistant.md
      - testing.md
  - Operate:
      - deployment.md
      - upgrading.md
      - admin.md
      - commands.md
      - settings.md
      - retention.md
      - observability.md
      - metrics.md
  - Look up:
      - reference.md
      - values.md
      - frames.md
      - guarantees.md
      - performance.md
  - Change it:
      - architecture.md
      - contributing.md

# With --strict, a page that is not in the nav or a link that leads nowhere fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

# Pages keep their folder, so that an <img> has the same path here as on GitHub.
use_directory_urls: false
exclude_docs: |
  /tools/*
  !/tools/site.css
extra_css: [tools/site.css]
hooks: [docs/tools/diagrams.py]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: teal }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: teal }

markdown_extensions:
  - toc: { permalink: true, toc_depth: 3 }
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format
