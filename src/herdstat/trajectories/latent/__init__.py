"""The latent class model: clusters of herds, each seen through the sampling noise of its own visits."""
