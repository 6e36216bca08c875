"""The `kubnode` command."""


def main() -> None: ...
