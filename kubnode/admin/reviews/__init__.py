"""Readers review results mark by mark. The reviews give the site's figures, and labels for training."""
