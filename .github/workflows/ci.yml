name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        stages: [lint docs, test, tutorials, installs, newest]
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the installs stage clones this checkout
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: bash .ci/run ${{ matrix.stages }}
        env:
          # Runners have no GPU and little disk.
          PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
          UV_TORCH_BACKEND: cpu
