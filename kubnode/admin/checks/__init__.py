"""What `kubnode check` tests, each with how to mend it. Nothing is stored, here or at a peer."""
