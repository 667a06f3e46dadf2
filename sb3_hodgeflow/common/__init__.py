"""The bases of the algorithms, which fit them to SB3: the loop, the environment, saving and resuming."""
