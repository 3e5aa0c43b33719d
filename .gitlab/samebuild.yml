# samebuild's nightly run, and its check of merge requests. In each, one job plans a child pipeline, which runs every
# entry on its vendor's runner and merges the results into one report. That pipeline starts with a copy of this file.

.samebuild:
  image: python:3.12
  variables:
    SAMEBUILD_PACKAGE: "."
    SAMEBUILD_MATRIX: "matrix.yaml"
    SAMEBUILD_SHARDS: "1" # jobs for each kind of runner
    SAMEBUILD_UPLOAD_SIZE: 90MiB # GitLab refuses a job's artifacts above 100 MB, unless its administrator allows more
    SAMEBUILD: ${CI_PROJECT_DIR}.samebuild/bin/samebuild # beside the checkout, where it is no part of the source
    GIT_DEPTH: "0"
    GIT_SUBMODULE_STRATEGY: recursive
  before_script:
    - sh .gitlab/samebuild-install.sh "$CI_PROJECT_DIR.samebuild"

.samebuild-plan:
  extends: .samebuild
  stage: .pre
  artifacts:
    paths: [samebuild-pipeline.yml]

# The nightly run. Add a schedule under Build > Pipeline schedules.

samebuild-nightly-plan:
  extends: .samebuild-plan
  rules: &nightly
    - if: $CI_PIPELINE_SOURCE == "schedule" || $CI_PIPELINE_SOURCE == "web"
  variables:
    SAMEBUILD_SELECTOR: all
  script:
    - jobs=$("$SAMEBUILD" ci plan)
    - printf '%s\n' "$jobs" | cat .gitlab/samebuild.yml - >samebuild-pipeline.yml

samebuild-nightly:
  stage: test
  rules: *nightly
  needs: [samebuild-nightly-plan]
  resource_group: samebuild-nightly # each night builds on the history that the one before saved
  trigger:
    include:
      - artifact: samebuild-pipeline.yml
        job: samebuild-nightly-plan
    strategy: depend
    forward:
      pipeline_variables: true

# The check. For its comment, set SAMEBUILD_GITLAB_TOKEN to a project access token with the scope `api`.

samebuild-check-plan:
  extends: .samebuild-plan
  rules: &check
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  interruptible: true
  variables:
    SAMEBUILD_SELECTOR: all
  script:
    # A fork's own pipeline has none of this project's runners and variables, but it may share the instance's runners.
    - |
      if [ "$CI_PROJECT_ID" != "$CI_MERGE_REQUEST_PROJECT_ID" ]; then
        echo "This code comes from a fork. A maintainer reads it, and then approves it with Pipelines > Run pipeline."
        exit 1
      fi
    - jobs=$("$SAMEBUILD" ci plan --target "${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}")
    - printf '%s\n' "$jobs" | cat .gitlab/samebuild.yml - >samebuild-pipeline.yml

samebuild-check:
  stage: test
  rules: *check
  needs: [samebuild-check-plan]
  interruptible: true
  trigger:
    include:
      - artifact: samebuild-pipeline.yml
        job: samebuild-check-plan
    strategy: depend

# The jobs of the child pipeline extend these.

.samebuild-child:
  extends: .samebuild
  timeout: 6h
  rules:
    - if: $CI_PIPELINE_SOURCE == "parent_pipeline"
      when: always

.samebuild-build:
  extends: .samebuild-child
  stage: build
  script:
    - '"$SAMEBUILD" ci build'
  after_script:
    - '"$SAMEBUILD" clean --only caches --only images'
  # Builds are far above the limit on artifacts.
  cache:
    key: samebuild-builds-$CI_COMMIT_REF_SLUG-$SAMEBUILD_KEY
    paths: [samebuild-ci/builds/]
    policy: push
    when: always

.samebuild-run:
  extends: .samebuild-child
  stage: test
  script:
    - '"$SAMEBUILD" ci run'
  after_script:
    - '"$SAMEBUILD" ci pack'
    - '"$SAMEBUILD" clean --only caches --only images'
  cache:
    - key: samebuild-builds-$CI_COMMIT_REF_SLUG-$SAMEBUILD_KEY
      paths: [samebuild-ci/builds/]
      policy: pull
    # The results of the merge base, or last night's test durations.
    - key: samebuild-runs-$CI_MERGE_REQUEST_IID-$SAMEBUILD_KEY
      paths: [samebuild-ci/runs/]
      when: always
  artifacts:
    when: always
    expire_in: 7 days
    paths: [samebuild-ci/results/]

.samebuild-check-report:
  extends: .samebuild-child
  stage: report
  timeout: 1h
  script:
    - '"$SAMEBUILD" ci report'
  artifacts:
    when: always
    paths: [samebuild-report/]
    reports:
      junit: [samebuild-report/junit.xml, samebuild-report/*/junit.xml]

.samebuild-nightly-report:
  extends: .samebuild-check-report
  cache:
    key: samebuild-history-$CI_COMMIT_REF_SLUG
    paths: [samebuild-reports/]
    when: always
