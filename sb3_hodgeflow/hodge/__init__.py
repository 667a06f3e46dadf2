"""The mathematics of the decomposition, free of SB3."""
