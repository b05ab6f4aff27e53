"""Encoders turn tiles into feature vectors: their registry, downloads, devices and runtimes."""
