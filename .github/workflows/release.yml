# A tag such as v0.1.0 publishes the wheel as a release, and the images and the chart in the repository's packages.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read

jobs:
  wheel:
    runs-on: ubuntu-latest
    container: quay.io/pypa/manylinux_2_28_x86_64
    steps:
      - uses: actions/checkout@v7
      - name: Check that the tag is the version
        run: grep -qx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - uses: dtolnay/rust-toolchain@1.100.1
      - name: Build
        env:
          STEMLOOP_PLATFORM_TAG: manylinux_2_28_x86_64
        run: python3.12 -m pip wheel --no-cache-dir --no-deps --wheel-dir wheels .
      - name: Install it, and train
        run: scripts/test-install python3.12 wheels/*.whl
      - uses: actions/upload-artifact@v7
        with: {name: wheel, path: wheels}

  images-and-chart:
    needs: wheel
    runs-on: ubuntu-latest
    permissions: {contents: read, packages: write}
    steps:
      - uses: actions/checkout@v7
      - name: Make room for CUDA
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /opt/hostedtoolcache
      - uses: azure/setup-helm@v4
      - name: Build and push
        env:
          TOKEN: ${{ github.token }}
        run: |
          repository="ghcr.io/${GITHUB_REPOSITORY,,}"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          for target in coordinator worker-cpu worker-cuda; do
            docker build --push --target "$target" --tag "$repository/$target:${GITHUB_REF_NAME#v}" .
          done
          sed -i "s|^  repository: stemloop$|  repository: $repository|" charts/stemloop/values.yaml
          helm package charts/stemloop
          helm push stemloop-*.tgz "oci://$repository/charts"

  release:
    needs: images-and-chart
    runs-on: ubuntu-latest
    permissions: {contents: write}
    steps:
      - uses: actions/download-artifact@v8
        with: {name: wheel}
      - env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" ./*.whl --repo "$GITHUB_REPOSITORY" --generate-notes
