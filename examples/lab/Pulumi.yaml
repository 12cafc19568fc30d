# The name must stay `accelfleet`: it is how the CLI knows this project for its own.
name: accelfleet
description: A lab's GPUs and TPUs, which several operators deploy
runtime: python
# Every clone opens the state on this shared disk. A bucket works too, as in gs://BUCKET.
backend:
  url: file:///mnt/lab/state
