# One job of samebuild's plan, for the nightly run and for the check alike. It runs some entries on their vendor's
# runner. If the matrix's `builders` names another runner for them, that one builds them first.
name: samebuild job

on:
  workflow_call:
    inputs:
      task:
        type: string
        required: true

env:
  SAMEBUILD_TASK: ${{ inputs.task }}

jobs:
  build:
    if: ${{ fromJSON(inputs.task).job.builder != null }}
    runs-on: ${{ fromJSON(inputs.task).job.builder }}
    timeout-minutes: 360
    steps:
      - uses: actions/checkout@v5
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false
      - uses: ./.github/actions/samebuild
      # With exec, a cancelled job's signal reaches samebuild, which removes its containers.
      - run: exec "$SAMEBUILD" ci build
        @SECRETS@
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: samebuild-builds-${{ fromJSON(inputs.task).job.number }}
          path: samebuild-ci/builds
          compression-level: 0
          include-hidden-files: true
          overwrite: true
          retention-days: 1
      - if: ${{ !cancelled() && runner.environment == 'self-hosted' }}
        continue-on-error: true
        run: '"$SAMEBUILD" clean --only caches --only images'

  run:
    needs: build
    if: ${{ !cancelled() }}
    runs-on: ${{ fromJSON(inputs.task).job.runner }}
    timeout-minutes: 360
    steps:
      - uses: actions/checkout@v5
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false
      - uses: ./.github/actions/samebuild
      - uses: actions/download-artifact@v7
        if: ${{ needs.build.result != 'skipped' }}
        continue-on-error: true # without them, this runner builds
        with:
          name: samebuild-builds-${{ fromJSON(inputs.task).job.number }}
          path: samebuild-ci/builds
      - name: Restore the results of the merge base, or last night's test durations
        uses: actions/cache/restore@v5
        with:
          path: samebuild-ci/runs
          key: samebuild-runs-${{ fromJSON(inputs.task).cache_key }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: samebuild-runs-${{ fromJSON(inputs.task).cache_key }}-
      - run: exec "$SAMEBUILD" ci run
        @SECRETS@
      - id: pack
        if: ${{ always() }}
        run: '"$SAMEBUILD" ci pack'
      - uses: actions/upload-artifact@v6
        if: ${{ always() }}
        with:
          name: samebuild-results-${{ fromJSON(inputs.task).job.number }}
          path: samebuild-ci/results
          compression-level: 0
          overwrite: true
          retention-days: 7
      - name: Keep them for the next run
        uses: actions/cache/save@v5
        if: ${{ always() && steps.pack.outputs.keep == 'true' }}
        with:
          path: samebuild-ci/runs
          key: samebuild-runs-${{ fromJSON(inputs.task).cache_key }}-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Upload the whole run, if the report gets only a part
        uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        continue-on-error: true
        with:
          name: samebuild-whole-${{ fromJSON(inputs.task).job.number }}
          path: samebuild-ci/whole
          if-no-files-found: ignore
          compression-level: 0
          overwrite: true
          retention-days: 7
      - if: ${{ !cancelled() && runner.environment == 'self-hosted' }}
        continue-on-error: true
        run: '"$SAMEBUILD" clean --only caches --only images'
