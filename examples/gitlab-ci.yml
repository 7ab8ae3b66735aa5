# Copy to .gitlab-ci.yml, and add a pipeline schedule. It needs the variables STEMLOOP_TOKEN (a submitter's, masked),
# STEMLOOP_COORDINATOR and STEMLOOP_REPOSITORY (the git URL to install the client from).
retrain:
  image: rust:1.100
  resource_group: retrain
  timeout: 12h
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
      changes: [data/**/*, retrain.yaml]
  before_script:
    - cargo install --locked --git "$STEMLOOP_REPOSITORY" stemloop
  script:
    - stemloop submit retrain.yaml --wait --summary summary.md --junit junit.xml
  artifacts:
    when: always
    paths: [summary.md]
    reports:
      junit: junit.xml
