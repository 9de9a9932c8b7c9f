"""Neural Prototype Trees (Nauta et al., 2021)."""
