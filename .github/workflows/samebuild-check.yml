# For each pull request: run the entries that it affects, compare them with the merge base, and keep one comment.
# Make the job `samebuild` a required check.
#
# A fork can edit this file in its pull request. So with self-hosted runners, also choose "Require approval for all
# external contributors" under Settings > Actions > General.
name: Matrix check

on:
  pull_request:

permissions:
  contents: read

concurrency:
  group: samebuild-check-${{ github.event.pull_request.number }}
  cancel-in-progress: true

env:
  SAMEBUILD_SELECTOR: all
  SAMEBUILD_SHARDS: "1" # jobs for each kind of runner
  SAMEBUILD_PATIENCE: 30m # how long a job may wait for a runner that shows no sign of life

jobs:
  # Only someone with write access can start a second attempt, and it builds the very commit that they looked at.
  approval:
    runs-on: ubuntu-latest
    timeout-minutes: 5
    permissions: {}
    steps:
      - if: ${{ github.event.pull_request.head.repo.full_name != github.repository && github.run_attempt == 1 }}
        run: |
          echo "::error::This code comes from a fork. A maintainer reads it, and then approves it with Re-run all jobs."
          exit 1

  plan:
    needs: approval
    runs-on: ubuntu-latest
    timeout-minutes: 15
    outputs:
      plan: ${{ steps.plan.outputs.plan }}
      tasks: ${{ steps.plan.outputs.tasks }}
    steps:
      - uses: actions/checkout@v5
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false
      - uses: ./.github/actions/samebuild
      - id: plan
        run: '"$SAMEBUILD" ci plan'
        env:
          SAMEBUILD_TARGET: ${{ github.event.pull_request.base.sha }}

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
          ref: ${{ github.event.pull_request.head.sha }}
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false
      - uses: ./.github/actions/samebuild
      - run: '"$SAMEBUILD" ci watch'
        env:
          GITHUB_TOKEN: ${{ github.token }}
          SAMEBUILD_PLAN: ${{ needs.plan.outputs.plan }}

  report:
    name: samebuild
    needs: [approval, plan, entries]
    if: ${{ always() }} # a required check that is skipped counts as passed
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: read
      pull-requests: write
    steps:
      - if: ${{ needs.approval.result != 'success' }}
        run: |
          echo "Nothing has run, as the job 'approval' did not pass."
          exit 1
      - uses: actions/checkout@v5
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false
      - uses: ./.github/actions/samebuild
      - uses: actions/download-artifact@v7
        continue-on-error: true # the report shows what is missing
        with:
          pattern: samebuild-results-*
          merge-multiple: true
          path: samebuild-ci/results
      - id: report
        run: '"$SAMEBUILD" ci report'
        env:
          GITHUB_TOKEN: ${{ github.token }}
          SAMEBUILD_PLAN: ${{ needs.plan.outputs.plan }}
      - uses: actions/upload-artifact@v6
        if: ${{ always() && steps.report.outputs.merged == 'true' }}
        with:
          name: samebuild-report
          path: samebuild-report
          overwrite: true
