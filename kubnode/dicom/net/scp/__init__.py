"""The node's own acceptor, for C-STORE and C-ECHO."""
