"""The story that `hopsteer demo` tells."""
