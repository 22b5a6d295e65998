"""From summaries to findings. Nothing here does I/O or reads a clock."""
