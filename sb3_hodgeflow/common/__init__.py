"""What the algorithms share: checks, replay, networks, exploration, saving and resuming."""
