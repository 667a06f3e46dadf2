"""What learning needs, apart from any algorithm of SB3: settings, networks, replay and the update."""
