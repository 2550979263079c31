# Runs a project's RDMA tests on an ordinary runner. Copy it to .github/workflows/rdma.yml, and set
# the repository variable SOFTCM_GIT to the URL that you get softcm from.
name: RDMA tests
on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - name: Install rdma-core
        run: |
          sudo apt-get update
          sudo apt-get install -y librdmacm-dev libibverbs-dev rdmacm-utils
      - name: Install softcm
        env:
          SOFTCM_GIT: ${{ vars.SOFTCM_GIT }}
        run: |
          cargo install --locked --git "$SOFTCM_GIT" softcm
          softcm doctor
      - name: Test
        run: softcm run --private -- make test
