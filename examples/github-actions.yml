# Copy to .github/workflows/retrain.yml. It needs the secret STEMLOOP_TOKEN (a submitter's), and the variables
# STEMLOOP_COORDINATOR and STEMLOOP_REPOSITORY (the git URL to install the client from).
name: retrain
on:
  push:
    branches: [main]
    paths: [data/**, retrain.yaml]
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
permissions:
  contents: read
concurrency: retrain
jobs:
  retrain:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          lfs: true
      - name: Install the client
        env:
          STEMLOOP_REPOSITORY: ${{ vars.STEMLOOP_REPOSITORY }}
        run: cargo install --locked --git "$STEMLOOP_REPOSITORY" stemloop
      - name: Retrain, and promote if the gates pass
        env:
          STEMLOOP_COORDINATOR: ${{ vars.STEMLOOP_COORDINATOR }}
          STEMLOOP_TOKEN: ${{ secrets.STEMLOOP_TOKEN }}
        run: stemloop submit retrain.yaml --wait --summary "$GITHUB_STEP_SUMMARY" --junit junit.xml
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: junit
          path: junit.xml
