"""A network whose members all run on this machine."""
