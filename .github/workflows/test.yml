name: Test

on:
  pull_request:
  push:
    branches: [main]
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    container:
      # The tests take their toolchains from the machine's Debian mirror, and need namespaces.
      image: rust:1.95-bookworm
      options: --privileged --init
      volumes:
        - /usr/local/lib/android:/unused/android
        - /usr/share/dotnet:/unused/dotnet
    steps:
      - name: Make room for the toolchains
        run: find /unused -mindepth 2 -delete
      - name: Allow user namespaces
        run: echo 0 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: scripts/test
