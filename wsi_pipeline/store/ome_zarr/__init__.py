"""The image store: its metadata, its shards and its levels."""
