"""CT in: from the headers of a study to its stacks, and from the chosen stack to a volume."""
