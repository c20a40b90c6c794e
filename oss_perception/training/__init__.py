"""The network, its training and its export. The only package that imports torch."""
