"""What the user holds: tables that pickle without the model or the data."""
