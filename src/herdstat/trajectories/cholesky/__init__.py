"""The analysis of Eze and others (2019): mixtures of herd means with Σ⁻¹ = TᵀD⁻¹T, and k-means on slopes."""
