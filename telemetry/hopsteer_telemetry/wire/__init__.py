"""Wire formats. Each `.pxd` file is a decoder, and the `.py` file beside it is its encoder."""
