# Reviews each change to the fleet, applies the plan that was reviewed, and checks the fleet daily.
# Each hour it can also release what has expired, and ask again for dead TPU requests.
#
# Whoever can push a branch can use all that is set on the repository, so it must only read.
#
# Repository variables:
#   ACCELFLEET_SOURCE               what pip installs, such as git+https://HOST/PATH@COMMIT
#   PULUMI_BACKEND_URL              where the state is, such as s3://my-pulumi-state
#   AWS_ROLE_ARN, AWS_REGION        a role that can only read the account and the state. List it in
#                                   each EKS cluster's `kubernetes.viewers`
#   GCP_WORKLOAD_IDENTITY_PROVIDER, GCP_SERVICE_ACCOUNT    the same for Google Cloud
# Repository secrets, as your backend needs: PULUMI_CONFIG_PASSPHRASE, or PULUMI_READ_TOKEN, which
# is a Pulumi Cloud token that can only read the stack. With a KMS key in place of a passphrase, let
# each identity decrypt with it.
#
# Nothing is applied until you do all of this:
# 1. Make an environment called `fleet` with required reviewers, and limit its deployment branches
#    to `main`.
# 2. Give it its own AWS_ROLE_ARN and GCP_SERVICE_ACCOUNT that may deploy, and for Pulumi Cloud the
#    secret PULUMI_ACCESS_TOKEN.
# 3. Have those identities trust that environment alone. One that trusts the whole repository lets
#    any branch deploy with no review.
#      AWS, as the Condition of the role's trust policy:
#        {"StringEquals": {
#          "token.actions.githubusercontent.com:aud": "sts.amazonaws.com",
#          "token.actions.githubusercontent.com:sub": "repo:OWNER/REPO:environment:fleet"}}
#      Google Cloud, as the only member with roles/iam.workloadIdentityUser on the account:
#        principal://iam.googleapis.com/projects/NUMBER/locations/global/workloadIdentityPools/POOL/subject/repo:OWNER/REPO:environment:fleet
#    If the repository's settings show an immutable subject, write OWNER@ID/REPO@ID for OWNER/REPO.
# 4. Raise the AWS role's maximum session to 6 hours, which is as long as the job may run.
#    Otherwise a long wait for nodes would outlast its credentials, and lose the state's lock.
# 5. Set the repository variable ACCELFLEET_APPLY to true.
#
# `expire` and `heal` do not run until you do all of this:
# 1. Make an environment called `fleet-upkeep` with no reviewers, and limit its deployment branches
#    to `main`.
# 2. Give it its own AWS_ROLE_ARN and GCP_SERVICE_ACCOUNT, with only what docs/permissions.md lists
#    for `expire` and `heal`, and for Pulumi Cloud the secret PULUMI_ACCESS_TOKEN.
# 3. Have those identities trust that environment alone, as above but with `fleet-upkeep`.
# 4. Set the repository variable ACCELFLEET_UPKEEP to true.
name: accelfleet

# Of the jobs, only `diff` runs on pull_request_target. It has no secret, and runs no code of a fork.
on: # zizmor: ignore[dangerous-triggers]
  pull_request:
  pull_request_target:
  push:
    branches: [main]
  schedule:
    - cron: "17 5 * * *"
    - cron: "7 * * * *" # For `upkeep` alone. It and `validate` have this text too.
  workflow_dispatch:
    inputs:
      apply:
        description: Apply the plan, once it is approved
        type: boolean
      allow_loss:
        description: The losses to allow, with spaces between them

permissions:
  contents: read

# A newer push cancels an older review. It never cancels an update.
concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.event.pull_request.number || github.event.schedule }}
  cancel-in-progress: ${{ startsWith(github.event_name, 'pull_request') }}

env:
  FLEET: fleet.yaml
  ACCELFLEET_SOURCE: ${{ vars.ACCELFLEET_SOURCE }}
  PULUMI_BACKEND_URL: ${{ vars.PULUMI_BACKEND_URL }}
  APPLY: ${{ github.event_name == 'push' || inputs.apply == true }}

jobs:
  validate:
    if: ${{ github.event_name != 'pull_request_target' && github.event.schedule != '7 * * * *' }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.11"
      - run: pip install "$ACCELFLEET_SOURCE"
      - run: accelfleet validate "$FLEET"

  # A fork gets no credentials. Its files are only read as data, and none of its code is run.
  diff:
    if: >-
      github.event_name == 'pull_request_target'
      && github.event.pull_request.head.repo.full_name != github.repository
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.11"
      - run: pip install "$ACCELFLEET_SOURCE"
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: ${{ github.event.pull_request.base.ref }}
          path: old
          persist-credentials: false
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          ref: refs/pull/${{ github.event.pull_request.number }}/merge
          path: new
          persist-credentials: false
          # Without this the action refuses a fork's files. Add no step that runs any of them.
          allow-unsafe-pr-checkout: true # zizmor: ignore[dangerous-checkout]
      - name: Compare the two files, and fail on a loss
        run: accelfleet diff "old/$FLEET" "new/$FLEET" --inside new --markdown --fail-on-loss > plan.md
      - name: Comment
        if: ${{ !cancelled() }}
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.number }}
        run: |
          [ -s plan.md ] || echo "The comparison failed: see the job's log." > plan.md
          gh pr comment "$PULL_REQUEST" --body-file plan.md --edit-last --create-if-none

  preview:
    needs: validate
    if: >-
      github.event_name != 'pull_request_target'
      && (github.event_name != 'pull_request'
      || github.event.pull_request.head.repo.full_name == github.repository)
    runs-on: ubuntu-latest
    permissions:
      contents: read
      id-token: write
      pull-requests: write
    env:
      # Stay the read-only identity, and do not become the fleet's role_arn or impersonate.
      ACCELFLEET_READ_ONLY: "true"
      # These two only open the state for reading.
      PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_READ_TOKEN }} # zizmor: ignore[secrets-outside-env]
      PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }} # zizmor: ignore[secrets-outside-env]
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
        with:
          variables: ${{ toJSON(vars) }}

      - name: Preview, and fail on a loss
        if: ${{ github.event_name == 'pull_request' }}
        run: accelfleet preview "$FLEET" --markdown --fail-on-loss > plan.md
      - name: Save the plan, for review
        if: ${{ env.APPLY == 'true' }}
        run: accelfleet preview "$FLEET" --markdown --out plan.json > plan.md
      - if: ${{ env.APPLY == 'true' }}
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: plan
          path: plan.json
      - name: Look for drift
        if: ${{ github.event_name != 'pull_request' && env.APPLY != 'true' }}
        run: accelfleet preview "$FLEET" --markdown --refresh --expect-no-changes > plan.md
      - name: Check whether anything needs a person
        if: ${{ !cancelled() && github.event_name != 'pull_request' && env.APPLY != 'true' }}
        shell: bash
        run: |
          trap 'echo "~~~" >> "$GITHUB_STEP_SUMMARY"' EXIT
          echo "~~~text" >> "$GITHUB_STEP_SUMMARY"
          accelfleet status --check "$FLEET" | tee -a "$GITHUB_STEP_SUMMARY"

      - name: Publish the plan
        if: ${{ !cancelled() }}
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.number }}
        run: |
          [ -s plan.md ] || echo "The preview failed: see the job's log." > plan.md
          cat plan.md >> "$GITHUB_STEP_SUMMARY"
          if [ -n "$PULL_REQUEST" ]; then
            gh pr comment "$PULL_REQUEST" --body-file plan.md --edit-last --create-if-none
          fi

  # It waits for a reviewer, who reads the plan in this run's summary.
  apply:
    needs: preview
    if: >-
      vars.ACCELFLEET_APPLY == 'true' && github.ref == 'refs/heads/main'
      && (github.event_name == 'push' || inputs.apply)
    runs-on: ubuntu-latest
    environment: fleet
    permissions:
      contents: read
      id-token: write
    env:
      ALLOW_LOSS: ${{ inputs.allow_loss }}
      PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}
      PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
        with:
          variables: ${{ toJSON(vars) }}
          aws-session-seconds: 21600
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: plan
      - name: Apply the plan that was reviewed
        run: |
          read -ra losses <<< "$ALLOW_LOSS"
          accelfleet up "$FLEET" --plan plan.json --yes "${losses[@]/#/--allow-loss=}"

  # It goes by what was last applied, and applies no edit of the file, so it needs no reviewer.
  upkeep:
    if: ${{ vars.ACCELFLEET_UPKEEP == 'true' && github.event.schedule == '7 * * * *' }}
    runs-on: ubuntu-latest
    environment: fleet-upkeep
    permissions:
      contents: read
      id-token: write
    env:
      # Stay this identity, and do not become the fleet's role_arn or impersonate. With this set,
      # `up` and `destroy` refuse to run, and `expire` and `heal` do not.
      ACCELFLEET_READ_ONLY: "true"
      PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}
      PULUMI_CONFIG_PASSPHRASE: ${{ secrets.PULUMI_CONFIG_PASSPHRASE }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/set-up
        with:
          variables: ${{ toJSON(vars) }}
      - name: Release what has expired
        run: accelfleet expire "$FLEET"
      - name: Ask again for dead TPU requests
        if: ${{ !cancelled() }}
        run: accelfleet heal "$FLEET"
