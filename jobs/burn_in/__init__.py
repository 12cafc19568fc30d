"""The probe that tests a node, and how its figures are judged."""
