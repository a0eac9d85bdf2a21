# Builds the archives for Linux and Windows. For a tag such as v0.2.0 it attaches them to a draft release.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  archive:
    strategy:
      fail-fast: false
      matrix:
        include:
          # An old system, so that the binary asks for an old glibc.
          - { build: cuda, container: "ubuntu:22.04" }
          # The MinGW that scripts/check-windows tests.
          - { build: windows, container: "debian:12" }
    runs-on: ubuntu-latest
    container: ${{ matrix.container }}
    steps:
      - run: apt-get update && apt-get install --yes --no-install-recommends build-essential bzip2 ca-certificates curl git python3
      - uses: actions/checkout@v4
      - uses: dtolnay/rust-toolchain@master
        with:
          toolchain: "1.95"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: /usr/local/bin/micromamba
      - run: scripts/release ${{ matrix.build }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.build }}
          path: dist/

  release:
    if: github.ref_type == 'tag'
    needs: archive
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum --check ./*.sha256
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --verify-tag --notes "See CHANGELOG.md." animaflow-*
        env:
          GH_TOKEN: ${{ github.token }}
