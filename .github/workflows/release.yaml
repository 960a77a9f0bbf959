# Publishes a release's files for a tag such as v1.2.0. docs/install.md says what they are.
name: Release
on:
  push:
    tags: ["v[0-9]*"]
permissions: {}
concurrency: release-${{ github.ref }}
jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    permissions: {contents: read}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/setup-go@v6
        # A release is compiled from the source alone, with nothing that another run has left.
        with: {go-version-file: go.mod, cache: false}
      - uses: goreleaser/goreleaser-action@v6
        with: {version: "~> v2", install-only: true}
      - run: sudo apt-get update && sudo apt-get install --yes --no-install-recommends qemu-user
      - run: packaging/release "$GITHUB_REF_NAME"
      - run: packaging/check
      - uses: actions/upload-artifact@v4
        with: {name: dist, path: dist, if-no-files-found: error}

  # A job of its own, so that nothing which compiles or runs the code can write to the repository.
  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions: {contents: write}
    steps:
      - uses: actions/download-artifact@v5
        with: {name: dist, path: dist}
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
          PRERELEASE: ${{ contains(github.ref_name, '-') }}
        run: |
          gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --prerelease="$PRERELEASE" \
            --notes "Before you upgrade, read $GITHUB_SERVER_URL/$GH_REPO/blob/$GITHUB_REF_NAME/CHANGELOG.md"
