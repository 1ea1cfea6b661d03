# For a tag such as v0.1.0: builds the wheels and the images, and attaches them to a draft release.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - { arch: x86_64, runner: ubuntu-24.04 }
          - { arch: aarch64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
      # A wheel needs the glibc that it was built with, so it is built in a container that has an old one.
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.arch }}
          manylinux: "2_28"
          rust-toolchain: "1.95"
          args: --release --out wheels
      - name: Try the wheel
        run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install wheels/*.whl
          test "$("$RUNNER_TEMP/venv/bin/atlas-router" --version)" = "atlas-router ${GITHUB_REF_NAME#v}"
      - name: Build and try the image
        run: |
          image="atlas-router:${GITHUB_REF_NAME#v}"
          docker build -f deploy/Dockerfile -t "$image" .
          docker run --rm --read-only "$image" --version
          mkdir images
          docker save "$image" | gzip > "images/atlas-router-${GITHUB_REF_NAME#v}-$ARCH.image.tar.gz"
        shell: bash
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: |
            wheels
            images

  release:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft --verify-tag wheels/* images/*
        env:
          GH_TOKEN: ${{ github.token }}
