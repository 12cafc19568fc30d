name: Set up accelfleet
description: Installs accelfleet and the Pulumi engine, and signs in to the fleet's clouds.

inputs:
  variables:
    description: The job's variables, as JSON. An action cannot read them itself.
    required: true
  aws-session-seconds:
    description: How long the AWS credentials last. Nothing renews them.
    default: "3600"

runs:
  using: composite
  steps:
    - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
      with:
        python-version: "3.11"
    - run: pip install "$ACCELFLEET_SOURCE"
      shell: bash
    # With no command, this action only installs the engine.
    - uses: pulumi/actions@8e5e406f4007fca908480587cb9893c07090f58d # v7.0.0
      with:
        pulumi-version: ^3.169
    - if: ${{ fromJSON(inputs.variables).AWS_ROLE_ARN }}
      uses: aws-actions/configure-aws-credentials@e6de054238d6b7531b4efff3b6587d9aade6a06c # v6.2.3
      with:
        role-to-assume: ${{ fromJSON(inputs.variables).AWS_ROLE_ARN }}
        aws-region: ${{ fromJSON(inputs.variables).AWS_REGION }}
        role-duration-seconds: ${{ inputs.aws-session-seconds }}
    - if: ${{ fromJSON(inputs.variables).GCP_WORKLOAD_IDENTITY_PROVIDER }}
      uses: google-github-actions/auth@7c6bc770dae815cd3e89ee6cdf493a5fab2cc093 # v3.0.0
      with:
        workload_identity_provider: ${{ fromJSON(inputs.variables).GCP_WORKLOAD_IDENTITY_PROVIDER }}
        service_account: ${{ fromJSON(inputs.variables).GCP_SERVICE_ACCOUNT }}
    - if: ${{ fromJSON(inputs.variables).GCP_WORKLOAD_IDENTITY_PROVIDER }}
      uses: google-github-actions/setup-gcloud@aa5489c8933f4cc7a4f7d45035b3b1440c9c10db # v3.0.1
      with:
        install_components: gke-gcloud-auth-plugin
