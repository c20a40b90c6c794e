"""Keeping the frames worth labelling, and choosing batches from them."""
