name: Publish

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yml

  publish:
    needs: test
    runs-on: ubuntu-latest
    environment: pypi
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the version
        run: test "v$(pipx run hatchling version)" = "$GITHUB_REF_NAME"
      - run: pipx run build
      - uses: pypa/gh-action-pypi-publish@release/v1
