site_name: django_agents
site_description: Schedules, durable workflows with human approval, and checkpointed fibers for Django.

nav:
  - Start here:
      - Overview: index.md
      - tutorial.md
      - from-celery.md
      - choosing.md
  - The basics:
      - tasks.md
      - flow.md
      - agents.md
      - schedules.md
      - workflows.md
      - replay.md
      - approvals.md
      - testing.md
  - Recipes:
      - recipes/webhooks.md
      - recipes/nightly.md
      - recipes/pdf.md
      - recipes/sign-off.md
      - recipes/subscription.md
      - recipes/ai-agent.md
      - recipes/status.md
  - When you need more:
      - parallel.md
      - long-runs.md
      - inbox.md
      - fibers.md
      - async.md
      - isolation.md
      - secrets.md
      - live.md
      - llm.md
      - chat.md
      - assistant.md
      - from-cloudflare.md
  - In production:
      - deployment.md
      - upgrading.md
      - admin.md
      - observability.md
      - metrics.md
      - retention.md
      - tenants.md
      - guarantees.md
      - performance.md
  - Reference:
      - API reference: reference.md
      - settings.md
      - commands.md
      - values.md
      - reference/tasks.md
      - reference/flow.md
      - reference/agents.md
      - reference/schedules.md
      - reference/workflows.md
      - reference/replay.md
      - reference/parallel.md
      - reference/long-runs.md
      - reference/approvals.md
      - reference/fibers.md
      - reference/async.md
      - reference/live.md
      - reference/llm.md
      - reference/testing.md
      - reference/admin.md
      - reference/observability.md
      - frames.md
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
