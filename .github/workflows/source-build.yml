# Runs on the lab's own machine, so no pull request may ever start it.
name: Source build

on:
  schedule:
    - cron: "7 1 * * 6"
  workflow_dispatch:
    inputs:
      pin:
        description: A name in patches/pins.yaml. Empty for the default.
      profile:
        description: A name in ci/profiles.yaml. Empty for the default.

permissions:
  contents: read

concurrency:
  group: source-build

jobs:
  build:
    # The variable holds a label of a runner with a GPU, on which ci/builder/setup has run.
    if: vars.GPU_RUNNER != ''
    runs-on: [self-hosted, "${{ vars.GPU_RUNNER }}"]
    timeout-minutes: 1440
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Build from source, and test on the GPU
        run: nox -s rebase build test -- --route source --pin="$PIN" --profile="$PROFILE"
        env:
          PIN: ${{ inputs.pin }}
          PROFILE: ${{ inputs.profile }}
          # Outside the checkout, which every run cleans. ccache also needs the paths to stay put.
          CCACHE_DIR: ${{ runner.tool_cache }}/torchfork/ccache
          TORCHFORK_CACHE: ${{ runner.tool_cache }}/torchfork/cache
          TORCHFORK_WORK: ${{ runner.tool_cache }}/torchfork/work
      - uses: actions/upload-artifact@v7
        with:
          name: wheel
          path: dist/*.whl
          compression-level: 0
          retention-days: 14
