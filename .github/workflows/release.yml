# Builds the four archives for a tag such as v0.2.0, and attaches them to a draft release.
name: release

on:
  push:
    tags: ["v*"]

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
        # The oldest Ubuntu, so that the binary asks for an old glibc.
        system: [ubuntu-22.04, windows-2022]
        build: [cpu, cuda]
    runs-on: ${{ matrix.system }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95
      - if: matrix.build == 'cuda' && runner.os == 'Linux'
        uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: /home/runner/.local/bin/micromamba
      - if: matrix.build == 'cuda' && runner.os == 'Windows'
        uses: Jimver/cuda-toolkit@v0.2.30
        with:
          cuda: 13.0.0
          method: network
          sub-packages: '["nvcc", "crt", "nvvm", "thrust", "cudart", "cublas", "cublas_dev", "curand", "curand_dev", "nvrtc", "nvrtc_dev"]'
      - if: matrix.build == 'cuda' && runner.os == 'Windows'
        uses: ilammy/msvc-dev-cmd@v1
      # With MSVC's variables set, cargo takes the first `link` on PATH, and in Git Bash that is coreutils'.
      - if: matrix.build == 'cuda' && runner.os == 'Windows'
        run: rm /usr/bin/link
      - run: scripts/release ${{ matrix.build }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.system }}-${{ matrix.build }}
          path: dist/

  release:
    needs: archive
    runs-on: ubuntu-22.04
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
