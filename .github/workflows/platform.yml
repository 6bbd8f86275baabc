# See docs/ci.md in Tenantry for the environments, secrets and variables that this workflow requires.
name: platform

on:
  pull_request:
  push:
    branches: [main]
  schedule:
    - cron: "17 */6 * * *"

permissions:
  contents: read

jobs:
  test:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@11bd71901bbe5b1630ceea73d27597364c9af683 # v4.2.2
        with: {persist-credentials: false}
      - run: make test
        env:
          # Needed only if the dev stack file has secrets.
          TENANTRY_SANDBOX_PASSPHRASE: ${{ secrets.TENANTRY_SANDBOX_PASSPHRASE }}

  # On a pull request, posts the plan. On the schedule, fails if the plan has changes, which indicate drift.
  preview:
    # Pull requests from forks have no access to secrets.
    if: >-
      vars.PULUMI_BACKEND_URL != '' && (github.event_name == 'schedule' ||
      github.event.pull_request.head.repo.full_name == github.repository)
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        stack: [staging, prod]
    environment: ${{ matrix.stack }}
    permissions:
      contents: read
      pull-requests: write
    env:
      STACK: ${{ matrix.stack }}
      PULUMI_BACKEND_URL: ${{ vars.PULUMI_BACKEND_URL }}
    steps:
      - uses: actions/checkout@11bd71901bbe5b1630ceea73d27597364c9af683 # v4.2.2
        with: {persist-credentials: false}
      - name: Install
        run: |
          make setup
          .venv/bin/tenantry toolchain --path >> "$GITHUB_PATH"
      - name: Preview
        env:
          KUBECONFIG_TEXT: ${{ secrets.KUBECONFIG }}
          PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}
          PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
          DRIFT_CHECK: ${{ github.event_name == 'schedule' }}
        run: |
          export KUBECONFIG="$RUNNER_TEMP/kubeconfig" TENANTRY_PLAN_MARKDOWN="$RUNNER_TEMP/plan.md"
          (umask 077 && printenv KUBECONFIG_TEXT > "$KUBECONFIG")
          pulumi preview --non-interactive --stack "$STACK" --expect-no-changes="$DRIFT_CHECK" \
            --policy-pack policies --policy-pack-config "stacks/policies.$STACK.json"
      - name: Report
        if: ${{ !cancelled() }}
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.number }}
          OUTCOME: ${{ job.status }}
        run: |
          plan="$RUNNER_TEMP/plan.md"
          if [ "$OUTCOME" != success ]; then
            printf '\n**The check of %s has failed.** Its log has any policy violations.\n' "$STACK" >> "$plan"
          fi
          cat "$plan" >> "$GITHUB_STEP_SUMMARY"
          if [ -n "$PULL_REQUEST" ]; then
            gh pr comment "$PULL_REQUEST" --body-file "$plan"
          fi
