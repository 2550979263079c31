# Gates a project's pull requests on its RDMA tests, on ordinary runners. Copy it to
# .github/workflows/rdma.yml, and set the repository variable SOFTCM_GIT to the URL that you get
# softcm from. Commit softcm.known, which `--write-known` makes. ./test.sh is the command to sweep.
name: RDMA tests
on: [push, pull_request]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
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
      - name: Build
        run: make && mkdir results
      - name: Test
        if: matrix.shard == 1
        run: softcm run --private --require-rdma --known softcm.known --junit results/run.xml -- make test
      - name: Sweep
        env:
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
        run: |
          softcm sweep --require-rdma --known softcm.known --shard "$SHARD" --budget 20m \
            --junit results/sweep.xml --html results/sweep.html -- ./test.sh
      - name: Keep the results
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: softcm-${{ matrix.shard }}
          path: results
