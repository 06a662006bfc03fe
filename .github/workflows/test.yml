name: Test

on:
  push:
    branches: ["**"] # release.yml tests a tag
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  everything:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v3 # for scripts/install-actionlint
        with:
          init-shell: none
      - name: Find a Debian mirror # Ubuntu's own sources name none
        run: |
          source scripts/lib.sh
          apt_install python-apt-common
          mirror=$(grep -m1 '^BaseURI: ' /usr/share/python-apt/templates/Debian.info)
          # The base template is built before it has certificates. apt checks signatures itself.
          echo "SANDLOT_DEBIAN_MIRROR=http://${mirror#*://}" >>"$GITHUB_ENV"
      - run: .ci/run

  sdk-js:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    strategy:
      fail-fast: false
      matrix:
        node: [20, 22, 24, 26]
    defaults:
      run:
        working-directory: sdk-js
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-node@v6
        with:
          node-version: ${{ matrix.node }}
          package-manager-cache: false
      - run: npm ci --ignore-scripts
      - run: npm run lint
      - run: npm run build
      - name: Load both builds
        run: |
          node --input-type=module -e "import 'sandlot'; import 'sandlot/code-interpreter'"
          node --input-type=commonjs -e "require('sandlot'); require('sandlot/code-interpreter')"
