"""The latent space of Karel programs, and its training."""
