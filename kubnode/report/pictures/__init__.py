"""The Secondary Captures' pictures. The first is a whole result, for viewers that show nothing else."""
