"""Sizes as Kubernetes writes them."""


def format_size(size_bytes: int) -> str:
    """In the largest binary unit that loses nothing."""
    for unit, shift in (("Ti", 40), ("Gi", 30), ("Mi", 20), ("Ki", 10)):
        if size_bytes and size_bytes % (1 << shift) == 0:
            return f"{size_bytes >> shift}{unit}"
    return str(size_bytes)
