name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  lint:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install -e '.[docs,lint,test]'
      - run: sudo apt-get update && sudo apt-get install -y lua-check
      - run: .ci/lint
      - run: zensical build --strict

  lowest:
    name: Lowest versions, beside Celery
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: sudo apt-get update && sudo apt-get install -y redis-server
      - run: .ci/lowest

  test:
    name: Python ${{ matrix.python }}, ${{ matrix.image }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.11", image: "redis:6.2" }
          - { python: "3.12", image: "redis:7" }
          - { python: "3.13", image: "redis:8" }
          - { python: "3.14", image: "redis:8" }
    env:
      # With an image named, the tests fail rather than fall back to a server process.
      TEST_REDIS_IMAGE: ${{ matrix.image }}
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0 # some tests run the latest release beside this one
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Install the servers that tests start for themselves
        run: sudo apt-get update && sudo apt-get install -y redis-server prometheus libfaketime
      - run: python -m pip install -e '.[test]' uwsgi
      - run: python -m playwright install --with-deps chromium
      - run: python -m pytest -n auto
