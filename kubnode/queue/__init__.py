"""The state changes of jobs, CT studies and deliveries."""
