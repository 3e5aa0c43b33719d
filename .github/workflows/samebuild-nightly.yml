# Every night: run each entry on its vendor's runner, and merge the results into one report.
name: Nightly matrix

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

# Each night builds on the history that the one before saved.
concurrency:
  group: samebuild-nightly-${{ github.ref }}

env:
  SAMEBUILD_SELECTOR: all
  SAMEBUILD_SHARDS: "1" # jobs for each kind of runner
  SAMEBUILD_PATIENCE: 30m # how long a job may wait for a runner that shows no sign of life

jobs:
  plan:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    outputs:
      plan: ${{ steps.plan.outputs.plan }}
      tasks: ${{ steps.plan.outputs.tasks }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false
      - uses: ./.github/actions/samebuild
      - id: plan
        run: '"$SAMEBUILD" ci plan'

  entries:
    name: ${{ matrix.task.job.name }}
    needs: plan
    if: ${{ needs.plan.outputs.tasks != '[]' }}
    strategy:
      fail-fast: false
      matrix:
        task: ${{ fromJSON(needs.plan.outputs.tasks) }}
    uses: ./.github/workflows/samebuild-job.yml
    with:
      task: ${{ toJSON(matrix.task) }}
    secrets: inherit

  # A job for a dead runner would stay queued for a day. This cancels it once all other jobs have ended.
  watch:
    needs: plan
    runs-on: ubuntu-latest
    continue-on-error: true
    permissions:
      actions: write
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false
      - uses: ./.github/actions/samebuild
      - run: '"$SAMEBUILD" ci watch'
        env:
          GITHUB_TOKEN: ${{ github.token }}
          SAMEBUILD_PLAN: ${{ needs.plan.outputs.plan }}

  report:
    needs: [plan, entries]
    if: ${{ always() && needs.plan.result == 'success' }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false
      - uses: ./.github/actions/samebuild
      - name: Restore the history
        uses: actions/cache/restore@v5
        with:
          path: samebuild-reports
          key: samebuild-history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: samebuild-history-
      - uses: actions/download-artifact@v7
        continue-on-error: true # the report shows what is missing
        with:
          pattern: samebuild-results-*
          merge-multiple: true
          path: samebuild-ci/results
      - id: report
        run: '"$SAMEBUILD" ci report'
        env:
          SAMEBUILD_PLAN: ${{ needs.plan.outputs.plan }}
      - name: Save the history
        uses: actions/cache/save@v5
        if: ${{ always() && steps.report.outputs.merged == 'true' }}
        with:
          path: samebuild-reports
          key: samebuild-history-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v6
        if: ${{ always() && steps.report.outputs.merged == 'true' }}
        with:
          name: samebuild-report
          path: samebuild-report
          overwrite: true
