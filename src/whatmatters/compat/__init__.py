"""What is behind the drop-ins for scikit-learn."""
