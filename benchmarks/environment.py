"""The environment of the nodes that a benchmark starts."""

import os


def forget_site_settings() -> None:
    """A site's own KUBNODE_ variables would point them at its database and its peers."""
    for name in [name for name in os.environ if name.upper().startswith("KUBNODE_")]:
        del os.environ[name]
