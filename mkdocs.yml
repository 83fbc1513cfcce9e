# The manual's site, for Zensical.
site_name: workqueue-supervisor
site_description: A lease-based work queue on Redis Streams, run by a forking supervisor.
site_dir: build/site
watch: [CHANGELOG.md, supervisor, workers]

theme:
  font: false # so that the pages load nothing from other sites
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - include-markdown: { opening_tag: "<!--", closing_tag: "-->" }
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Home: index.md
  - Start:
      - start/tutorial.md
      - start/from-celery.md
      - start/translate.md
  - Write an app:
      - guides/tasks.md
      - guides/failures.md
      - guides/endings.md
      - guides/timing.md
      - guides/outbox.md
      - guides/schedules.md
      - guides/limits.md
      - guides/partitions.md
      - guides/joins.md
      - guides/steps.md
      - guides/resources.md
      - guides/consumers.md
      - guides/jobs.md
      - guides/django.md
      - guides/integrations.md
      - guides/testing.md
  - Run it:
      - guides/deployment.md
      - guides/pools.md
      - guides/redis.md
      - guides/monitoring.md
      - guides/on-call.md
      - guides/messages.md
      - guides/task-figures.md
      - guides/other-languages.md
  - Reference:
      - reference/api.md
      - reference/settings.md
      - reference/command-line.md
      - reference/values.md
      - reference/servers.md
      - reference/metrics.md
      - reference/guarantees.md
      - reference/performance.md
      - reference/glossary.md
      - Changelog: changelog.md
  - Internals:
      - internals/contributing.md
      - internals/architecture.md
      - internals/lua.md
      - internals/redis-layout.md
