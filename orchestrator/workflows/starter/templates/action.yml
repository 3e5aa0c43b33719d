# The first step of every samebuild job, and the settings that they all share.
name: Install samebuild
description: Installs samebuild outside the checkout, and names the command in $SAMEBUILD.

runs:
  using: composite
  steps:
    - shell: bash
      env:
        SAMEBUILD_PACKAGE: @PACKAGE@
        SAMEBUILD_MATRIX: @MATRIX@
      run: |
        sh "$GITHUB_ACTION_PATH/samebuild-install.sh" "$RUNNER_TEMP/samebuild"
        printf '%s\n' "SAMEBUILD=$RUNNER_TEMP/samebuild/bin/samebuild" "SAMEBUILD_MATRIX=$SAMEBUILD_MATRIX" >>"$GITHUB_ENV"
    # `image: host` needs user namespaces, which Ubuntu 24.04 restricts.
    - if: runner.environment == 'github-hosted'
      shell: bash
      run: sudo sysctl --ignore kernel.apparmor_restrict_unprivileged_userns=0
