"""Models of the plant that are fitted to data, and what is built on them: the linear regulator and the simulator."""
