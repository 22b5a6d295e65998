"""The controller's contract: protobuf stubs, the plain records behind them, and the Python client."""
