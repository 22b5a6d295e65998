"""Takes switches' exports over UDP, and passes them to the sending agents and the controller."""
