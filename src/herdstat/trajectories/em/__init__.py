"""The EM algorithm for mixtures with Σ⁻¹ = TᵀD⁻¹T, on arrays."""
