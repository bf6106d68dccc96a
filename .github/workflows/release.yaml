name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  check:
    uses: ./.github/workflows/ci.yaml

  publish:
    needs: check
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v5
      - uses: azure/setup-helm@v4
        with:
          version: v4.2.0
      - name: Install buildah, and QEMU to build for arm64
        run: sudo apt-get update && sudo apt-get install -y buildah qemu-user-static
      - name: Log in
        env:
          TOKEN: ${{ github.token }}
        run: |
          buildah login --username "$GITHUB_ACTOR" --password-stdin ghcr.io <<<"$TOKEN"
          helm registry login --username "$GITHUB_ACTOR" --password-stdin ghcr.io <<<"$TOKEN"
      - name: Publish
        env:
          RELEASE_TAG: ${{ github.ref_name }}
        # An owner's name may have capitals, and an image's may not.
        run: make publish REGISTRY="ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" PLATFORMS=linux/amd64,linux/arm64
