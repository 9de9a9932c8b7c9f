"""The readable ProtoTree, whose forks weigh a few small parts of real training photos."""
