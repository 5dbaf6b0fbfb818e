"""The stages of POMP (Lin et al., 2023): mode retrieval, selector training, table extraction."""
