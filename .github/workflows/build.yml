name: Build

on:
  push:
    branches: [main]
    tags: ['v*']
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  source:
    name: From source on ${{ matrix.runner }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, node: 20 }
          - { runner: ubuntu-24.04-arm, node: 24 }
          - { runner: macos-26, node: 24 }
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: ${{ matrix.node }}
      - run: npm run build -- --complete
      - run: node dist/cli/main.js plugin test
      - if: ${{ !cancelled() }}
        run: node dist/cli/main.js doctor

  package:
    name: Package on the official Node
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: 24
      - uses: mamba-org/setup-micromamba@v2
      - run: npm run package -- --all --official-node
        shell: bash -el {0} # a login shell sets MAMBA_EXE
      - uses: actions/upload-artifact@v5
        with:
          name: release
          path: release/
          if-no-files-found: error

  executable:
    name: The ${{ matrix.target }} executable
    needs: package
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, target: linux-x64 }
          - { runner: ubuntu-24.04-arm, target: linux-arm64 }
          - { runner: macos-26, target: macos-arm64 }
    env:
      EXECUTABLE: ./farbuf-${{ matrix.target }}
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: release
      - run: shasum -a 256 -c SHA256SUMS
      # Uploading an artifact drops the executable bit.
      - run: chmod +x "$EXECUTABLE"
      - if: runner.os == 'macOS'
        run: codesign --verify --strict --verbose "$EXECUTABLE"
      - run: '"$EXECUTABLE" plugin test'
      - run: '"$EXECUTABLE" bench'
