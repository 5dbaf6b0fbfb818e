"""The searches of `--minimize` and `--maximize`, which compare policies by a proved bound."""
