name: accelfleet
description: GPU and TPU capacity on AWS and GCP, from one fleet file
runtime: python
# The name must stay `accelfleet`: it is how the CLI knows this project for its own.
