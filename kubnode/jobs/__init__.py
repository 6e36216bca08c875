"""The durable side of the node: tables, state changes and the spool. No pixels, no sockets."""
