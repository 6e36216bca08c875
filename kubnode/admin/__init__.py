"""What a person can ask or do. The command line and the console both call it."""
