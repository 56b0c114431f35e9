name: Pin matrix

on:
  schedule:
    - cron: "41 3 * * 1"
  workflow_dispatch:
    inputs:
      pins:
        description: Pins, with commas between them. Empty for the variable MATRIX_PINS, or all.

permissions:
  contents: read

jobs:
  matrix:
    runs-on: ubuntu-24.04
    timeout-minutes: 360
    env:
      PINS: ${{ inputs.pins || vars.MATRIX_PINS }}
      PIP_EXTRA_INDEX_URL: ${{ vars.CPU_WHEEL_INDEX }}  # for a pin such as v2.13.0+cpu
      PIP_NO_CACHE_DIR: "1"
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install nox
      - name: Rebase, build and test on each pin
        run: nox -s matrix -- --pin="$PINS" --clean --markdown="$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: failure()
        with:
          name: logs
          path: .work/matrix/
          include-hidden-files: true
