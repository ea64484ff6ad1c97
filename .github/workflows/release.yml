name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yml

  archive:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install Rust and libclang
        run: |
          rustup toolchain install 1.95 --profile minimal
          rustup default 1.95
          sudo apt-get update
          sudo apt-get install --yes libclang-dev
      - name: Check that the tag is the version
        run: |
          version=$(cargo pkgid -p hbuild)
          test "$GITHUB_REF_NAME" = "v${version##*[#@]}"
      - run: scripts/dist dist
      - name: Try it on glibc 2.28
        run: |
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          scripts/check-dist dist/*.tar.gz
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  # As a user's job would: on a runner as it comes.
  action:
    needs: archive
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - uses: ./
        with:
          url: file://${{ github.workspace }}/dist
          cache-key: release-${{ github.run_id }}
          cache-size: 1G
      - run: hbuild -C examples //hello:saxpy
      - uses: ./
        with:
          step: save

  publish:
    needs: [test, action]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - run: |
          changes=$GITHUB_SERVER_URL/$GH_REPO/blob/$GITHUB_REF_NAME/CHANGELOG.md
          gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --notes "[Changes and upgrade steps]($changes)"
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
