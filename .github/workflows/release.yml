# The registries trust this file's name and its environments' names: see docs/releasing.md.
name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

jobs:
  test:
    uses: ./.github/workflows/test.yml
    permissions:
      contents: read

  build:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-node@v6
        with:
          node-version: 24
          package-manager-cache: false
      - run: scripts/release --tag "$GITHUB_REF_NAME" --repository "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
      - uses: actions/upload-artifact@v7
        with:
          name: python
          path: |
            dist/*.tar.gz
            dist/*.whl
          if-no-files-found: error
      - uses: actions/upload-artifact@v7
        with:
          name: npm
          path: dist/*.tgz
          if-no-files-found: error

  # The jobs that can publish run none of the project's code, nor its dependencies'.
  pypi:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: python
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1

  npm:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    environment: npm
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: npm
      - uses: actions/setup-node@v6
        with:
          node-version: 24 # trusted publishing needs npm 11.5.1, which Node 22 lacks
          package-manager-cache: false
      - run: |
          options=()
          if [[ $GITHUB_REF_NAME == *-* ]]; then options=(--tag next); fi # a pre-release
          npm publish ./sandlot-*.tgz "${options[@]}"
