"""Files that rows go to and come from, without passing through the model."""
