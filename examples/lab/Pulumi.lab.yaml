config:
  accelfleet:fleet: fleet.yaml
