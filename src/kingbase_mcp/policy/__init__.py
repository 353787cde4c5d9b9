"""What a caller may not see: the rules, and the engine that keeps to them."""
