name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  PIP_COMPILE: "false"

jobs:
  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make lint

  test:
    name: Python ${{ matrix.versions.python }}, ${{ matrix.versions.django }}, ${{ matrix.database }}
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        versions:
          - { python: "3.11", django: "Django>=5.2,<6" }
          - { python: "3.13", django: "Django>=6,<7" }
        database: [sqlite, postgresql, mysql]
    env:
      DJANGO: ${{ matrix.versions.django }}
      TEST_DATABASE: ${{ matrix.database }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0  # A test runs the first release's code.
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.versions.python }}
      # The runner's own servers and not containers, as some tests start more from the same programs.
      - name: Start PostgreSQL as tests/settings.py expects it
        if: matrix.database == 'postgresql'
        run: |
          sudo apt-get update -qq
          sudo apt-get install -qq pgbouncer
          sudo sh -c "sed --in-place 's/scram-sha-256$/trust/' /etc/postgresql/*/main/pg_hba.conf"
          sudo systemctl restart postgresql
          timeout 60 sh -c 'until pg_isready --host 127.0.0.1; do sleep 1; done'
      - name: Start MariaDB as tests/settings.py expects it
        if: matrix.database == 'mysql'
        run: |
          sudo apt-get update -qq
          # The runner comes with MySQL, whose data MariaDB cannot open.
          sudo apt-get purge -qq 'mysql-server*' 'mysql-client*'
          sudo rm -rf /var/lib/mysql
          sudo apt-get install -qq mariadb-server libmariadb-dev pkg-config
          sudo systemctl start mariadb
          sudo mariadb --execute "ALTER USER root@localhost IDENTIFIED BY ''"
      - name: Install promtool and Spin
        if: matrix.database == 'sqlite'
        run: |
          sudo apt-get update -qq
          sudo apt-get install -qq spin
          sudo .ci/install-promtool /usr/local/bin
      - run: make test
      - run: make test-slow
        if: ${{ !cancelled() }}

  browser:
    name: ${{ matrix.target }}
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        target: [integration, llm, package, projects]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      # The tests that install the package look for both on PATH. The last is the default.
      - uses: actions/setup-python@v6
        with:
          python-version: |
            3.13
            3.11
      # The runner comes with Chromium and the programs of PostgreSQL.
      - name: Start Redis
        if: matrix.target == 'integration' || matrix.target == 'projects'
        run: |
          sudo apt-get update -qq
          sudo apt-get install -qq redis-server
          sudo systemctl start redis-server
      - name: Install what MySQL's driver is built with
        if: matrix.target == 'projects'
        run: sudo apt-get install -qq default-libmysqlclient-dev pkg-config
      - uses: mamba-org/setup-micromamba@v3
        if: matrix.target == 'projects'
        with:
          init-shell: none
      - run: make test-${{ matrix.target }}
