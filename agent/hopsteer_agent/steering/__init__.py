"""The sender's decisions. Nothing here does I/O: time and the random generator are arguments."""
