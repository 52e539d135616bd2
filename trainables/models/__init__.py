"""Networks, and the fitted models that are made of them."""
